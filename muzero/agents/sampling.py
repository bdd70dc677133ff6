"""Sampled play, for any policy."""

import numpy as np

from muzero.agents.protocol import Policy
from muzero.ops.actions import sample_actions
from muzero.records import EnvSpec, Positions, SearchResult, Weights
from muzero.search import Exploration


class TemperatureSampling:
    def __init__(self, policy: Policy, spec: EnvSpec, temperature: float, rng: np.random.Generator) -> None:
        self.inner, self._spec, self._temperature, self._rng = policy, spec, temperature, rng

    def load(self, weights: Weights) -> None:
        self.inner.load(weights)

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        result = self.inner.decide(positions, explore)
        return result._replace(action=sample_actions(self._spec, result.policy, self._temperature, self._rng))
