"""From a leaf back to the root: means of values and, where the model has ends, proofs.

Each player maximises their own value (max^n, Luckhardt and Irani 1986). A move gives seat i its reward, and
the value of seat i - s at the next node, where the turn moves s seats on. For two who are zero-sum that is
one number and a signed discount. Proofs are those of MCTS-Solver (Winands et al. 2008).
"""

import numpy as np

from muzero.jit.compiling import helper
from muzero.records import DISCOUNT, REWARD, VALUE
from muzero.search.tree import HIGH, LOW, Q, Tree

f32 = np.float32
_BACKED_UP = -1  # the row of `by_seat`. Its VALUE is at a node, and its Q on the edge above
_ROUNDING = f32(1e-5)
_SHUNNED = f32(30)  # logits


@helper
def is_lost(parent: np.void, child: np.void) -> bool:
    """Whether this move is proven to give the least that is possible."""
    return child["proof"] > 0 and child["q"] <= parent["floor"] + _ROUNDING * abs(child["q"])


@helper
def best_proven(tree: Tree, b: int, index: int) -> int:
    """Among the node's proven children; 0 if it has none. A win is best soonest, and a loss latest."""
    nodes, best = tree.nodes[b], 0
    at = nodes[index]["first_child"]
    while at:
        child, rival = nodes[at], nodes[best]
        is_sooner = child["proof"] < rival["proof"]
        breaks_tie = child["q"] == rival["q"] and is_sooner == (child["q"] > 0)
        if child["proof"] and (not best or child["q"] > rival["q"] or breaks_tie):
            best = int(at)
        at = child["next_sibling"]
    return best


@helper
def _share(node: np.void, child: np.void, best: np.void) -> np.float32:
    """Of a proven node's value, up to a factor. Every player is taken to break ties as `best_proven` does."""
    if node["is_chance"]:
        return child["prior"]
    return f32(child["proof"] == best["proof"] and child["q"] >= best["q"] - _ROUNDING * abs(best["q"]))


@helper
def _prove(tree: Tree, b: int, index: int) -> None:
    """If the node's proven children settle its value, put that in its `raw_value`, and in its Q by seat."""
    nodes, by_seat = tree.nodes[b], tree.by_seat[b]
    node, best = nodes[index], nodes[best_proven(tree, b, index)]
    is_open, total, weighted = node["untried"] >= 0, f32(0), f32(0)
    for seat in range(by_seat.shape[2]):
        by_seat[index, Q, seat] = 0
    at = node["first_child"]
    while at:
        share = _share(node, nodes[at], best)
        is_open = is_open or not nodes[at]["proof"]
        total, weighted = total + share, weighted + share * nodes[at]["q"]
        for seat in range(by_seat.shape[2]):
            by_seat[index, Q, seat] += share * by_seat[at, Q, seat]
        at = nodes[at]["next_sibling"]
    is_won = not node["is_chance"] and best["q"] >= node["ceiling"] - _ROUNDING * abs(best["q"])
    if is_won or not is_open:
        node["proof"] = min(best["proof"] + 1, 30_000)
        node["raw_value"] = weighted / total if node["is_chance"] else best["q"]
        for seat in range(by_seat.shape[2]):
            by_seat[index, Q, seat] /= total


@helper
def _cross_edge(tree: Tree, b: int, index: int, row: int) -> None:
    """From the VALUE in this row of `by_seat` to its Q, over the edge that leads to node `index`."""
    by_seat, seats = tree.by_seat[b], tree.by_seat.shape[3]
    for seat in range(seats):
        q = by_seat[index, REWARD, seat]
        for shift in range(seats):
            q += by_seat[index, DISCOUNT, shift] * by_seat[row, VALUE, (seat - shift + seats) % seats]
        by_seat[row, Q, seat] = q


@helper
def _joined(
    mean: np.float32, visits: np.float32, backed_up: np.float32, is_exact: bool
) -> tuple[np.float32, np.float32]:
    """A node's new mean, and what its total has gained. An exact value replaces all earlier guesses."""
    if is_exact:
        return backed_up, backed_up * visits - mean * (visits - f32(1))
    return mean + (backed_up - mean) / visits, backed_up


@helper
def back_up(tree: Tree, b: int, index: int, seats: int) -> None:
    """Carry the value of the leaf `index` to the root."""
    nodes, bounds, by_seat = tree.nodes[b], tree.bounds[b], tree.by_seat[b]
    backed_up = nodes[index]["value"]
    for seat in range(seats):
        by_seat[_BACKED_UP, VALUE, seat] = by_seat[index, VALUE, seat]
    while index:
        node = nodes[index]
        if seats:
            _cross_edge(tree, b, index, index)
            _cross_edge(tree, b, index, _BACKED_UP)
            node["q"], backed_up = by_seat[index, Q, 0], by_seat[_BACKED_UP, Q, 0]
        else:
            node["q"] = node["reward"] + node["discount"] * node["value"]
            backed_up = node["reward"] + node["discount"] * backed_up
        bounds[LOW] = min(bounds[LOW], node["q"])
        bounds[HIGH] = max(bounds[HIGH], node["q"])
        index = node["parent"]
        parent = nodes[index]
        if node["proof"]:
            _prove(tree, b, index)
            if is_lost(parent, node) and node["prior"] and not parent["is_chance"]:
                node["prior"], node["logit"] = 0, node["logit"] - _SHUNNED  # so no rule spends visits on it
        parent["visits"] += 1
        visits, is_exact = f32(parent["visits"]), parent["proof"] > 0
        parent["value"], backed_up = _joined(
            parent["value"], visits, parent["raw_value"] if is_exact else backed_up, is_exact
        )
        for seat in range(seats):
            by_seat[index, VALUE, seat], by_seat[_BACKED_UP, VALUE, seat] = _joined(
                by_seat[index, VALUE, seat],
                visits,
                by_seat[index if is_exact else _BACKED_UP, Q, seat],
                is_exact,
            )
