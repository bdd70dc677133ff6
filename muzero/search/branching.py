"""A node's edges where they are not simply the actions: sampled actions (Hubert et al. 2021), and a
learned model's chance codes (Antonoglou et al. 2022), whose nodes alternate with those that decide.

Shapes: B trees, N nodes, K candidates, D parts of an action, W edges of a node.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import types

from muzero.jit.compiling import array, helper, kernel, record
from muzero.jit.simd import exp_of_negative
from muzero.ops.actions import gaussian_std
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array

LISTED, DRAWN, GAUSSIAN = range(3)
NOISE_SIZE = 1 << 16
_gaussian_std = helper(gaussian_std)


class Branches(NamedTuple):
    kind: int
    codes: int  # 0 without chance
    min_std: float
    starts: Array  # int64 [D + 1] where each part's logits begin, and where all of the policy's end
    limits: Array  # float32 [2, D] of controls
    noise: Array  # float32 [NOISE_SIZE] normal for controls, uniform for choices
    sums: Array  # float64 [P] scratch: each part's running probabilities
    cursors: Array  # int64 [B] each tree's place in the noise
    candidates: Array  # float32 [N, B, K, D], or [1, 1, K, D] if all actions are listed
    is_chance: Array  # bool [N, B]
    actions: Array  # float32 [B, D], and then the code if there are any: the model's next input
    outputs: Array  # float32 [B, LOGITS + W + 1] for the tree


_BRANCHES = record(
    Branches,
    *[types.int64] * 2,
    types.float64,
    *(array("int64"), array("float32", 2), array("float32"), array("float64"), array("int64")),
    *(array("float32", 4), array("bool", 2), array("float32", 2), array("float32", 2)),
)


@helper
def _next_noise(branches: Branches, b: int) -> float:
    branches.cursors[b] = (branches.cursors[b] + 1) & (NOISE_SIZE - 1)
    return branches.noise[branches.cursors[b]]


@helper
def _list(branches: Branches, policy: Array, logits: Array) -> None:
    actions = branches.candidates[0, 0]
    for k in range(len(actions)):
        logits[k] = 0
        for part in range(actions.shape[1]):
            logits[k] += policy[branches.starts[part] + int(actions[k, part])]


@helper
def _draw_controls(
    branches: Branches, b: int, policy: Array, actions: Array, logits: Array, mode: bool
) -> None:
    """They come from the policy itself, so the corrected prior is uniform."""
    count, parts = actions.shape
    for part in range(parts):
        std = _gaussian_std(math.exp(min(policy[parts + part], 5)), branches.min_std)
        for k in range(count):
            control = policy[part] + (0 if mode and not k else std * _next_noise(branches, b))
            actions[k, part] = min(max(control, branches.limits[0, part]), branches.limits[1, part])
    for k in range(count):
        logits[k] = 0


@helper
def _draw_choices(
    branches: Branches, b: int, policy: Array, actions: Array, logits: Array, mode: bool, uniform: float
) -> None:
    """Each distinct action weighs its probability over its chance of being drawn at all."""
    (count, parts), starts, sums = actions.shape, branches.starts, branches.sums
    for k in range(count):
        logits[k] = 0
    for part in range(parts):
        first, end = starts[part], starts[part + 1]
        best, allowed, total = first, 0, 0.0
        for at in range(first, end):
            best = at if policy[at] > policy[best] else best
            allowed += policy[at] > -np.inf
        for at in range(first, end):
            sums[at] = exp_of_negative(policy[at] - policy[best])
            total += sums[at]
        running = 0.0
        for at in range(first, end):
            running += (1 - uniform) * sums[at] / total + uniform * (policy[at] > -np.inf) / allowed
            sums[at] = running
        for k in range(count):
            low, high, draw = first, end - 1, _next_noise(branches, b) * running
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if sums[middle] > draw else (middle + 1, high)
            at = best if mode and not k else low
            actions[k, part] = at - first
            logits[k] += policy[at]
    for k in range(count):
        proposed = 1.0
        for part in range(parts):
            at = starts[part] + int(actions[k, part])
            proposed *= sums[at] - (sums[at - 1] if at > starts[part] else 0)
        logits[k] -= math.log(-math.expm1(count * math.log1p(-min(max(proposed, 1e-300), 1 - 1e-15))))
        for earlier in range(k):
            part = 0
            while part < parts and actions[earlier, part] == actions[k, part]:
                part += 1
            if part == parts:
                logits[k] = -np.inf
                break


@kernel(_BRANCHES, types.int64, array("int64"), array("float32", 2), types.boolean, types.float64)
def offer(
    branches: Branches, node: int, parents: Array, predicted: Array, mode: bool, uniform: float
) -> None:
    """Fill `outputs` from the model's. With `mode`, the likeliest action is among those drawn."""
    for b in range(len(predicted)):
        out, policy = branches.outputs[b], predicted[b, LOGITS:]
        for column in range(len(out)):
            out[column] = predicted[b, column] if column < LOGITS else -np.inf
        is_chance = node > 0 and branches.codes > 0 and not branches.is_chance[parents[b], b]
        out[len(out) - 1] = branches.is_chance[node, b] = is_chance
        if is_chance:  # the reward, and the turn, come with the outcome; until then their mean is value
            out[VALUE] += out[REWARD]
            out[REWARD], out[DISCOUNT] = 0, 1
            end = branches.starts[len(branches.starts) - 1] + branches.codes
            # A few sampled outcomes are a noisy mean. So an action value, if there is one, takes its share.
            if len(policy) > end:
                trust, action_value = policy[end], policy[end + 1]
                out[REWARD], out[DISCOUNT] = (1 - trust) * action_value, trust
            for code in range(branches.codes):
                out[LOGITS + code] = policy[branches.starts[len(branches.starts) - 1] + code]
        elif branches.kind == LISTED:
            _list(branches, policy, out[LOGITS:])
        elif branches.kind == GAUSSIAN:
            _draw_controls(branches, b, policy, branches.candidates[node, b], out[LOGITS:], mode)
        else:
            _draw_choices(branches, b, policy, branches.candidates[node, b], out[LOGITS:], mode, uniform)


@kernel(_BRANCHES, array("int64"), array("int64"))
def follow(branches: Branches, parents: Array, edges: Array) -> None:
    """Fill `actions` from the edges that the trees chose. -1 means no choice, and no code."""
    parts = branches.candidates.shape[3]
    for b in range(len(parents)):
        is_chance = branches.is_chance[parents[b], b]
        node, tree = (0, 0) if branches.kind == LISTED else (parents[b], b)
        for part in range(parts):
            if is_chance:
                branches.actions[b, part] = 0 if branches.kind == GAUSSIAN else -1
            else:
                branches.actions[b, part] = branches.candidates[node, tree, edges[b], part]
        if branches.codes:
            branches.actions[b, parts] = edges[b] if is_chance else -1
