"""Sampling in proportion to priority. Node i has children 2i and 2i + 1; the second half is the leaves."""

import numpy as np

from muzero.jit.compiling import array, helper, kernel
from muzero.records import Array


def allocate(capacity: int) -> Array:
    return np.zeros(2 << max(capacity - 1, 1).bit_length())


def leaves(tree: Array) -> Array:
    return tree[len(tree) // 2 :]


def total(tree: Array) -> float:
    return float(tree[1])


@helper
def assign(tree: Array, slot: int, priority: float) -> None:
    node = len(tree) // 2 + slot
    tree[node] = priority
    while node > 1:  # sums are made afresh, so rounding never builds up
        node //= 2
        tree[node] = tree[2 * node] + tree[2 * node + 1]


@kernel(array("float64"), array("int64"), array("float64"))
def assign_many(tree: Array, slots: Array, priorities: Array) -> None:
    for i in range(len(slots)):
        assign(tree, slots[i], priorities[i])


@kernel(array("float64"), array("float64"), array("int64"))
def find(tree: Array, shares: Array, slots: Array) -> None:
    """The slot at each share, in [0, 1), of the total priority. Never one of priority zero."""
    for i in range(len(shares)):
        node, rest = 1, shares[i] * tree[1]
        while node < len(tree) // 2:
            node *= 2
            if rest >= tree[node] and tree[node + 1] > 0:
                rest -= tree[node]
                node += 1
        slots[i] = node - len(tree) // 2
