"""Scores a policy on fresh episodes, or against an opponent.

Each function is a generator that yields after every batch of moves, so that its caller can stop
or save meanwhile, and returns the Score. It yields the number of episodes that are over.
"""

import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from muzero.agents.protocol import Policy
from muzero.envs import protocol
from muzero.envs.batch import RAISED, EnvBatch, Episode, described
from muzero.envs.faults import Faults
from muzero.envs.game_env import GameEnv, after, settle_chance
from muzero.envs.opponents import EVERY_LINE, Player, make_opponent
from muzero.errors import InputError, RunError
from muzero.jobs import pulse
from muzero.ops.intervals import mean_interval, share_interval
from muzero.ops.sampling import draw_seed
from muzero.records import Score, Work

_MAX_GAMES = 24
_MAX_OPEN_LINES = 200_000


@dataclasses.dataclass
class Patience:
    """How long episodes are played for, where the env has no limit of its own.

    Episodes that reach `steps` wait, while one of them, the scout, plays on. If it ends, so may they, and
    `steps` grows. If it will not end, they are cut. That costs one endless episode, and not a hundred.
    """

    steps: int = 1000
    has_given_up: bool = False  # no scout is sent until `renew`
    reach: float = math.inf  # of a scout, if that is less than the env's adapter allows

    def ended(self, length: int) -> None:
        self.steps = max(self.steps, 2 * length)

    def renew(self, reach: float = math.inf) -> None:
        """Other weights may end what earlier ones did not."""
        self.has_given_up, self.reach = False, reach


def play_episodes(
    policy: Policy, envs: EnvBatch, seeds: Sequence[int], patience: Patience | None = None
) -> Work[Score]:
    """An episode for each seed. Every episode that starts is counted, so short ones are not favoured."""
    patience = patience or Patience()
    patience.steps = max(patience.steps, (envs.spec.max_episode_steps or 0) + 1)
    due, spare_tries, errors = list(enumerate(seeds))[::-1], len(seeds) + 10, 0
    playing: dict[int, int] = {}  # the episode's number, by env
    waiting: dict[int, Episode] = {}  # as they stood when they ran out of patience
    finished: dict[int, Episode] = {}
    while due or playing:
        if idle := [env for env in range(envs.count) if env not in playing][: len(due)]:
            numbers, chosen = zip(*(due.pop() for _ in idle))
            playing |= zip(idle, numbers)
            for env in idle:
                envs.abandon(env)
            envs.reset(envs.first_streams(np.array(idle)), chosen)
        pulse.beat()
        active = [env for env in playing if env not in waiting] or [next(iter(waiting))]
        streams = envs.acting(np.array(active))
        result = policy.decide(envs.positions(streams))
        _, ended, episodes = envs.step(streams, result.action, result.memory)
        if len(ended) > len(episodes):  # a new life, or an agent that has joined
            envs.reset(np.setdiff1d(ended, envs.first_streams(np.array([each.env for each in episodes]))))
        for episode in episodes:
            number, before_scouting = playing.pop(episode.env), waiting.pop(episode.env, None)
            errors += episode.broken
            if episode.broken and errors <= spare_tries:  # a seed that always fails is not tried again
                due.append((number, draw_seed(np.random.default_rng([seeds[number], errors]))))
            elif before_scouting and episode.cut:
                finished[number], patience.has_given_up = before_scouting, True
            else:
                finished[number] = episode
                if not episode.cut:
                    patience.ended(episode.length)
                    waiting = {env: each for env, each in waiting.items() if each.length >= patience.steps}
        for env in np.flatnonzero(envs.lengths == patience.steps).tolist():
            if env in playing:
                waiting[env] = envs.so_far(env)
        if waiting and envs.lengths[next(iter(waiting))] >= patience.reach:
            patience.has_given_up = True
        while waiting and patience.has_given_up:
            env, episode = waiting.popitem()
            finished[playing.pop(env)] = episode
        yield len(finished)
    episodes = [finished[number] for number in range(len(seeds))]
    length = statistics.fmean(episode.length for episode in episodes)
    return episodes_score(
        [each.score for each in episodes], length, sum(each.cut for each in episodes), errors
    )


def episodes_score(returns: Sequence[float], mean_length: float, cut: int, errors: int) -> Score:
    low, high = mean_interval(returns)
    mean = statistics.fmean(returns)
    return Score(len(returns), mean, low, high, mean_length, cut=cut, errors=errors, returns=tuple(returns))


def pooled(scores: Sequence[Score], game: GameEnv | None) -> Score:
    """One score from several of the same player. `game` is a two-player one."""
    if scores[-1].worst_case is not None:  # every line was tried already
        return scores[-1]
    returns = [each for score in scores for each in score.returns]
    length = sum(score.episodes * score.mean_length for score in scores) / len(returns)
    counts = sum(score.cut for score in scores), sum(score.errors for score in scores)
    return _game_score(returns, length, game, *counts) if game else episodes_score(returns, length, *counts)


def as_player(policy: Policy, game: GameEnv) -> Player:
    def choose(states: Sequence[Any]) -> Sequence[int]:
        return policy.decide(game.positions(states)).action.tolist()

    return choose


def play_fixed(
    policy: Policy,
    game: GameEnv,
    opponent: str,
    count: int,
    rng: np.random.Generator,
    patience: Patience | None = None,
    faults: Faults | None = None,
) -> Work[Score]:
    agent, other = as_player(policy, game), make_opponent(opponent, game, rng)
    if opponent.lower() == EVERY_LINE:
        return play_every_line(agent, game)
    return play_match(agent, other, game, count, rng, patience=patience, faults=faults)


@dataclasses.dataclass(eq=False)
class _Table:
    seat: int  # the agent's
    state: Any = None
    moves: int = 0
    outcome: float | None = None  # for the agent, once the game is over


class _Match(NamedTuple):
    game: GameEnv
    players: tuple[Player, Player]  # the agent, and its opponent
    at_random: Player
    opening: int
    rng: np.random.Generator

    def advance(self, tables: list[_Table]) -> None:
        """Start the games that have not begun, and make one move in the others."""
        turns: dict[Player, list[_Table]] = {}
        for table in tables:
            if table.state is not None:
                player = self.players[self.game.player(table.state) != table.seat]
                turns.setdefault(self.at_random if table.moves < self.opening else player, []).append(table)
        for player, theirs in turns.items():
            for table, action in zip(theirs, player([table.state for table in theirs])):
                table.state.apply_action(action)
                table.moves += 1
        for table in tables:
            table.state = self.game.new_state() if table.state is None else table.state
            settle_chance(table.state, self.rng)
            if table.state.is_terminal():
                table.outcome = self.game.returns(table.state)[table.seat]


def play_match(
    agent: Player,
    opponent: Player,
    game: GameEnv,
    count: int,
    rng: np.random.Generator,
    opening: int = 0,
    patience: Patience | None = None,
    faults: Faults | None = None,
) -> Work[Score]:
    """Seats alternate. The first `opening` moves are random, for players that would repeat one game.

    A game that is cut counts as a draw.
    """
    match = _Match(game, (agent, opponent), make_opponent("random", game, rng), opening, rng)
    patience, faults = patience or Patience(), faults or Faults.for_a_run(1)
    limit, errors = game.spec.max_episode_steps, 0
    tables = [_Table(number % 2) for number in range(count)]
    for first in range(0, count, _MAX_GAMES):
        playing, width = tables[first : first + _MAX_GAMES], _MAX_GAMES
        while playing := [table for table in playing if table.outcome is None]:
            active = [table for table in playing if table.moves < (limit or patience.steps)][:width]
            if not (active or limit or patience.has_given_up):
                active, patience.has_given_up = (
                    playing[:1],
                    playing[0].moves >= min(protocol.ENDLESS_MOVES, patience.reach),
                )
            if not active:
                break
            try:
                match.advance(active)
            except InputError, RunError:
                raise
            except RAISED as error:  # which of them it has spoilt is unknown, so fewer go on at a time
                faults.note(described(error, game.spec.name, "evaluation"), active[0].moves)
                errors, width = errors + 1, max(width // 2, 1)
                for table in active:
                    table.state, table.moves, table.outcome = None, 0, None
            for table in active:
                if table.outcome is not None:
                    patience.ended(table.moves)
                    faults.clear()
            yield first + sum(table.outcome is not None for table in tables[first : first + _MAX_GAMES])
    length = statistics.fmean(
        min(table.moves, limit or patience.steps) if table.outcome is None else table.moves
        for table in tables
    )
    cut = sum(table.outcome is None for table in tables)
    return _game_score([table.outcome or 0.0 for table in tables], length, game, cut, errors)


def play_every_line(agent: Player, game: GameEnv) -> Work[Score]:
    """Try every reply to every move of the agent, from both seats."""
    outcomes, lengths = [], []
    for seat in (0, 1):
        lines, move = [game.new_state()], 0
        while lines:
            if len(lines) > _MAX_OPEN_LINES:
                raise InputError(
                    f"'{game.spec.name}' has too many lines of play to try them all. Try perfect."
                )
            ended = [game.returns(state)[seat] for state in lines if state.is_terminal()]
            outcomes += ended
            lengths += [move] * len(ended)
            lines = [state for state in lines if not state.is_terminal()]
            ours = [state for state in lines if game.player(state) == seat]
            theirs = [state for state in lines if game.player(state) != seat]
            lines = [after(state, action) for state, action in zip(ours, agent(ours) if ours else [])]
            lines += [after(state, action) for state in theirs for action in game.legal_actions(state)]
            move += 1
            yield len(outcomes)
    score = _game_score(outcomes, statistics.fmean(lengths), game, 0, 0)
    return dataclasses.replace(score, low=score.mean_return, high=score.mean_return, worst_case=min(outcomes))


def _game_score(outcomes: list[float], mean_length: float, game: GameEnv, cut: int, errors: int) -> Score:
    """Returns between two bounds vary no more than wins and losses do, so Wilson's interval holds."""
    worst, best = game.bounds(outcomes)
    score = episodes_score(outcomes, mean_length, cut, errors)
    share = min(max((score.mean_return - worst) / (best - worst), 0.0), 1.0)
    low, high = (worst + bound * (best - worst) for bound in share_interval(share, len(outcomes)))
    wins, losses = sum(outcome > 0 for outcome in outcomes), sum(outcome < 0 for outcome in outcomes)
    draws = len(outcomes) - wins - losses
    return dataclasses.replace(score, low=low, high=high, wins=wins, draws=draws, losses=losses)
