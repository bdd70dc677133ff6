"""εz-greedy exploration: random actions that are held for a while (Dabney et al. 2021).

Single random steps cancel out. Held ones cross a room or swing a pendulum.
"""

from collections import Counter

import numpy as np

from muzero.config.settings import SelfPlaySettings
from muzero.ops.actions import are_legal, random_actions
from muzero.ops.sampling import choose
from muzero.records import Array, EnvSpec

_WANDERING_CHANCE = 0.5
# Wandering is for finding a reward at all. This many episodes with an unusual return show that it is found.
_ENOUGH_FINDS = 20


class EzGreedy:
    def __init__(
        self, settings: SelfPlaySettings, spec: EnvSpec, numbers: Array, rng: np.random.Generator
    ) -> None:
        """`numbers` count these envs among those of all actors."""
        wanderers = np.floor((numbers + 1) * settings.wandering)  # among each env and those before it
        wanders = wanderers > np.floor(numbers * settings.wandering)
        self._chances = np.maximum(settings.random_moves, _WANDERING_CHANCE * wanders)
        self._settings, self._spec, self._rng = settings, spec, rng
        self._returns = Counter[float]()
        # Short runs suit a maze, and long ones build up speed. So every other wanderer draws lengths by 1/n.
        self._length_weights = np.arange(1.0, settings.random_run + 1) ** np.array([[-2], [-1]])
        self._holds_long = (wanders & (wanderers % 2 == 0)).astype(np.int64)
        self._action = np.zeros((len(numbers), *spec.action_shape), spec.action_dtype)
        self._steps_left = np.zeros(len(numbers), np.int64)

    def override(self, envs: Array, actions: Array, legal: Array) -> Array:
        """Replace some of `actions` in place. Return which of them changed."""
        if not self._chances.any():
            return np.zeros(len(envs), bool)
        held = (self._steps_left[envs] > 0) & are_legal(self._action[envs], legal)
        fresh = ~held & (self._rng.random(len(envs)) < self._chances[envs])
        if fresh.any():
            self._action[envs[fresh]] = random_actions(self._spec, legal[fresh], self._rng)
            weights = self._length_weights[self._holds_long[envs[fresh]]]
            self._steps_left[envs[fresh]] = 1 + choose(weights, self._rng)
        running = held | fresh
        self._steps_left[envs] = np.where(running, self._steps_left[envs] - 1, 0)
        changed = running & (actions != self._action[envs]).reshape(len(envs), -1).any(1)
        actions[changed] = self._action[envs[changed]]
        return changed

    def end(self, envs: Array) -> None:
        self._steps_left[envs] = 0

    def note_return(self, score: float) -> None:
        returns = self._returns
        if returns.total() - max(returns.values(), default=0) < _ENOUGH_FINDS:
            returns[score] += 1
        else:
            self._chances[:], self._holds_long[:] = self._settings.random_moves, 0
