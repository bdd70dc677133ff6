"""Looking inside a planning agent: its parts acting alone, its tree, and what its model expects."""

from typing import NamedTuple

import numpy as np

from muzero.agents.inference import Inference
from muzero.agents.muzero.acting import SearchPolicy
from muzero.config import Config
from muzero.ops.sampling import softmax
from muzero.ops.seats import by_seat
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array, EnvSpec, Positions, SearchResult, Weights
from muzero.search import Exploration


class Alone:
    """Acts by the policy network alone, or by the reward and value one step ahead of each action."""

    def __init__(self, policy: SearchPolicy, by_value: bool) -> None:
        self._policy, self._transitions, self._by_value = policy, policy.transitions, by_value

    def load(self, weights: Weights) -> None:
        self._policy.load(weights)

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        with self._policy.rooted(positions, None) as (root, legal):
            return self._decided(root, legal)

    def _decided(self, root: Array, legal: Array) -> SearchResult:
        values, scores = (
            root[:, VALUE].copy(),
            np.where(legal, root[:, LOGITS : LOGITS + legal.shape[1]], -np.inf),
        )
        probs = softmax(scores)
        if self._by_value:
            for edge in np.flatnonzero(legal.any(0)):
                edges = np.where(legal[:, edge], edge, legal.argmax(1))
                after = self._transitions.expand(np.zeros_like(edges), edges, 1)
                scores[np.arange(len(edges)), edges] = self._q(after, legal.shape[1])
            values, probs = scores.max(1), np.eye(legal.shape[1], dtype=np.float32)[scores.argmax(1)]
        result = SearchResult(scores.argmax(1), probs, values, np.zeros(legal.shape, np.int32))
        return self._transitions.in_actions(result)._replace(memory=self._policy.model.memory)

    def _q(self, after: Array, width: int) -> Array:
        if not (seats := self._policy.seats):
            return after[:, REWARD] + after[:, DISCOUNT] * after[:, VALUE]
        numbers = by_seat(after, width, seats)
        return after[:, REWARD] + (numbers[:, DISCOUNT] * numbers[:, VALUE, -np.arange(seats)]).sum(1)


class Branch(NamedTuple):
    """A node of a finished search. Its value is for the player who moved there."""

    edge: int  # an action, or the number of a sampled one or of a chance outcome
    prior: float
    visits: int
    value: float
    is_chance: bool
    children: list[Branch]
    is_proven: bool

    @property
    def best(self) -> Branch:
        """A proof may have ended the search here before the visits followed it."""
        proven = [child for child in self.children if child.is_proven and self.is_proven]
        return max(proven, key=lambda child: child.value) if proven else self.children[0]


def last_tree(policy: SearchPolicy) -> Branch:
    """Of the first position last decided on. Children come most visited first."""
    nodes = policy.search.tree.nodes[0]
    values = [nodes["value"].item(0), *nodes["q"][1:].tolist()]
    rows = zip(nodes[["action", "prior", "visits", "is_chance", "proof"]].tolist(), values)
    branches = [
        Branch(edge, prior, visits, value, bool(chance), [], bool(proof))
        for (edge, prior, visits, chance, proof), value in rows
    ]
    for index in 1 + np.argsort(-nodes["visits"][1:], kind="stable")[: np.count_nonzero(nodes["visits"][1:])]:
        branches[nodes["parent"][index]].children.append(branches[index])
    return branches[0]


def root_priors(policy: SearchPolicy, positions: Positions) -> Array:
    """[B, A] over the legal actions, also those that search never tried."""
    logits = policy.network.initial(positions)[:, LOGITS : LOGITS + positions.legal.shape[1]]
    return softmax(np.where(positions.legal, logits, -np.inf))


def foresee(config: Config, spec: EnvSpec, weights: Weights, positions: Positions, actions: Array) -> Array:
    """The model's outputs [K+1, B, columns] along actions [K, B]. Chance takes its likeliest code."""
    has_codes = config.model.chance_codes > 1
    model = Inference(config, spec, weights._replace(plan=None), len(actions) * (1 + has_codes), "imagine")
    outputs, count, node = [model.initial(positions).copy()], len(positions.legal), 0

    def step(*columns: Array) -> Array:
        nonlocal node
        node += 1
        return model.expand(np.full(count, node - 1), np.column_stack(columns).astype(actions.dtype), node)

    for action in actions:
        if has_codes:
            code = step(action, np.full(count, -1))[:, LOGITS + spec.policy_size :].argmax(1)
            outputs.append(step(np.full_like(action, 0 if spec.controls else -1), code).copy())
        else:
            outputs.append(step(action).copy())
    return np.stack(outputs)
