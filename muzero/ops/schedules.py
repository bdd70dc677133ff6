"""Values that follow the training step, so that a resumed run picks them up where it left them."""

import math

from muzero.config.settings import LearnerSettings


def linear(start: float, end: float, steps: int, step: int) -> float:
    return start + (end - start) * min(step / steps, 1.0)


def learning_rate(settings: LearnerSettings, step: int, spent: float = 0.0) -> float:
    """`spent` is the share of `max_env_steps` that the updates so far have learned from."""
    progress = spent if settings.schedule == "budget" else step / settings.decay_steps
    if settings.schedule == "exponential":
        return settings.learning_rate * settings.decay_rate**progress
    if settings.schedule in ("cosine", "budget"):
        remaining = (1 + math.cos(math.pi * min(progress, 1.0))) / 2
        return settings.learning_rate * (settings.decay_rate + (1 - settings.decay_rate) * remaining)
    return settings.learning_rate
