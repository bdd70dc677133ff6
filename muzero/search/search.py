"""The one simulation loop. It knows a model only as a callback."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from muzero.config.settings import SearchSettings
from muzero.errors import RunError
from muzero.jit.compiling import unchecked
from muzero.jobs import pulse
from muzero.ops.sampling import choose, sharpen, softmax
from muzero.records import LOGITS, Array, SearchResult
from muzero.search import kernels
from muzero.search.kernels import Roots, allocate_roots
from muzero.search.rules import Rule, exploration_weights, halving_schedule
from muzero.search.tree import Tree, allocate

_BEAT_INTERVAL = 32  # simulations
_advance = unchecked(kernels.advance)

# (parent nodes [B], actions [B], the new node's index) -> outputs [B, LOGITS + A], or one column more
Expand = Callable[[Array, Array, int], Array]


class Exploration(NamedTuple):
    rng: np.random.Generator
    temperature: float = 1.0


def noisy_prior(logits: Array, legal: Array, noise: Array, fraction: float) -> Array:
    """Mix the prior over legal actions with noise, which is normalised over them too."""
    noise = np.where(legal, np.maximum(noise, 1e-300), 0)
    prior = softmax(np.where(legal, logits, -np.inf))
    return (1 - fraction) * prior + fraction * noise / noise.sum(-1, keepdims=True)


def simulate(
    advance: Callable[[int, Any], None], expand: Expand, root: Any, parents: Any, actions: Any, count: int
) -> None:
    """`advance` adds a node to each tree, and leaves the next edges to expand in `parents` and `actions`."""
    advance(0, root)
    for node in range(1, count + 1):
        advance(node, expand(parents, actions, node))
        if not node % _BEAT_INTERVAL:
            pulse.beat()


class Search:
    def __init__(self, settings: SearchSettings, simulations: int, num_actions: int) -> None:
        self._settings = settings
        self._simulations = simulations
        self._gumbel = settings.rule == "gumbel"
        self._exploration = exploration_weights(simulations, settings.pb_c_init, settings.pb_c_base)
        candidates = range(1, min(settings.considered_actions, num_actions) + 1)
        self._schedules = np.array([halving_schedule(count, simulations) for count in candidates], np.int32)
        self._storage = self.tree = allocate(0, simulations, num_actions)

    def run(
        self,
        root: Array,
        legal: Array,
        expand: Expand,
        explore: Exploration | None = None,
        value_range: float = 0.0,
    ) -> SearchResult:
        """Search from the model's outputs for B roots. Without `explore`, nothing is random.

        `value_range` is the size of the largest value that the model can predict.
        """
        rule = self._rule(legal, explore, value_range)
        return self._result(self._searched(self._masked(root, legal, explore), rule, expand), explore)

    def _searched(self, root: Array, rule: Rule, expand: Expand) -> Roots:
        if len(root) > len(self._storage.nodes):
            self._storage = allocate(len(root), self._simulations, rule.noise.shape[1])
        tree = self.tree = Tree(*(field[: len(root)] for field in self._storage))

        def advance(node: int, outputs: Array) -> None:
            # The root's call has checked the types of the tree and the rule.
            (_advance if node else kernels.advance)(
                tree, rule, node, np.ascontiguousarray(outputs, np.float32)
            )

        simulate(advance, expand, root, tree.leaf_parent, tree.leaf_action, self._simulations)
        roots = allocate_roots(*rule.noise.shape)
        kernels.read_roots(tree, rule, roots)
        return roots

    def _masked(self, root: Array, legal: Array, explore: Exploration | None) -> Array:
        if not np.isfinite(root).all():
            raise RunError("The model's output is not finite.")
        logits = root[:, LOGITS:]
        if explore:
            settings = self._settings
            if self._gumbel:
                prior = noisy_prior(logits, legal, np.ones(legal.shape), settings.uniform_fraction)
            else:
                noise = explore.rng.gamma(settings.dirichlet_alpha, size=legal.shape)
                prior = noisy_prior(logits, legal, noise, settings.noise_fraction)
            logits = np.log(prior + 1e-30)
        masked = root.copy()
        masked[:, LOGITS:] = np.where(legal, logits, -np.inf)
        return masked

    def _rule(self, legal: Array, explore: Exploration | None, value_range: float) -> Rule:
        settings = self._settings
        noise = np.zeros(legal.shape, np.float32)
        if explore and self._gumbel:
            noise[:] = explore.rng.gumbel(scale=explore.temperature, size=legal.shape)
        scalars = (
            max(settings.min_value_range * value_range, 1e-20),
            *(settings.value_bounds or (np.inf, -np.inf)),
            settings.visit_offset,
            settings.value_scale,
        )
        min_range, low, high, offset, scale = np.array(scalars, np.float32)
        due_visits = self._schedules[np.minimum(legal.sum(-1), len(self._schedules)) - 1]
        return Rule(self._gumbel, min_range, low, high, offset, scale, self._exploration, noise, due_visits)

    def _result(self, roots: Roots, explore: Exploration | None) -> SearchResult:
        visits, q, logits, action, value = roots
        if self._gumbel:
            # Halving spends visits on bad actions, so the mean over visits would understate the value.
            policy = softmax(logits)
            return SearchResult(action, policy, (policy * q).sum(-1), visits)
        if explore:
            action = choose(sharpen(visits, explore.temperature), explore.rng)
        else:
            action = np.where(visits == visits.max(-1, keepdims=True), q, -np.inf).argmax(-1)
        policy = (visits / self._simulations).astype(np.float32)
        return SearchResult(action, policy, value, visits)
