"""A user's addition to the rewards that are learned from. docs/extending.md describes it."""

import numpy as np

from muzero.errors import InputError, RunError
from muzero.ops.packing import unpacked
from muzero.records import Array, PartSpec
from muzero.usercode.importing import import_object


class RewardBonus:
    def __init__(self, reference: str, parts: tuple[PartSpec, ...] = ()) -> None:
        """A class is constructed, once in each actor, so that it can keep counts."""
        self._reference, self._parts, bonus = reference, parts, import_object(reference)
        try:
            self._bonus = bonus() if isinstance(bonus, type) else bonus
        except Exception as error:
            raise InputError(
                f"self_play.reward_bonus '{reference}' raised {type(error).__name__}: {error}"
            ) from error
        if not callable(self._bonus):
            raise InputError(f"self_play.reward_bonus '{reference}' cannot be called.")

    def __call__(self, observations: Array, actions: Array, next_observations: Array) -> Array:
        try:  # copies, since replay is about to get these
            bonus = np.asarray(
                self._bonus(self._shown(observations), actions.copy(), self._shown(next_observations)),
                np.float32,
            )
        except Exception as error:
            raise RunError(
                f"The reward bonus '{self._reference}' raised {type(error).__name__}: {error}"
            ) from error
        if bonus.shape != (len(actions),) or not np.isfinite(bonus).all():
            raise RunError(
                f"The reward bonus '{self._reference}' must give {len(actions)} finite numbers, not {bonus}."
            )
        return bonus

    def _shown(self, observations: Array) -> Array | dict[str, Array]:
        if not self._parts:
            return observations.copy()
        return {
            part.name: piece
            for part, piece in zip(self._parts, unpacked(np, observations.copy(), self._parts))
        }
