"""Plays single episodes for people to look at."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from muzero.agents.protocol import Policy
from muzero.envs.faults import Faults
from muzero.envs.game_env import GameEnv
from muzero.envs.gym_env import GymEnv
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.errors import InputError
from muzero.ops.seats import seen_by
from muzero.records import Array, Positions, SearchResult

_ONLY = np.zeros(1, np.int64)


class Moment(NamedTuple):
    """One move, of the first agent in play if there are several. The policy has just decided on it."""

    scene: Any  # before the move: a picture, a game's text, or None
    label: str  # of the action
    positions: Positions
    result: SearchResult
    player: int
    reward: Any  # a number, or one for each seat
    terminal: bool
    score: float | None  # of the episode, if this move ended it
    last_scene: Any = None
    is_cut: bool = False  # the env did not end the episode itself
    state: Any = None  # a game's, before the move, if it can be copied
    shown: Any = None  # the observation that a Gymnasium env gave


def watch(policy: Policy, source: EnvSource, rng: np.random.Generator, **options: Any) -> Iterator[Moment]:
    """One episode. `options`, such as a render mode, go to the env's constructor."""
    with contextlib.closing(make_batch(source, 1, rng, "watching", Faults(1), False, **options)) as envs:
        envs.keep_observations()
        env, player = envs.first, int(envs.begin().player[0])

        def scene() -> Any:
            if isinstance(env, GameEnv):
                return env.text(env.state)
            return (
                _picture(env)
                if options.get("render_mode") == "rgb_array" and isinstance(env, GymEnv)
                else None
            )

        while True:
            streams, before = envs.acting(_ONLY), scene()
            positions = envs.positions(streams)
            result = policy.decide(positions)
            action = result.action[0].tolist()
            label = (
                env.move_text(env.state, action)
                if isinstance(env, GameEnv)
                else str(np.round(np.asarray(env.native(action)).tolist(), 2))
            )
            state = env.state.clone() if isinstance(env, GameEnv) and env.can_copy else None
            shown = getattr(env, "shown", None)
            arrivals, ended, episodes = envs.step(streams, result.action, result.memory)
            outcome = arrivals.reward[0].tolist(), bool(arrivals.terminal[0])
            if episodes:
                yield Moment(
                    before,
                    label,
                    positions,
                    result,
                    player,
                    *outcome,
                    episodes[0].score,
                    scene(),
                    episodes[0].cut,
                    state,
                    shown,
                )
                return
            yield Moment(before, label, positions, result, player, *outcome, None, state=state, shown=shown)
            player = int(arrivals.player[0])
            if len(ended):
                envs.reset(ended)


def _picture(env: GymEnv) -> Array:
    try:
        picture = np.array(env.render())  # a copy, since the env may draw on it again
        if picture.dtype != np.uint8 or picture.ndim < 2 or picture.shape[2:] not in [(), (3,), (4,)]:
            raise ValueError(f"render() gave {picture.dtype} {list(picture.shape)}, not a picture of bytes")
    except Exception as error:
        raise InputError(f"Cannot draw '{env.spec.name}': {error}") from error
    return picture


def realised_returns(
    moments: list[Moment], discount: float, reward_clip: float | None
) -> tuple[Array, Array]:
    """Each move's reward, and its discounted return for the mover. A cut episode ends in search's value."""
    rewards = np.clip([moment.reward for moment in moments], -(reward_clip or np.inf), reward_clip or np.inf)
    returns = np.zeros_like(rewards)
    for time, moment in reversed(list(enumerate(moments))):
        if moment.terminal:
            returns[time] = rewards[time]
        elif time + 1 == len(moments):
            returns[time] = moment.result.value[0]
        else:
            later = seen_by(returns[time + 1 : time + 2], np.array([moments[time + 1].player]), moment.player)
            returns[time] = rewards[time] + discount * later[0]
    return rewards, returns
