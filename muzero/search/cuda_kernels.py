"""The GPU's kernels: the same code for each tree, with a thread for each."""

from numba import cuda

from muzero.records import Array
from muzero.search.kernels import Roots, advance_tree, read_root
from muzero.search.rules import Rule
from muzero.search.tree import Tree

# Trees take different paths, and a block's threads wait for each other, so small blocks are quickest.
TREES_PER_BLOCK = 4


@cuda.jit(fastmath=True)
def advance(tree: Tree, rule: Rule, index: int, outputs: Array) -> None:
    advance_tree(tree, rule, cuda.grid(1), index, outputs, tree.by_seat.shape[3])


@cuda.jit(fastmath=True)
def read_roots(tree: Tree, rule: Rule, roots: Roots) -> None:
    read_root(tree, rule, cuda.grid(1), roots)
