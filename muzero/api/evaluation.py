"""Scoring a saved run, and comparing ways to play it."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from muzero.agents import make_final_policy
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.inspection import Alone
from muzero.agents.protocol import Policy
from muzero.agents.sampling import TemperatureSampling
from muzero.api.run_agent import RunAgent, agent_of, load_run
from muzero.api.saved import Factory, PathLike, open_checkpoint
from muzero.config.settings import is_bot
from muzero.datasets.minari_format import recording
from muzero.envs.bots import short_name
from muzero.envs.game_env import GameEnv
from muzero.envs.gym_env import GymEnv
from muzero.envs.opponents import EVERY_LINE, Player, is_fixed, make_opponent
from muzero.envs.team_batch import make_batch
from muzero.errors import InputError, suggest
from muzero.jobs.work import finish
from muzero.monitoring.console import progress
from muzero.ops.ratings import elo_and_covariance, margins, match_points
from muzero.ops.sampling import Stream, draw_seed, make_rng
from muzero.records import Score, Work
from muzero.runs.checkpoints import Checkpoints
from muzero.runs.run_dir import locate
from muzero.usercode.importing import lasting_name, reference_to
from muzero.workers import matches, scoring

MODES = ("search", "policy", "value")
type Opponent = PathLike | Callable[[Any], Any]


class Way(NamedTuple):
    """One way to play a run. None is the run's own setting."""

    checkpoint: str | int = "best"
    simulations: int | None = None
    temperature: float | None = None
    mode: str | None = None


class Opening(NamedTuple):
    """How to open a run: as `load` takes these."""

    env: str | Factory | None = None
    trust: bool = False


def evaluate(
    run_dir: PathLike,
    episodes: int = 100,
    seed: int = 0,
    opponent: Opponent | None = None,
    checkpoint: str | int = "best",
    simulations: int | None = None,
    temperature: float | None = None,
    mode: str | None = None,
    env: str | Factory | None = None,
    trust: bool = False,
    record: str | None = None,
) -> Score:
    """Score a run on fresh episodes.

    A game's opponent is `random` (the default), `mcts:N`, `perfect`, `every-line`, another run, or your
    own bot: a function from a state to an action, or its `file.py:name`. For one player, a bot is a baseline.
    `mode` is `search`, or the `policy` or the `value` alone. `record` is the id of a Minari dataset to write.
    """
    _check(episodes, seed)
    way, opening = Way(checkpoint, simulations, temperature, mode), Opening(env, trust)
    ((agent, policy),) = _prepared(run_dir, [way], seed, opening)
    if not record:
        return _score(agent, policy, episodes, seed, opponent, opening)
    if opponent or not isinstance(agent.env, GymEnv) or agent.spec.agents:
        raise InputError("Only a Gymnasium env's episodes can be recorded, and with no opponent.")
    with recording(record, agent.config.algorithm) as recorder:
        return _score(agent, policy, episodes, seed, None, opening, recorder)


def _score(
    agent: RunAgent,
    policy: Policy,
    episodes: int,
    seed: int,
    opponent: Opponent | None,
    opening: Opening,
    recorder: Callable[[Any], Any] | None = None,
) -> Score:
    game, rng = agent.env, make_rng(seed, Stream.USER)
    name = reference_to(opponent) if callable(opponent) else os.fspath(opponent or "")
    if not isinstance(game, GameEnv) or game.spec.num_players == 1:
        if name and (game.spec.agents or not is_bot(name)):
            advice = " For one player, your own file.py:bot can be a baseline." * (not game.spec.agents)
            raise InputError(
                f"'{game.spec.name}' is no two-player game, nor one for more, so has no opponent.{advice}"
            )
        seeds, width = [draw_seed(rng) for _ in range(episodes)], min(episodes, agent.config.evaluation_envs)
        source, in_processes = agent.source, agent.config.self_play.env_processes and not recorder
        source.wrappers += [recorder] if recorder else []
        envs = make_batch(source, width, rng, "evaluation", in_processes=in_processes)
        with contextlib.closing(envs):
            work = scoring.play_beside_baselines(policy, envs, seeds, [name] * bool(name))
            return _watched(work, "Episodes", episodes)
    if not _is_run(name := name or "random"):
        work = matches.play_fixed(policy, game, name, episodes, rng)
        return _watched(work, "Games", None if name.lower() == EVERY_LINE else episodes)
    players = matches.as_player(policy, game), _rival(name, agent, game, opening)
    return _watched(
        matches.play_match(*players, game, episodes, rng, _opening_moves(game, [agent])), "Games", episodes
    )


def _opening_moves(game: GameEnv, agents: Sequence[RunAgent]) -> int:
    return 0 if all(each.config.evaluation.temperature for each in agents) else matches.opening_moves(game)


def _is_run(opponent: str) -> bool:
    return not is_fixed(opponent) and locate(opponent).is_dir()


def _rival(run_dir: str, agent: RunAgent, game: GameEnv, opening: Opening) -> Player:
    rival = load_run(run_dir, **opening._asdict())
    ours, theirs = (
        (lasting_name(each.config.env.id), each.config.env.kwargs, each.env.spec.shape)
        for each in (agent, rival)
    )
    if ours != theirs:
        raise InputError(f"{run_dir} plays '{rival.config.env.id}', not '{agent.config.env.id}'.")
    return matches.as_player(rival.policy, game)


def ways_to_play(run_dir: PathLike, checkpoints: Sequence[str], *others: Sequence[Any]) -> list[Way]:
    """Every combination of Way's fields. The checkpoint `all` stands for each that is kept."""
    kept: Sequence[str | int] = Checkpoints(locate(run_dir)).history() or ["latest"]
    named = [each for name in checkpoints for each in (kept if name.lower() == "all" else [name])]
    ways = itertools.starmap(Way, itertools.product(named, *others))
    return list(
        dict.fromkeys(way if way.mode in (None, "search") else way._replace(simulations=None) for way in ways)
    )


def compare(
    run_dir: PathLike, ways: Sequence[Way], episodes: int, seed: int, opponent: str | None, opening: Opening
) -> list[dict[str, Any]]:
    """Each way meets the same seeds."""
    _check(episodes, seed)
    scores = [
        _score(agent, policy, episodes, seed, opponent, opening)
        for agent, policy in _prepared(run_dir, ways, seed, opening)
    ]
    return [way._asdict() | score.as_dict() for way, score in zip(ways, scores)]


def rate(
    run_dir: PathLike, ways: Sequence[Way], games: int, seed: int, opponent: str | None, opening: Opening
) -> list[dict[str, Any]]:
    """Elo from a round robin, with random play at 0. Each player has about `games` in all."""
    _check(games, seed)
    agents, policies = zip(*_prepared(run_dir, ways, seed, opening))
    game, rng = agents[0].env, make_rng(seed, Stream.USER)
    if not isinstance(game, GameEnv) or game.spec.num_players == 1:
        raise InputError(f"Elo needs a two-player game, or one for more, and '{game.spec.name}' is not.")
    if not game.spec.is_contest:
        raise InputError(
            f"'{game.spec.name}' is general-sum, so beating the others is not its aim, and it has no Elo."
        )
    players = [make_opponent("random", game, rng), *(matches.as_player(policy, game) for policy in policies)]
    rows = [way._asdict() for way in ways]
    if opponent:
        is_run = _is_run(opponent)
        players.append(
            _rival(opponent, agents[0], game, opening) if is_run else make_opponent(opponent, game, rng)
        )
        rows.append(dict.fromkeys(Way._fields) | {"checkpoint": opponent if is_run else short_name(opponent)})
    seats, pairs = game.spec.num_players, list(itertools.combinations(range(len(players)), 2))
    count, patience = seats * -(-games // (seats * len(rows))), scoring.Patience()
    points, cut = np.zeros((len(players), len(players))), np.zeros(len(players), int)
    moves = _opening_moves(game, agents)
    with progress("Games", count * len(pairs)) as show:
        for done, (one, other) in enumerate(pairs, 1):
            both = players[one], players[other]
            score = finish(matches.play_match(*both, game, count, rng, moves, patience))
            cut[[one, other]] += score.cut
            points[one, other], points[other, one] = match_points(score.returns, score.rivals_returns)
            show(done * count)
    ratings, covariance = elo_and_covariance(points)
    return [
        row
        | {"elo": round(rating), "low": round(rating - margin), "high": round(rating + margin)}
        | {"points": round(float(taken), 3), "games": count * len(rows), "cut": int(unfinished)}
        for row, rating, margin, taken, unfinished in zip(
            rows, ratings[1:], margins(covariance)[1:], points.sum(1)[1:], cut[1:]
        )
    ]


def _check(episodes: int, seed: int) -> None:
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be 1 or more and seed 0 or more, not {episodes} and {seed}.")


def _prepared(
    run_dir: PathLike, ways: Sequence[Way], seed: int, opening: Opening
) -> list[tuple[RunAgent, Policy]]:
    """Each checkpoint is read once, and at once: a run in progress replaces them."""
    saved = {name: open_checkpoint(run_dir, name) for name in dict.fromkeys(way.checkpoint for way in ways)}
    agents = [agent_of(saved[way.checkpoint], way.simulations, way.temperature, *opening) for way in ways]
    return [(agent, _policy(agent, way, seed)) for agent, way in zip(agents, ways)]


def _policy(agent: RunAgent, way: Way, seed: int) -> Policy:
    way = way._replace(mode=way.mode and way.mode.lower())
    agent.require_fair_play()
    if way.mode not in (None, *MODES):
        raise InputError(f"The mode must be one of {', '.join(MODES)}.{suggest(str(way.mode), MODES)}")
    config, spec, rng = agent.config, agent.spec, make_rng(seed, Stream.USER, 1)
    if not config.searches and way.mode not in (None, "policy"):
        raise InputError(f"{config.algorithm} has no model to look ahead with, so its only mode is policy.")
    if not config.searches or way.mode in (None, "search"):
        return make_final_policy(config, spec, agent.weights, rng)
    alone = Alone(SearchPolicy(config, spec, agent.weights, 1), by_value=way.mode == "value")
    temperature = config.evaluation.temperature
    return TemperatureSampling(alone, spec, temperature, rng) if temperature else alone


def _watched(work: Work[Score], label: str, total: int | None) -> Score:
    with progress(label, total) as show:
        try:
            while True:
                show(next(work) or 0)
        except StopIteration as done:
            return done.value
