"""From the agent's actions to those of a Gymnasium space."""

from typing import Any

import numpy as np
from gymnasium import spaces

from muzero.errors import InputError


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
        parts = np.reshape(action, space.shape or ())
        if isinstance(space, spaces.Box):
            scaled = self.centre + self.reach * parts
            whole = not np.issubdtype(space.dtype, np.floating)
            return np.asarray(
                np.clip(np.rint(scaled) if whole else scaled, space.low, space.high), space.dtype
            )
        return (parts + getattr(space, "start", 0)).astype(space.dtype)

    def inverse(self, native: Any) -> Any:
        """Raises ValueError or TypeError for what is no action of the space."""
        space = self.space
        if isinstance(space, spaces.Box):
            controls = np.reshape(np.asarray(native, np.float64), space.shape) - self.centre
            if not np.isfinite(controls).all():
                raise ValueError(native)
            return (controls / np.where(self.reach > 0, self.reach, 1)).ravel()
        counts = self.fields.get("components") or self.fields["num_actions"]
        choices = (np.reshape(native, space.shape or ()) - getattr(space, "start", 0)).reshape(
            np.shape(counts)
        )
        if not np.all((choices % 1 == 0) & (choices >= 0) & (choices < counts)):
            raise ValueError(native)
        return choices.astype(np.int64)
