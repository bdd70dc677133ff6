"""Many envs played in step. Everything they return is checked here, before anyone learns from it.

A stream is one player's view of one env. Except in a team's env, streams and envs are the same.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.game_env import GameEnv
from muzero.envs.protocol import Env, View
from muzero.errors import EnvError
from muzero.ops.sampling import draw_seed
from muzero.ops.stacking import stack_frames
from muzero.records import Array, EnvSpec, Positions


class Episode(NamedTuple):
    env: int
    score: float  # the raw return; in a game, the first player's
    length: int
    statistics: dict[str, float]


class Arrivals(NamedTuple):
    """Where some of the envs now stand, each field as in Rows."""

    stream: Array
    observation: Array
    legal: Array
    player: Array
    reward: Array  # raw
    terminal: Array
    seed: Array


class History:
    """The latest frames and actions of each env."""

    def __init__(self, spec: EnvSpec, settings: EnvSettings, count: int) -> None:
        self._frames = np.zeros((settings.stacked_frames, count, *spec.shape), spec.dtype)
        self._actions = np.full((count, settings.stacked_actions), -1, np.int64)
        self._legal = np.ones((count, spec.num_actions), bool)
        self.memory: Array | None = None  # a recurrent policy's

    def begin(self, envs: Array, frames: Array, legal: Array) -> None:
        self._frames[:, envs], self._actions[envs], self._legal[envs] = frames, -1, legal
        if self.memory is not None:
            self.memory[envs] = 0

    def remember(self, envs: Array, memory: Array | None) -> None:
        if memory is not None:
            if self.memory is None:
                self.memory = np.zeros((len(self._legal), memory.shape[1]), np.float32)
            self.memory[envs] = memory

    def extend(self, envs: Array, actions: Array, frames: Array, legal: Array) -> None:
        if len(self._frames) > 1:
            self._frames[:-1, envs] = self._frames[1:, envs]
        if self._actions.size:
            self._actions[envs] = np.column_stack([self._actions[envs, 1:], actions])
        self._frames[-1, envs], self._legal[envs] = frames, legal

    def positions(self, envs: Array) -> Positions:
        memory = None if self.memory is None else self.memory[envs]
        return Positions(
            stack_frames(self._frames[:, envs]), self._actions[envs], self._legal[envs], None, memory
        )


def gather(views: Sequence[View], spec: EnvSpec) -> tuple[Array, Array]:
    """The frames and the legal actions of several views."""
    legal = np.ones((len(views), spec.num_actions), bool)
    for row, view in enumerate(views):
        if view.legal is not None:
            legal[row] = view.legal
    return np.array([view.frame for view in views], spec.dtype), legal


class EnvBatch:
    def __init__(
        self, envs: Sequence[Env], settings: EnvSettings, rng: np.random.Generator, owner: str
    ) -> None:
        self._envs, count = envs, len(envs)
        self._rng, self._owner = rng, owner
        self.spec = self._envs[0].spec
        self.history = History(self.spec, settings, count)
        self._seeds = np.zeros(count, np.int32)
        self._players = np.zeros(count, np.int8)
        self._scores = np.zeros(count)
        self._lengths = np.zeros(count, np.int64)

    @property
    def first(self) -> Env:
        return self._envs[0]

    def begin(self) -> Arrivals:
        return self.reset(np.arange(len(self._envs)))

    def streams_of(self, envs: Array) -> Array:
        return envs

    def acting(self, envs: Array) -> Array:
        """The streams of these envs that are to move."""
        return envs

    def positions(self, envs: Array) -> Positions:
        positions = self.history.positions(envs)
        if not self.spec.return_bounds:
            return positions
        return positions._replace(states=[cast(GameEnv, self._envs[env]).state for env in envs.tolist()])

    def reset(self, envs: Array) -> Arrivals:
        self._seeds[envs] = [draw_seed(self._rng) for _ in envs]
        views = [self._call(env, self._envs[env].reset, self._seeds.item(env)) for env in envs.tolist()]
        no_end = np.zeros(len(envs), bool)
        arrivals = self._arrive(envs, views, np.zeros(len(envs)), no_end, no_end)
        self.history.begin(envs, arrivals.observation, arrivals.legal)
        return arrivals

    def step(
        self, envs: Array, actions: Array, memory: Array | None = None
    ) -> tuple[Arrivals, Array, list[Episode]]:
        """Also return the envs that now need a reset, and the episodes that are over."""
        self._lengths[envs] += 1
        steps = [
            self._call(env, self._envs[env].step, act) for env, act in zip(envs.tolist(), actions.tolist())
        ]
        views, *columns = zip(*steps)
        rewards, terminated, truncated, life_lost = map(np.array, columns)
        over = terminated | truncated
        self._scores[envs] += np.where(self._players[envs], -rewards, rewards)
        arrivals = self._arrive(envs, views, rewards, terminated | life_lost, over)
        self.history.extend(envs, actions, arrivals.observation, arrivals.legal)
        self.history.remember(envs, memory)
        episodes = [
            Episode(env, float(self._scores[env]), int(self._lengths[env]), {}) for env in envs[over].tolist()
        ]
        self._scores[envs[over]], self._lengths[envs[over]] = 0, 0
        return arrivals, envs[over | life_lost], episodes

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _arrive(
        self, envs: Array, views: Sequence[View], rewards: Array, terminal: Array, over: Array
    ) -> Arrivals:
        frames, legal = gather(views, self.spec)
        for bad, fault in [
            (
                ~np.isfinite(frames.reshape(len(envs), -1)).all(1),
                "gave an observation that is NaN or infinite",
            ),
            (~(np.abs(rewards) < 1e30), "gave a reward that is NaN, infinite or over 1e30"),
            (~(legal.any(1) | over), "gave an action mask with no legal action"),
        ]:
            if bad.any():
                raise self._error(envs[bad][0], fault)
        self._players[envs] = [view.player for view in views]
        return Arrivals(envs, frames, legal, self._players[envs], rewards, terminal, self._seeds[envs])

    def _call(self, env: int, method: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return method(argument)
        except Exception as error:
            raise self._error(env, f"raised {type(error).__name__}: {error}") from error

    def _place(self, env: int) -> tuple[int, int]:
        return env, self._lengths.item(env)

    def _error(self, env: int, fault: str) -> EnvError:
        number, step = self._place(env)
        place = f"{self._owner}, env {number}, step {step} of its episode"
        return EnvError(f"Env '{self.spec.name}' {fault} ({place}).")
