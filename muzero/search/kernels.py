"""The tree's side of a search, for all trees at once."""

import numpy as np
from numba import types

from muzero.ops.jit import array, helper, kernel
from muzero.records import Array
from muzero.search.rules import RULE, Rule, completed_values, gumbel_interior, gumbel_root, puct
from muzero.search.tree import HIGH, LOW, TREE, Tree, back_up, expand


@helper
def _descend(tree: Tree, rule: Rule, b: int, simulation: int) -> None:
    index = 0
    while True:
        if not rule.gumbel:
            action, child = puct(tree, rule, b, index)
        elif index == 0:
            action, child = gumbel_root(tree, rule, b, rule.due_visits[b, simulation])
        else:
            action, child = gumbel_interior(tree, rule, b, index)
        if child == 0:
            tree.leaf_parent[b], tree.leaf_action[b] = index, max(action, 0)
            return
        index = int(child)


@kernel(TREE, RULE, types.int64, array("float32", 2))
def advance(tree: Tree, rule: Rule, index: int, outputs: Array) -> None:
    """Add node `index` to every tree, back its value up, and find the next leaf edge."""
    for b in range(len(outputs)):
        if index == 0:
            tree.bounds[b, LOW], tree.bounds[b, HIGH] = rule.known_low, rule.known_high
        expand(tree, b, index, outputs)
        back_up(tree, b, index)
        if index + 1 < tree.nodes.shape[1]:
            _descend(tree, rule, b, index)


@kernel(TREE, RULE, array("int32", 2), array("float32", 2), array("float32", 2), array("int64"))
def read_roots(tree: Tree, rule: Rule, visits: Array, q: Array, logits: Array, winner: Array) -> None:
    """Fill in each root action's visits, completed value and improved logit, and Gumbel's choice."""
    for b in range(len(visits)):
        mixed, worth = completed_values(tree, rule, b, 0)
        for action in range(visits.shape[1]):
            visits[b, action], q[b, action] = 0, mixed
            logits[b, action] = tree.untried_logits[b, 0, action]
        most_visits = np.int32(0)
        at = tree.nodes[b, 0]["first_child"]
        while at:
            child = tree.nodes[b, at]
            visits[b, child["action"]], q[b, child["action"]] = child["visits"], child["q"]
            logits[b, child["action"]] = child["logit"] + worth * (child["q"] - mixed)
            most_visits = max(most_visits, child["visits"])
            at = child["next_sibling"]
        winner[b] = gumbel_root(tree, rule, b, most_visits)[0]
