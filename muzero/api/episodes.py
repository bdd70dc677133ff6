"""What an agent remembers of the episodes that it is playing."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.history import History
from muzero.errors import InputError
from muzero.records import Array, EnvSpec

MOST_EPISODES = 100_000
UNKNOWN_LIVES = -1


class Episodes:
    """Each has a row, from when its name is first met until it is forgotten."""

    def __init__(self, spec: EnvSpec, settings: EnvSettings) -> None:
        self.history = History(spec, settings, 0)
        self.actions = np.zeros((0, *spec.action_shape), spec.action_dtype)  # the last
        self.has_acted = np.zeros(0, bool)
        self.repeats_left, self.lives = np.zeros((2, 0), np.int64)
        self._rows: dict[Hashable, int] = {}
        self._free: list[int] = []

    def rows_of(self, names: Sequence[Hashable]) -> Array:
        if new := [name for name in names if name not in self._rows]:
            if len(self._rows) + len(new) > MOST_EPISODES:
                raise InputError(
                    f"An agent keeps at most {MOST_EPISODES:,} episodes. End each with reset(episodes)."
                )
            if len(new) > len(self._free):
                self._grow(max(len(new), len(self.lives)))
            rows = [self._free.pop() for _ in new]
            self.has_acted[rows], self.lives[rows] = False, UNKNOWN_LIVES
            self._rows.update(zip(new, rows))
        return np.array([self._rows[name] for name in names], np.int64)

    def forget(self, names: Iterable[Hashable]) -> None:
        self._free += [self._rows.pop(name) for name in names if name in self._rows]

    def see(self, rows: Array, frames: Array, legal: Array) -> None:
        goes_on = self.has_acted[rows]
        if goes_on.any():
            self.history.extend(rows[goes_on], self.actions[rows[goes_on]], frames[goes_on], legal[goes_on])
        if not goes_on.all():
            self.history.begin(rows[~goes_on], frames[~goes_on], legal[~goes_on])

    def _grow(self, more: int) -> None:
        count = len(self.lives)
        self.history.grow(count + more)
        self.actions, self.has_acted, self.repeats_left, self.lives = (
            np.concatenate([column, np.zeros((more, *column.shape[1:]), column.dtype)])
            for column in (self.actions, self.has_acted, self.repeats_left, self.lives)
        )
        self._free += range(count, count + more)
