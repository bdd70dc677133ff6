"""Exploration that lasts for a while, on top of the policy's own.

Single random steps cancel out. Lasting ones cross a room, swing a pendulum or try another gait.
"""

from collections import Counter

import numpy as np

from muzero.config.settings import SelfPlaySettings
from muzero.ops.actions import are_legal, control_limits, random_actions
from muzero.ops.sampling import choose
from muzero.records import Array, EnvSpec

_WANDERING_CHANCE = 0.5
# Wandering is for finding a reward at all. This many episodes with an unusual return show that it is found.
_ENOUGH_FINDS = 20
_NOISE_STEPS = np.array([3, 10, 30])  # how long each part of the pink noise lasts
_NOISE_UPDATES = 10_000  # after which it is half as large; after twice as many, a third


class PinkNoise:
    """Added to controls (Eberhard et al. 2023). It is a sum of Ornstein-Uhlenbeck processes."""

    def __init__(self, deviation: float, spec: EnvSpec, count: int, rng: np.random.Generator) -> None:
        self._deviation, self._limits, self._rng = deviation, control_limits(spec), rng
        self._parts = rng.standard_normal((count, len(spec.controls), len(_NOISE_STEPS)))

    def add(self, envs: Array, actions: Array, training_step: int) -> None:
        """In place."""
        kept, parts = np.exp(-1 / _NOISE_STEPS), self._parts[envs]
        self._parts[envs] = parts = kept * parts + np.sqrt(1 - kept**2) * self._rng.standard_normal(
            parts.shape
        )
        deviation = self._deviation / (1 + training_step / _NOISE_UPDATES)
        actions[:] = (actions + deviation * parts.sum(-1) / np.sqrt(len(kept))).clip(*self._limits)


class EzGreedy:
    """εz-greedy (Dabney et al. 2021): random actions that are held."""

    def __init__(
        self, settings: SelfPlaySettings, spec: EnvSpec, numbers: Array, rng: np.random.Generator
    ) -> None:
        """`numbers` count these envs among those of all actors."""
        wanderers = np.floor((numbers + 1) * settings.wandering)  # among each env and those before it
        wanders = wanderers > np.floor(numbers * settings.wandering)
        self._wanders, self._is_wandering = wanders, True
        self._settings, self._spec, self._rng = settings, spec, rng
        self._returns = Counter[float]()
        # Short runs suit a maze, and long ones build up speed. So every other wanderer draws lengths by 1/n.
        self._length_weights = np.arange(1.0, settings.random_run + 1) ** np.array([[-2], [-1]])
        self._holds_long = wanderers % 2 == 0
        self._action = np.zeros((len(numbers), *spec.action_shape), spec.action_dtype)
        self._steps_left = np.zeros(len(numbers), np.int64)
        self._opening_left = np.zeros(len(numbers), np.int64)
        self.end(np.arange(len(numbers)))

    def override(self, envs: Array, actions: Array, legal: Array) -> Array:
        """Replace some of `actions` in place. Return which of them changed."""
        wanders = self._wanders[envs] & self._is_wandering
        chances = np.maximum(self._settings.random_moves, _WANDERING_CHANCE * wanders)
        chances = np.where(self._opening_left[envs] > 0, 1.0, chances)
        self._opening_left[envs] -= 1
        if not (chances.any() or self._steps_left.any()):
            return np.zeros(len(envs), bool)
        held = (self._steps_left[envs] > 0) & are_legal(self._action[envs], legal)
        fresh = ~held & (self._rng.random(len(envs)) < chances)
        if fresh.any():
            self._action[envs[fresh]] = random_actions(self._spec, legal[fresh], self._rng)
            weights = self._length_weights[(self._holds_long[envs] & wanders)[fresh].astype(np.int64)]
            self._steps_left[envs[fresh]] = 1 + choose(weights, self._rng)
        running = held | fresh
        self._steps_left[envs] = np.where(running, self._steps_left[envs] - 1, 0)
        changed = running & (actions != self._action[envs]).reshape(len(envs), -1).any(1)
        actions[changed] = self._action[envs[changed]]
        return changed

    def end(self, envs: Array) -> None:
        self._steps_left[envs] = 0
        if most := self._settings.opening_moves:
            self._opening_left[envs] = self._rng.integers(most + 1, size=len(envs))

    def note_return(self, score: float) -> None:
        """Envs wander for as long as most episodes have one return."""
        returns = self._returns
        if returns.total() - max(returns.values(), default=0) < _ENOUGH_FINDS:
            returns[score] += 1
            usual = max(returns.values())
            self._is_wandering = returns.total() - usual < min(usual + 1, _ENOUGH_FINDS)
