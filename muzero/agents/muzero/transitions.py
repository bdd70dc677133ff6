"""What a search's edges are, and where they lead, in a learned model."""

import itertools
import math
from typing import Any, Protocol

import numpy as np

from muzero.config import Config
from muzero.ops.actions import choice_counts, control_limits
from muzero.records import LOGITS, Array, EnvSpec, Positions, SearchResult
from muzero.search import Exploration, branching

_UNIFORM_DRAWS = 0.1  # the share of a uniform proposal among the root's choices, in training


class Transitions(Protocol):
    width: int  # the most edges that a node has

    def root(self, positions: Positions, explore: Exploration | None) -> tuple[Array, Array]:
        """The roots' outputs, and which of their edges exist."""

    def expand(self, parents: Array, edges: Array, node: int) -> Array: ...

    def in_actions(self, result: SearchResult) -> SearchResult:
        """From a result in terms of the roots' edges."""


class AllActions:
    def __init__(self, spec: EnvSpec, model: Any) -> None:
        self.width, self._model, self.expand = spec.num_actions, model, model.expand

    def root(self, positions: Positions, explore: Exploration | None) -> tuple[Array, Array]:
        return self._model.initial(positions), positions.legal

    def in_actions(self, result: SearchResult) -> SearchResult:
        return result


class Branching:
    """Sampled actions, chance codes, or both."""

    def __init__(self, config: Config, spec: EnvSpec, model: Any, simulations: int) -> None:
        self._spec, self._model, self._nodes = spec, model, simulations + 1
        counts, rng = choice_counts(spec), np.random.default_rng(0)
        self._count = config.search.candidates or spec.num_actions
        listed: Array = np.empty(0)
        if spec.controls:
            kind, counts = branching.GAUSSIAN, (2,) * len(spec.controls)
            noise = rng.standard_normal(branching.NOISE_SIZE, np.float32)
        else:
            kind = branching.DRAWN if math.prod(counts) > self._count else branching.LISTED
            noise = rng.random(branching.NOISE_SIZE, np.float32)
        if kind == branching.LISTED:
            listed = np.array([[list(itertools.product(*map(range, counts)))]], np.float32)
            self._count = listed.shape[2]
        codes = config.model.chance_codes if config.model.chance_codes > 1 else 0
        self.width, self._parts, self._listed = max(self._count, codes), len(counts), listed
        self._kind, self._codes, self._min_std = kind, codes, float(config.model.min_std)
        self._starts, self._noise = np.cumsum([0, *counts]), noise
        self._branches = self._allocate(0)

    def root(self, positions: Positions, explore: Exploration | None) -> tuple[Array, Array]:
        trees, predicted = len(positions.legal), self._model.initial(positions)
        if trees != len(self._branches.cursors):
            self._branches = self._allocate(trees)
        branches = self._branches
        branches.cursors[:] = explore.rng.integers(branching.NOISE_SIZE, size=trees) if explore else 0
        if not self._spec.action_shape:
            predicted[:, LOGITS : LOGITS + self._spec.num_actions][~positions.legal] = -np.inf
        branching.offer(branches, 0, branches.cursors, predicted, not explore, _UNIFORM_DRAWS * bool(explore))
        root = branches.outputs[:, :-1].copy()
        absent = np.isneginf(root[:, LOGITS:])
        root[:, LOGITS:][absent] = 0
        return root, ~absent

    def expand(self, parents: Array, edges: Array, node: int) -> Array:
        branches = self._branches
        branching.follow(branches, parents, edges)
        branching.offer(
            branches, node, parents, self._model.expand(parents, branches.actions, node), False, 0.0
        )
        return branches.outputs

    def in_actions(self, result: SearchResult) -> SearchResult:
        """A policy that is a product over the parts learns all it can from their marginals."""
        spec, trees, weights = (
            self._spec,
            np.arange(len(result.action)),
            result.policy[:, : self._count, None],
        )
        candidates = np.broadcast_to(self._branches.candidates[0], (len(trees), self._count, self._parts))
        if spec.controls:
            mean = (weights * candidates).sum(1)
            variance = (weights * (candidates - mean[:, None]) ** 2).sum(1)
            policy = np.concatenate([mean, variance + 1e-8], 1)  # a variance of zero would mean no target
        else:
            policy = np.zeros((len(trees), spec.policy_size), np.float32)
            columns = candidates.astype(np.int64) + self._branches.starts[:-1]
            np.add.at(policy, (trees[:, None, None], columns), weights)
        action = candidates[trees, result.action].astype(spec.action_dtype).reshape(-1, *spec.action_shape)
        return SearchResult(action, policy, result.value, result.visits[:, : self._count])

    def _allocate(self, trees: int) -> branching.Branches:
        drawn = (self._nodes, trees, self._count, self._parts)
        return branching.Branches(
            kind=self._kind,
            codes=self._codes,
            min_std=self._min_std,
            starts=self._starts,
            limits=control_limits(self._spec),
            noise=self._noise,
            sums=np.zeros(self._spec.policy_size),
            cursors=np.zeros(trees, np.int64),
            candidates=self._listed if len(self._listed) else np.zeros(drawn, np.float32),
            is_chance=np.zeros((self._nodes, trees), bool),
            actions=np.zeros((trees, self._parts + bool(self._codes)), np.float32),
            outputs=np.zeros((trees, LOGITS + self.width + 1), np.float32),
        )
