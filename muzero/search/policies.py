"""What each rule does around the simulations: how it explores at the root, and what it makes of the tree.

A new rule is a class here, a branch of `select` in rules.py, and a name in `SearchSettings.rule`.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from muzero.config.settings import SearchSettings
from muzero.ops.sampling import choose, sharpen, softmax
from muzero.records import Array, SearchResult
from muzero.search.kernels import Roots
from muzero.search.rules import GUMBEL, PUCT, Rule, exploration_weights, halving_schedule


class Exploration(NamedTuple):
    rng: np.random.Generator
    temperature: float = 1.0


def noisy_prior(logits: Array, legal: Array, noise: Array, fraction: float) -> Array:
    """Mix the prior over legal actions with noise, which is normalised over them too."""
    noise = np.where(legal, np.maximum(noise, 1e-300), 0)
    prior = softmax(np.where(legal, logits, -np.inf))
    return (1 - fraction) * prior + fraction * noise / noise.sum(-1, keepdims=True)


class Policy(ABC):
    kind: int  # its branch of `select`

    def __init__(self, settings: SearchSettings, simulations: int, num_actions: int) -> None:
        self._settings, self._simulations = settings, simulations
        self._exploration = exploration_weights(simulations, settings.pb_c_init, settings.pb_c_base)
        candidates = range(1, min(settings.considered_actions, num_actions) + 1)
        self._schedules = np.array([halving_schedule(count, simulations) for count in candidates], np.int32)

    def rule(self, legal: Array, explore: Exploration | None, value_range: float) -> Rule:
        """The kernels' arguments for one search."""
        settings = self._settings
        low, high = settings.value_bounds or (np.inf, -np.inf)
        return Rule(
            kind=self.kind,
            min_range=np.float32(max(settings.min_value_range * value_range, 1e-20)),
            known_low=np.float32(low),
            known_high=np.float32(high),
            visit_offset=np.float32(settings.visit_offset),
            value_scale=np.float32(settings.value_scale),
            exploration=self._exploration,
            noise=np.zeros(legal.shape, np.float32),
            due_visits=self._schedules[np.minimum(legal.sum(-1), len(self._schedules)) - 1],
        )

    @abstractmethod
    def exploring_prior(self, logits: Array, legal: Array, rng: np.random.Generator) -> Array:
        """[B, A] the roots' prior when search explores."""

    @abstractmethod
    def result(self, roots: Roots, logits: Array, rule: Rule, explore: Exploration | None) -> SearchResult:
        """`logits` [B, A] are the prior's that search used, and -inf for illegal actions."""


class Gumbel(Policy):
    kind = GUMBEL

    def rule(self, legal: Array, explore: Exploration | None, value_range: float) -> Rule:
        rule = super().rule(legal, explore, value_range)
        if explore:
            rule.noise[:] = explore.rng.gumbel(scale=explore.temperature, size=legal.shape)
        return rule

    def exploring_prior(self, logits: Array, legal: Array, rng: np.random.Generator) -> Array:
        return noisy_prior(logits, legal, np.ones(legal.shape), self._settings.uniform_fraction)

    def result(self, roots: Roots, logits: Array, rule: Rule, explore: Exploration | None) -> SearchResult:
        # Halving spends visits on bad actions, so the mean over visits would understate the value.
        policy = softmax(roots.logits)
        return SearchResult(roots.winner, policy, (policy * roots.q).sum(-1), roots.visits)


class Puct(Policy):
    kind = PUCT

    def exploring_prior(self, logits: Array, legal: Array, rng: np.random.Generator) -> Array:
        noise = rng.gamma(self._settings.dirichlet_alpha, size=legal.shape)
        return noisy_prior(logits, legal, noise, self._settings.noise_fraction)

    def result(self, roots: Roots, logits: Array, rule: Rule, explore: Exploration | None) -> SearchResult:
        visits = roots.visits
        if explore:
            action = choose(sharpen(visits, explore.temperature), explore.rng)
        else:
            action = np.where(visits == visits.max(-1, keepdims=True), roots.q, -np.inf).argmax(-1)
        return SearchResult(action, (visits / self._simulations).astype(np.float32), roots.value, visits)


POLICIES: dict[str, type[Policy]] = {"gumbel": Gumbel, "puct": Puct}
