"""A batch of search trees as flat arrays, and how a new node joins one.

Shapes: B trees, N nodes (the root is 0; simulation s adds node s + 1), A actions, S seats as in records.py.
"""

import math
from typing import NamedTuple

import numpy as np

from muzero.jit.compiling import array, helper, record
from muzero.jit.simd import exp_of_negative
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array

# An edge's statistics are kept in the node it leads to. Children are a linked list, so that a
# step down the tree reads only the visited ones.
NODE = np.dtype(
    [
        ("parent", np.int32),
        ("action", np.int32),  # the action that leads here
        ("first_child", np.int32),  # 0 if there is none
        ("next_sibling", np.int32),
        ("visits", np.int32),
        ("untried", np.int32),  # the likeliest action with no child yet; -1 if none is left
        ("is_chance", np.int16),  # its "actions" are outcomes, and their prior is how likely they are
        ("proof", np.int16),  # 0 while its value is a guess. Once exact, 1 + the moves to the end
        ("reward", np.float32),
        ("discount", np.float32),  # signed
        ("raw_value", np.float32),  # the model's estimate
        ("value", np.float32),  # the mean of what was backed up, for the player to move here
        ("q", np.float32),  # reward + discount * value, for the player who moved here
        ("prior", np.float32),
        ("logit", np.float32),  # the log of the prior, up to a constant
        ("untried_logit", np.float32),  # kept here, so that a step down the tree reads only nodes
        ("untried_prior", np.float32),
        ("untried_log_total", np.float32),  # as `log_total`, over the actions with no child yet
        ("log_total", np.float32),  # logit - log(prior), for this node's actions
        ("floor", np.float32),  # the least and the most that the player to move can still get
        ("ceiling", np.float32),
    ],
    align=True,
)
LOW, HIGH = range(2)
Q = 3  # among a node's numbers by seat, after REWARD, DISCOUNT and VALUE
IS_CHANCE, FLOOR, CEILING = range(3)  # a model's last columns. It may leave out the last two, or all


class Tree(NamedTuple):
    nodes: Array  # NODE [B, N]
    untried_logits: Array  # float32 [B, N, A] -inf once an action has a child, or if it is illegal
    bounds: Array  # float32 [B, 2] the lowest and highest q seen, or known
    leaf_parent: Array  # int64 [B] where the coming simulation leaves the tree
    leaf_action: Array  # int64 [B] -1 if it ends at a proven node, and adds none
    by_seat: Array  # float32 [B, N + 1, 4, S] the last row is for what is being backed up


def allocate(trees: int, simulations: int, actions: int, seats: int = 0) -> Tree:
    return Tree(
        np.zeros((trees, simulations + 1), NODE),
        np.zeros((trees, simulations + 1, actions), np.float32),
        np.zeros((trees, 2), np.float32),
        np.zeros(trees, np.int64),
        np.zeros(trees, np.int64),
        np.zeros((trees, simulations + 2, 4, seats), np.float32),
    )


TREE = record(
    Tree, array(NODE, 2), array("float32", 3), array("float32", 2), *[array("int64")] * 2, array("float32", 4)
)


@helper
def _find_untried(node: np.void, logits: Array) -> np.float32:
    """Note the likeliest untried action; return its share of the untried actions' total weight."""
    best, largest = -1, np.float32(-np.inf)
    for action in range(len(logits)):
        if logits[action] > largest:
            best, largest = action, logits[action]
    node["untried"], node["untried_logit"], node["untried_log_total"] = best, largest, largest
    if best < 0:
        return np.float32(0)
    total = np.float32(0)
    for action in range(len(logits)):
        total += exp_of_negative(logits[action] - largest)
    node["untried_log_total"] += math.log(total)
    return np.float32(1) / total


@helper
def expand(tree: Tree, b: int, index: int, outputs: Array, seats: int) -> None:
    """Make node `index` from the model's outputs and, unless it is the root, hang it on the leaf edge.

    A node with no action is an end, and its value is exact.
    """
    node, logits = tree.nodes[b, index], tree.untried_logits[b, index]
    for action in range(len(logits)):
        logits[action] = outputs[b, LOGITS + action]
    node["untried_prior"] = _find_untried(node, logits)
    node["log_total"] = node["untried_log_total"]
    column = LOGITS + len(logits)
    for field in range(Q):
        for seat in range(seats):
            tree.by_seat[b, index, field, seat] = outputs[b, column + field * seats + seat]
    column += Q * seats
    node["is_chance"] = outputs.shape[1] > column and outputs[b, column + IS_CHANCE] > 0
    has_limits = outputs.shape[1] > column + CEILING
    node["floor"] = outputs[b, column + FLOOR] if has_limits else -np.inf
    node["ceiling"] = outputs[b, column + CEILING] if has_limits else np.inf
    node["proof"] = node["untried"] < 0
    node["first_child"] = 0
    node["visits"] = 1
    node["reward"] = outputs[b, REWARD]
    node["discount"] = outputs[b, DISCOUNT]
    node["raw_value"] = node["value"] = outputs[b, VALUE]
    if index == 0:
        return
    parent, siblings = tree.nodes[b, tree.leaf_parent[b]], tree.untried_logits[b, tree.leaf_parent[b]]
    node["parent"] = tree.leaf_parent[b]
    node["action"] = tree.leaf_action[b]
    node["logit"] = siblings[node["action"]]
    node["prior"] = math.exp(node["logit"] - parent["log_total"])
    node["next_sibling"] = parent["first_child"]
    parent["first_child"] = index
    siblings[node["action"]] = -np.inf
    _find_untried(parent, siblings)
    parent["untried_prior"] = math.exp(parent["untried_logit"] - parent["log_total"])
