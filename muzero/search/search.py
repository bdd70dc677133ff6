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

# (parent nodes [B], actions [B], the new node's index) -> outputs, in the columns of records.py and tree.py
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
    def __init__(self, settings: SearchSettings, simulations: int, num_actions: int, seats: int = 0) -> None:
        self._simulations, self._seats = simulations, seats
        self._logits = slice(LOGITS, LOGITS + num_actions)
        self._policy = POLICIES[settings.rule](settings, simulations, num_actions)
        self._storage = self.tree = allocate(0, simulations, num_actions, seats)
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
        logits = root[:, self._logits].copy()  # the model may write its next outputs over these
        self.roots = self._searched(self._masked(root, legal, explore), rule, expand)
        result = self._policy.result(self.roots, logits, legal, rule, explore)
        if self.roots.ruled_out.any() or self.roots.is_proven.any():
            result = _with_proofs(result, self.roots, legal)
        if self._seats:
            values = np.einsum("ba,bas->bs", result.policy, self.roots.q_by_seat, dtype=np.float32)
            return result._replace(value=np.column_stack([result.value, values[:, 1:]]))
        return result

    def _searched(self, root: Array, rule: Rule, expand: Expand) -> Roots:
        if len(root) > len(self._storage.nodes):
            self._storage = allocate(len(root), self._simulations, rule.noise.shape[1], self._seats)
        tree = self.tree = Tree(*(field[: len(root)] for field in self._storage))

        def advance(node: int, outputs: Array) -> None:
            # The root's call has checked the types of the tree and the rule.
            (_advance if node else kernels.advance)(
                tree, rule, node, np.ascontiguousarray(outputs, np.float32)
            )

        simulate(advance, expand, root, tree.leaf_parent, tree.leaf_action, self._simulations)
        roots = allocate_roots(len(root), rule.noise.shape[1], self._seats)
        kernels.read_roots(tree, rule, roots)
        return roots

    def _masked(self, root: Array, legal: Array, explore: Exploration | None) -> Array:
        if not np.isfinite(root[:, : self._logits.stop]).all():
            raise RunError("The model's output is not finite.")
        logits = root[:, self._logits]
        if explore:
            logits = np.log(self._policy.exploring_prior(logits, legal, explore.rng) + 1e-30)
        masked = root.copy()
        masked[:, self._logits] = np.where(legal, logits, -np.inf)
        return masked


def _with_proofs(result: SearchResult, roots: Roots, legal: Array) -> SearchResult:
    """What is proven overrides what the rule has made of its estimates."""
    policy = np.where(legal & ~roots.ruled_out, np.maximum(result.policy, np.float32(1e-20)), 0)
    policy /= policy.sum(-1, keepdims=True)
    is_ruled_out = roots.ruled_out[np.arange(len(legal)), result.action]
    action = np.where(roots.is_proven, roots.winner, np.where(is_ruled_out, policy.argmax(-1), result.action))
    value = np.where(roots.ruled_out.any(-1), (policy * roots.q).sum(-1), result.value)
    return SearchResult(action, policy, np.where(roots.is_proven, roots.value, value), result.visits)
