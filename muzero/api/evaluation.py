"""Scoring a saved run."""

import os
from typing import Literal

from muzero.api.agent import load
from muzero.envs.game_env import GameEnv
from muzero.envs.opponents import is_fixed
from muzero.errors import InputError
from muzero.ops.sampling import Stream, make_rng
from muzero.ops.work import finish
from muzero.records import Score
from muzero.runtime.run_dir import locate
from muzero.workers import scoring

_RANDOM_OPENING = 2


def evaluate(
    run_dir: str | os.PathLike[str],
    episodes: int = 100,
    seed: int = 0,
    opponent: str | os.PathLike[str] | None = None,
    checkpoint: Literal["best", "latest"] = "best",
    simulations: int | None = None,
) -> Score:
    """Score a run on fresh episodes.

    A game's opponent is `random` (the default), `mcts:N`, `perfect`, `every-line`, or another run.
    """
    if episodes < 1 or seed < 0:
        raise InputError(f"episodes must be 1 or more and seed 0 or more, not {episodes} and {seed}.")
    agent, rng = load(run_dir, checkpoint, simulations), make_rng(seed, Stream.USER)
    game = agent.env
    if not isinstance(game, GameEnv) or game.spec.num_players == 1:
        if opponent:
            raise InputError(f"An opponent needs a two-player game, and '{game.spec.name}' is not one.")
        return finish(scoring.play_episodes(agent.policy, agent.source, episodes, rng))
    name = os.fspath(opponent or "random")
    if is_fixed(name) or not locate(name).is_dir():
        return finish(scoring.play_fixed(agent.policy, game, name, episodes, rng))
    rival = load(name)
    if (rival.config.env.id, rival.config.env.kwargs) != (agent.config.env.id, agent.config.env.kwargs):
        raise InputError(f"{name} plays '{rival.config.env.id}', not '{agent.config.env.id}'.")
    players = scoring.as_player(agent.policy, game), scoring.as_player(rival.policy, game)
    return finish(scoring.play_match(*players, game, episodes, rng, _RANDOM_OPENING))
