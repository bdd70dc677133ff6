"""Values that follow the training step, so that a resumed run picks them up where it left them."""

import math
from typing import NamedTuple

from muzero.config.settings import LearnerSettings, ReplaySettings

_EARLY_STEPS_PER_UPDATE = 8
_FIRST_HORIZON = 20  # steps


class UpdateRatio(NamedTuple):
    """Between env steps and the updates that are due for them."""

    steps_per_update: float
    early_updates: int = 0

    def steps(self, updates: int) -> float:
        return updates * self.steps_per_update - min(updates, self.early_updates) * self._saving

    def updates(self, steps: float) -> float:
        early = min(steps / (self.steps_per_update - self._saving), self.early_updates)
        return (steps + early * self._saving) / self.steps_per_update

    def steps_for(self, update: int) -> float:
        return self.steps_per_update - self._saving * (update < self.early_updates)

    @property
    def _saving(self) -> float:
        return max(self.steps_per_update - _EARLY_STEPS_PER_UPDATE, 0)


def linear(start: float, end: float, steps: int, step: int) -> float:
    return start + (end - start) * min(step / steps, 1.0)


def beta(settings: ReplaySettings, step: int) -> float:
    return linear(settings.beta, 1.0, settings.beta_steps, step)


def discount(settings: LearnerSettings, step: int) -> float:
    """A short horizon widens the gaps between actions, so that they show through a young network's errors."""
    if not settings.horizon_growth:
        return settings.discount
    return min(1 - 1 / (_FIRST_HORIZON + settings.horizon_growth * step), settings.discount)


def learning_rate(settings: LearnerSettings, step: int, spent: float = 0.0) -> float:
    """`spent` is the share of `max_env_steps` that the updates so far have learned from."""
    progress = spent if settings.schedule == "budget" else step / settings.decay_steps
    if settings.schedule == "exponential":
        return settings.learning_rate * settings.decay_rate**progress
    if settings.schedule in ("cosine", "budget"):
        remaining = (1 + math.cos(math.pi * min(progress, 1.0))) / 2
        return settings.learning_rate * (settings.decay_rate + (1 - settings.decay_rate) * remaining)
    return settings.learning_rate
