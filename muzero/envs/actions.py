"""From the agent's actions to those of a Gymnasium space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from muzero.errors import InputError
from muzero.records import Array

_ROUNDING = 1e-6


class Decoder:
    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space = space
        self.fields: dict[str, Any] = {"num_actions": 1}  # of the EnvSpec
        if isinstance(space, spaces.Discrete):
            self.fields["num_actions"], self._first = int(space.n), int(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            self.fields["components"] = tuple(space.nvec.ravel().tolist())
        elif isinstance(space, spaces.MultiBinary):
            self.fields["components"] = (2,) * spaces.flatdim(space)
        elif isinstance(space, spaces.Box):
            # A bound at the type's largest number is meant as none.
            low, high = space.low.astype(np.float64), space.high.astype(np.float64)
            below, above = np.abs(low) < 1e30, np.abs(high) < 1e30
            low, high = np.where(below, low, np.where(above, high - 2, -1)), np.where(above, high, 0)
            high = np.where(above, high, low + 2)
            self.centre, self.reach = (high + low) / 2, (high - low) / 2
            self.fields["controls"] = tuple(zip(below.ravel().tolist(), above.ravel().tolist()))
        else:
            raise InputError(f"Actions must be Discrete, MultiDiscrete, MultiBinary or Box, not {space}.")

    def __call__(self, action: Any) -> Any:
        space = self.space
        if isinstance(space, spaces.Discrete):
            return self._first + action
        return self._from_parts(np.reshape(action, space.shape or ()))

    def all_native(self, actions: Array) -> Array:
        if isinstance(self.space, spaces.Discrete):
            return self._first + actions
        return self._from_parts(actions.reshape(len(actions), *self.space.shape or ()))

    def inverse(self, native: Any) -> Any:
        """Raises ValueError or TypeError for what is no action of the space. Controls may lie beyond it."""
        (action,), (is_within,) = self.inverse_all(np.array([native]))
        if not (is_within or (isinstance(self.space, spaces.Box) and np.isfinite(action).all())):
            raise ValueError(native)
        return action

    def inverse_all(self, natives: Array) -> tuple[Array, Array]:
        """The actions, and whether each is in the space. Raises ValueError for another shape."""
        space, count = self.space, len(natives)
        natives = natives.reshape(count, *space.shape or ())
        if isinstance(space, spaces.Box):
            slack = _ROUNDING * (self.reach + np.abs(self.centre))
            is_within = (natives >= space.low - slack) & (natives <= space.high + slack)
            controls = (natives - self.centre) / np.where(self.reach > 0, self.reach, 1)
            return controls.reshape(count, -1), is_within.reshape(count, -1).all(1)
        counts = self.fields.get("components") or self.fields["num_actions"]
        choices = (natives - np.int64(getattr(space, "start", 0))).reshape(count, *np.shape(counts))
        is_within = (choices % 1 == 0) & (choices >= 0) & (choices < counts)
        return np.where(is_within, choices, 0).astype(np.int64), is_within.reshape(count, -1).all(1)

    def _from_parts(self, parts: Array) -> Array:
        space = self.space
        if isinstance(space, spaces.Box):
            scaled = self.centre + self.reach * parts
            whole = not np.issubdtype(space.dtype, np.floating)
            return np.asarray(
                np.clip(np.rint(scaled) if whole else scaled, space.low, space.high), space.dtype
            )
        return (parts + getattr(space, "start", 0)).astype(space.dtype)
