"""What the model's input is made from, beside the newest frame."""

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.ops.stacking import stack_frames
from muzero.records import Array, EnvSpec, Positions


class History:
    """The latest frames and actions of each env."""

    def __init__(self, spec: EnvSpec, settings: EnvSettings, count: int) -> None:
        self._frames = np.zeros((settings.stacked_frames, count, *spec.shape), spec.dtype)
        self._actions = np.full((count, settings.stacked_actions), -1, np.int64)
        self._legal = np.ones((count, spec.num_actions), bool)
        self.memory: Array | None = None  # a recurrent policy's

    def grow(self, count: int) -> None:
        """To room for this many envs."""
        more = (0, count - len(self._legal))
        self._frames = np.pad(self._frames, [(0, 0), more, *[(0, 0)] * (self._frames.ndim - 2)])
        self._actions, self._legal = (
            np.pad(self._actions, [more, (0, 0)]),
            np.pad(self._legal, [more, (0, 0)]),
        )
        self.memory = None if self.memory is None else np.pad(self.memory, [more, (0, 0)])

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

    def newest_frame(self, env: int) -> Array:
        return self._frames[-1, env]

    def positions(self, envs: Array) -> Positions:
        memory = None if self.memory is None else self.memory[envs]
        return Positions(
            stack_frames(self._frames[:, envs]), self._actions[envs], self._legal[envs], None, memory
        )
