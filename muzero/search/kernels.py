"""The tree's side of a search: what is done to one tree, and the CPU kernels that do it to all."""

from typing import NamedTuple

import numpy as np
from numba import types

from muzero.jit.compiling import array, helper, kernel, record
from muzero.records import Array
from muzero.search.rules import RULE, Rule, completed_q, gumbel_root, select
from muzero.search.tree import HIGH, LOW, TREE, Tree, back_up, expand


class Roots(NamedTuple):
    """What a finished search knows of each root."""

    visits: Array  # int32 [B, A]
    q: Array  # float32 [B, A] completed Q
    logits: Array  # float32 [B, A] of Gumbel's improved policy
    winner: Array  # int64 [B] Gumbel's choice
    value: Array  # float32 [B] the mean of what was backed up


ROOTS = record(Roots, array("int32", 2), *[array("float32", 2)] * 2, array("int64"), array("float32"))


def allocate_roots(trees: int, actions: int) -> Roots:
    return Roots(
        visits=np.empty((trees, actions), np.int32),
        q=np.empty((trees, actions), np.float32),
        logits=np.empty((trees, actions), np.float32),
        winner=np.empty(trees, np.int64),
        value=np.empty(trees, np.float32),
    )


@helper
def _descend(tree: Tree, rule: Rule, b: int, simulation: int) -> None:
    index = 0
    while True:
        action, child = select(tree, rule, b, index, simulation)
        if child == 0:
            tree.leaf_parent[b], tree.leaf_action[b] = index, max(action, 0)
            return
        index = int(child)


@helper
def advance_tree(tree: Tree, rule: Rule, b: int, index: int, outputs: Array) -> None:
    """Add node `index`, back its value up, and find the next leaf edge."""
    if index == 0:
        tree.bounds[b, LOW], tree.bounds[b, HIGH] = rule.known_low, rule.known_high
    expand(tree, b, index, outputs)
    back_up(tree, b, index)
    if index + 1 < tree.nodes.shape[1]:
        _descend(tree, rule, b, index)


@helper
def read_root(tree: Tree, rule: Rule, b: int, roots: Roots) -> None:
    mixed, q_scale = completed_q(tree, rule, b, 0)
    for action in range(roots.visits.shape[1]):
        roots.visits[b, action], roots.q[b, action] = 0, mixed
        roots.logits[b, action] = tree.untried_logits[b, 0, action]
    most_visits = np.int32(0)
    at = tree.nodes[b, 0]["first_child"]
    while at:
        child = tree.nodes[b, at]
        roots.visits[b, child["action"]], roots.q[b, child["action"]] = child["visits"], child["q"]
        roots.logits[b, child["action"]] = child["logit"] + q_scale * (child["q"] - mixed)
        most_visits = max(most_visits, child["visits"])
        at = child["next_sibling"]
    roots.winner[b], _ = gumbel_root(tree, rule, b, most_visits)
    roots.value[b] = tree.nodes[b, 0]["value"]


@kernel(TREE, RULE, types.int64, array("float32", 2))
def advance(tree: Tree, rule: Rule, index: int, outputs: Array) -> None:
    for b in range(len(outputs)):
        advance_tree(tree, rule, b, index, outputs)


@kernel(TREE, RULE, ROOTS)
def read_roots(tree: Tree, rule: Rule, roots: Roots) -> None:
    for b in range(len(roots.winner)):
        read_root(tree, rule, b, roots)
