"""The one simulation loop. It knows a model only as a callback."""

from collections.abc import Callable
from typing import Any

import numpy as np

from muzero.config.settings import SearchSettings
from muzero.errors import RunError
from muzero.jit.compiling import unchecked
from muzero.jobs import pulse
from muzero.records import LOGITS, Array, SearchResult
from muzero.search import kernels
from muzero.search.kernels import Roots, allocate_roots
from muzero.search.policies import POLICIES, Exploration
from muzero.search.rules import Rule
from muzero.search.tree import Tree, allocate

_BEAT_INTERVAL = 32  # simulations
_advance = unchecked(kernels.advance)

# (parent nodes [B], actions [B], the new node's index) -> outputs [B, LOGITS + A], or one column more
Expand = Callable[[Array, Array, int], Array]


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
        self._simulations = simulations
        self._policy = POLICIES[settings.rule](settings, simulations, num_actions)
        self._storage = self.tree = allocate(0, simulations, num_actions)
        self.roots = allocate_roots(0, num_actions)  # like `tree`, those of the last search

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
        rule = self._policy.rule(legal, explore, value_range)
        logits = root[:, LOGITS:].copy()  # the model may write its next outputs over these
        self.roots = self._searched(self._masked(root, legal, explore), rule, expand)
        return self._policy.result(self.roots, logits, legal, rule, explore)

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
            logits = np.log(self._policy.exploring_prior(logits, legal, explore.rng) + 1e-30)
        masked = root.copy()
        masked[:, LOGITS:] = np.where(legal, logits, -np.inf)
        return masked
