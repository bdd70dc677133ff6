"""Which edge a simulation follows from a node: PUCT (Schrittwieser et al. 2020) or Gumbel
(Danihelka et al. 2022), and at chance nodes as in Antonoglou et al. (2022).

Each rule returns (action, child), where child is 0 if the action is untried. Untried actions all
have the same value, so only the likeliest of them competes.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from muzero.jit.compiling import array, helper, record
from muzero.jit.simd import exp_of_negative
from muzero.records import Array
from muzero.search.tree import HIGH, LOW, Tree

f32 = np.float32
Edge = tuple[np.int32, np.int32]
PUCT, GUMBEL = range(2)


class Rule(NamedTuple):
    """What the kernels need to follow a rule. policies.py fills it in."""

    kind: int
    forced_visits: int  # PUCT's first simulations, which go to the root's actions in turn
    min_range: np.float32  # of values, when they are normalised
    known_low: np.float32  # +inf if unknown
    known_high: np.float32  # -inf if unknown
    visit_offset: np.float32
    value_scale: np.float32
    exploration: Array  # float32 [N + 1] PUCT's weight of the prior, by the parent's visits
    noise: Array  # float32 [B, A] Gumbel noise at the root
    due_visits: Array  # int32 [B, simulations] the visits a root action must have to be due


PER_TREE = ("noise", "due_visits")  # the fields that have a row for each tree
RULE = record(
    Rule, *[types.int64] * 2, *[types.float32] * 5, array("float32"), array("float32", 2), array("int32", 2)
)


def exploration_weights(simulations: int, init: float, base: float) -> Array:
    visits = np.arange(simulations + 2)
    return (np.sqrt(visits) * (init + np.log((visits + base + 1) / base))).astype(f32)


def halving_schedule(candidates: int, simulations: int) -> list[int]:
    """Sequential halving as, for each simulation, the visits its root action has had before."""
    rounds = max(1, math.ceil(math.log2(candidates)))
    schedule: list[int] = []
    visits = 0
    while len(schedule) < simulations:
        for _ in range(max(1, simulations // (rounds * candidates))):
            schedule += [visits] * candidates
            visits += 1
        candidates = max(min(candidates, 2), candidates // 2)
    return schedule[:simulations]


@helper
def chance(tree: Tree, b: int, index: int) -> Edge:
    """The outcome whose visits lag its probability most."""
    nodes = tree.nodes[b]
    node = nodes[index]
    action, best, best_score = node["untried"], np.int32(0), f32(-1)
    if action >= 0:
        best_score = node["untried_prior"]
    at = node["first_child"]
    while at:
        score = nodes[at]["prior"] / f32(nodes[at]["visits"] + 1)
        if score > best_score:
            action, best, best_score = nodes[at]["action"], at, score
        at = nodes[at]["next_sibling"]
    return action, best


@helper
def least_visited(tree: Tree, b: int) -> Edge:
    """Of the root's actions, and the likeliest among equals."""
    nodes = tree.nodes[b]
    if nodes[0]["untried"] >= 0:
        return nodes[0]["untried"], np.int32(0)
    best = at = nodes[0]["first_child"]
    while at:  # from the least likely to the likeliest
        if nodes[at]["visits"] <= nodes[best]["visits"]:
            best = at
        at = nodes[at]["next_sibling"]
    return nodes[best]["action"], best


@helper
def puct(tree: Tree, rule: Rule, b: int, index: int) -> Edge:
    nodes = tree.nodes[b]
    node = nodes[index]
    if index == 0 and node["visits"] <= rule.forced_visits:
        # Or an unlikely action gets no Q, and the Qs of the rest differ mostly by their subtrees' depth.
        return least_visited(tree, b)
    low = tree.bounds[b, LOW]
    stretch = f32(1) / max(tree.bounds[b, HIGH] - low, rule.min_range)
    weight = rule.exploration[node["visits"]]
    action, best, best_score = node["untried"], np.int32(0), f32(-np.inf)
    if action >= 0:  # an untried action counts as the lowest value
        best_score = weight * node["untried_prior"]
    at = node["first_child"]
    while at:
        child = nodes[at]
        score = (child["q"] - low) * stretch + weight * child["prior"] / f32(child["visits"] + 1)
        if score > best_score:
            action, best, best_score = child["action"], at, score
        at = child["next_sibling"]
    return action, best


@helper
def completed_q(tree: Tree, rule: Rule, b: int, index: int) -> tuple[np.float32, np.float32]:
    """The mixed value, which completes Q for untried actions, and sigma's scale: logits for a unit of Q."""
    nodes = tree.nodes[b]
    node = nodes[index]
    low, high, most_visits = rule.known_low, rule.known_high, np.int32(0)
    mass, weighted, unvisited = f32(0), f32(0), tree.untried_logits.shape[2]
    at = node["first_child"]
    while at:
        child = nodes[at]
        prior = max(child["prior"], f32(1e-20))
        unvisited -= 1
        mass += prior
        weighted += prior * child["q"]
        low, high = min(low, child["q"]), max(high, child["q"])
        most_visits = max(most_visits, child["visits"])
        at = child["next_sibling"]
    mixed = node["raw_value"]
    if mass > 0:
        mixed += (weighted / mass - mixed) * f32(node["visits"] - 1) / f32(node["visits"])
    if unvisited:
        low, high = min(low, mixed), max(high, mixed)
    return mixed, (rule.visit_offset + f32(most_visits)) * rule.value_scale / max(high - low, rule.min_range)


@helper
def gumbel_root(tree: Tree, rule: Rule, b: int, due_visits: int) -> Edge:
    """The best action by noise, logit and value, among those visited `due_visits` times."""
    action, best, best_score = np.int32(0), np.int32(0), f32(-np.inf)
    if due_visits == 0:
        logits = tree.untried_logits[b, 0]
        for candidate in range(len(logits)):
            if logits[candidate] + rule.noise[b, candidate] > best_score:
                action, best_score = np.int32(candidate), logits[candidate] + rule.noise[b, candidate]
        return action, best
    mixed, q_scale = completed_q(tree, rule, b, 0)
    at = tree.nodes[b, 0]["first_child"]
    while at:
        child = tree.nodes[b, at]
        score = rule.noise[b, child["action"]] + child["logit"] + q_scale * (child["q"] - mixed)
        if child["visits"] == due_visits and score >= best_score:
            action, best, best_score = child["action"], at, score
        at = child["next_sibling"]
    return action, best


@helper
def gumbel_interior(tree: Tree, rule: Rule, b: int, index: int) -> Edge:
    """The action whose share of visits lags the improved policy most."""
    nodes = tree.nodes[b]
    node = nodes[index]
    action, best = node["untried"], np.int32(0)
    if node["first_child"] == 0:
        return action, best
    mixed, q_scale = completed_q(tree, rule, b, index)
    top, total = node["untried_log_total"], f32(1)
    at = node["first_child"]
    while at:  # a running softmax: `total` is the sum of exp(logit - top)
        logit = nodes[at]["logit"] + q_scale * (nodes[at]["q"] - mixed)
        smaller = exp_of_negative(-abs(logit - top))
        total = total * smaller + f32(1) if logit > top else total + smaller
        top = max(top, logit)
        at = nodes[at]["next_sibling"]
    best_score = f32(-np.inf)
    if action >= 0:
        best_score = exp_of_negative(min(node["untried_logit"] - top, f32(0))) / total
    at = node["first_child"]
    while at:
        child = nodes[at]
        prob = exp_of_negative(child["logit"] + q_scale * (child["q"] - mixed) - top) / total
        score = prob - f32(child["visits"]) / f32(node["visits"])
        if score > best_score:
            action, best, best_score = child["action"], at, score
        at = child["next_sibling"]
    return action, best


@helper
def select(tree: Tree, rule: Rule, b: int, index: int, simulation: int) -> Edge:
    """The edge that this simulation follows from node `index`."""
    if tree.nodes[b, index]["is_chance"]:
        return chance(tree, b, index)
    if rule.kind == PUCT:
        return puct(tree, rule, b, index)
    if index == 0:
        return gumbel_root(tree, rule, b, rule.due_visits[b, simulation])
    return gumbel_interior(tree, rule, b, index)
