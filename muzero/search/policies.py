"""What each rule does around the simulations: how it explores at the root, and what it makes of the tree.

A new rule is a class here, a branch of `select` in rules.py, and a name in `SearchSettings.rule`.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from muzero.config.settings import SearchSettings
from muzero.jit.compiling import array, kernel
from muzero.ops.sampling import choose, sharpen, softmax
from muzero.records import Array, SearchResult
from muzero.search.kernels import Roots
from muzero.search.rules import GUMBEL, PUCT, RULE, Rule, exploration_weights, halving_schedule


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
            forced_visits=int(settings.forced_fraction * self._simulations),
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
    def result(
        self, roots: Roots, logits: Array, legal: Array, rule: Rule, explore: Exploration | None
    ) -> SearchResult:
        """`logits` [B, A] are the model's at the roots, with no noise and no mask."""


class Gumbel(Policy):
    kind = GUMBEL

    def rule(self, legal: Array, explore: Exploration | None, value_range: float) -> Rule:
        rule = super().rule(legal, explore, value_range)
        if explore:
            rule.noise[:] = explore.rng.gumbel(scale=explore.temperature, size=legal.shape)
        return rule

    def exploring_prior(self, logits: Array, legal: Array, rng: np.random.Generator) -> Array:
        return noisy_prior(logits, legal, np.ones(legal.shape), self._settings.uniform_fraction)

    def result(
        self, roots: Roots, logits: Array, legal: Array, rule: Rule, explore: Exploration | None
    ) -> SearchResult:
        # Halving spends visits on bad actions, so the mean over visits would understate the value.
        policy = softmax(roots.logits)
        return SearchResult(roots.winner, policy, (policy * roots.q).sum(-1), roots.visits)


@kernel(array("float32", 2), array("bool", 2), array("float32", 2), RULE)
def regularize(policy: Array, legal: Array, q: Array, rule: Rule) -> None:
    """Turn the prior in `policy` into the maximiser of q . policy - lambda KL(prior, policy).

    PUCT's visit counts tend to that policy (Grill et al. 2020), but a few of them mostly repeat the prior.
    It is lambda * prior / (alpha - q), with q normalised among siblings and alpha such that it sums to 1.
    """
    simulations, actions = rule.due_visits.shape[1], policy.shape[1]
    for b in range(len(policy)):
        low, high, best, count = rule.known_low, rule.known_high, -np.inf, 0
        for a in range(actions):
            if legal[b, a]:
                low, high, best, count = min(low, q[b, a]), max(high, q[b, a]), max(best, q[b, a]), count + 1
        stretch = 1.0 / max(high - low, rule.min_range)
        weight = rule.exploration[simulations] / (simulations + count)  # lambda
        alpha = 0.0  # measured from the best q, since it can be very close to it
        for a in range(actions):
            if legal[b, a]:
                policy[b, a] = max(weight * policy[b, a], 1e-12)
                alpha = max(alpha, policy[b, a] - (best - q[b, a]) * stretch)
        for _ in range(64):  # Newton's method on 1 / total, which is concave, so alpha rises to the root
            total, slope = 0.0, 0.0
            for a in range(actions):
                if legal[b, a]:
                    inverse = 1.0 / (alpha + (best - q[b, a]) * stretch)
                    total += policy[b, a] * inverse
                    slope += policy[b, a] * inverse * inverse
            if total < 1 + 1e-7:
                break
            alpha += total * (total - 1) / slope
        for a in range(actions):
            if legal[b, a]:
                policy[b, a] /= (alpha + (best - q[b, a]) * stretch) * total


class Puct(Policy):
    kind = PUCT

    def exploring_prior(self, logits: Array, legal: Array, rng: np.random.Generator) -> Array:
        noise = rng.gamma(self._settings.dirichlet_alpha, size=legal.shape)
        return noisy_prior(logits, legal, noise, self._settings.noise_fraction)

    def result(
        self, roots: Roots, logits: Array, legal: Array, rule: Rule, explore: Exploration | None
    ) -> SearchResult:
        if self._settings.puct_policy == "visits":
            weights, value = roots.visits, roots.value
            policy = (roots.visits / self._simulations).astype(np.float32)
        else:
            # Root noise is left out of the target, where it would keep pulling the policy towards uniform.
            uniform = self._settings.uniform_fraction if explore else 0
            weights = policy = noisy_prior(logits, legal, np.ones(legal.shape), uniform).astype(
                np.float32, "C"
            )
            regularize(policy, np.array(legal, bool, order="C"), roots.q, rule)
            value = (policy * roots.q).sum(-1)
        if explore:
            action = choose(sharpen(weights, explore.temperature), explore.rng)
        else:
            weights = np.where(roots.visits > 0, weights, -1)  # an untried action's Q is only a guess
            action = np.where(weights == weights.max(-1, keepdims=True), roots.q, -np.inf).argmax(-1)
        return SearchResult(action, policy, value, roots.visits)


POLICIES: dict[str, type[Policy]] = {"gumbel": Gumbel, "puct": Puct}
