"""The tree's side of a search: what is done to one tree, and the CPU kernels that do it to all."""

from typing import NamedTuple

import numpy as np
from numba import types

from muzero.jit.compiling import array, helper, kernel, record
from muzero.records import VALUE, Array
from muzero.search.backup import back_up, best_proven, is_lost
from muzero.search.rules import RULE, Rule, completed_q, gumbel_root, select
from muzero.search.tree import HIGH, LOW, TREE, Q, Tree, expand


class Roots(NamedTuple):
    """What a finished search knows of each root."""

    visits: Array  # int32 [B, A]
    q: Array  # float32 [B, A] completed Q
    logits: Array  # float32 [B, A] of Gumbel's improved policy
    winner: Array  # int64 [B] Gumbel's choice, or the proven one
    value: Array  # float32 [B] the mean of what was backed up
    is_proven: Array  # bool [B]
    ruled_out: Array  # bool [B, A] proven to be no better than another action
    q_by_seat: Array  # float32 [B, A, S]


ROOTS = record(
    Roots,
    *(array("int32", 2), array("float32", 2), array("float32", 2), array("int64"), array("float32")),
    *(array("bool"), array("bool", 2), array("float32", 3)),
)


def allocate_roots(trees: int, actions: int, seats: int = 0) -> Roots:
    return Roots(
        visits=np.empty((trees, actions), np.int32),
        q=np.empty((trees, actions), np.float32),
        logits=np.empty((trees, actions), np.float32),
        winner=np.empty(trees, np.int64),
        value=np.empty(trees, np.float32),
        is_proven=np.empty(trees, bool),
        ruled_out=np.empty((trees, actions), bool),
        q_by_seat=np.empty((trees, actions, seats), np.float32),
    )


@helper
def _descend(tree: Tree, rule: Rule, b: int, simulation: int) -> None:
    index, root = 0, tree.nodes[b, 0]
    if root["proof"] and root["untried"] >= 0:  # a win may not be the largest, and the rest want a value too
        tree.leaf_parent[b], tree.leaf_action[b] = 0, root["untried"]
        return
    while not tree.nodes[b, index]["proof"]:
        action, child = select(tree, rule, b, index, simulation)
        if child == 0:
            tree.leaf_parent[b], tree.leaf_action[b] = index, max(action, 0)
            return
        index = int(child)
    tree.leaf_parent[b], tree.leaf_action[b] = index, -1


@helper
def advance_tree(tree: Tree, rule: Rule, b: int, index: int, outputs: Array, seats: int) -> None:
    """Add node `index`, back its value up, and find the next leaf edge."""
    if index == 0:
        tree.bounds[b, LOW], tree.bounds[b, HIGH] = rule.known_low, rule.known_high
    leaf = index
    if index and tree.leaf_action[b] < 0:
        leaf, tree.nodes[b, index]["visits"] = tree.leaf_parent[b], 0
        tree.nodes[b, leaf]["visits"] += 1
    else:
        expand(tree, b, index, outputs, seats)
    back_up(tree, b, leaf, seats)
    if index + 1 < tree.nodes.shape[1]:
        _descend(tree, rule, b, index)


@helper
def read_root(tree: Tree, rule: Rule, b: int, roots: Roots) -> None:
    root, seats = tree.nodes[b, 0], tree.by_seat.shape[3]
    mixed, q_scale = completed_q(tree, rule, b, 0)
    best = best_proven(tree, b, 0)
    for action in range(roots.visits.shape[1]):
        roots.visits[b, action], roots.q[b, action] = 0, mixed
        roots.logits[b, action] = tree.untried_logits[b, 0, action]
        roots.ruled_out[b, action] = root["proof"] > 0
        for seat in range(seats):
            roots.q_by_seat[b, action, seat] = tree.by_seat[b, 0, VALUE, seat]
    most_visits = np.int32(0)
    at = root["first_child"]
    while at:
        child = tree.nodes[b, at]
        action = child["action"]
        roots.visits[b, action], roots.q[b, action] = child["visits"], child["q"]
        roots.logits[b, action] = child["logit"] + q_scale * (child["q"] - mixed)
        if child["proof"]:
            is_worse = child["q"] < tree.nodes[b, best]["q"]
            roots.ruled_out[b, action] = is_worse or (is_lost(root, child) and not root["proof"])
        for seat in range(seats):
            roots.q_by_seat[b, action, seat] = tree.by_seat[b, at, Q, seat]
        most_visits = max(most_visits, child["visits"])
        at = child["next_sibling"]
    winner, _ = gumbel_root(tree, rule, b, most_visits)
    roots.winner[b] = tree.nodes[b, best]["action"] if root["proof"] else winner
    roots.value[b], roots.is_proven[b] = root["value"], root["proof"] > 0


@kernel(TREE, RULE, types.int64, array("float32", 2))
def advance(tree: Tree, rule: Rule, index: int, outputs: Array) -> None:
    seats = tree.by_seat.shape[3]
    for b in range(len(outputs)):
        if seats:
            advance_tree(tree, rule, b, index, outputs, seats)
        else:  # compiled apart, without the seats' loops
            advance_tree(tree, rule, b, index, outputs, 0)


@kernel(TREE, RULE, ROOTS)
def read_roots(tree: Tree, rule: Rule, roots: Roots) -> None:
    for b in range(len(roots.winner)):
        read_root(tree, rule, b, roots)
