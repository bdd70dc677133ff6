"""PUCT as the MuZero paper states it: one tree of objects, in double precision."""

import math

import numpy as np


class TableModel:
    """A model that looks everything up. Arrays are indexed by [state] or [state, action]."""

    def __init__(self, following, reward, discount, value, logits):
        self.following = np.asarray(following)
        self.reward, self.discount, self.value, self.logits = map(
            np.float32, (reward, discount, value, logits)
        )

    @classmethod
    def random(cls, rng, actions, two_players=False, states=500):
        shape = (states, actions)
        discount = (
            rng.choice([-0.9, 0.9, 0], shape, p=[0.6, 0.3, 0.1]) if two_players else np.full(shape, 0.9)
        )
        rewards, values = rng.uniform(-0.3, 0.3, shape), rng.uniform(-1, 1, states)
        return cls(rng.integers(states, size=shape), rewards, discount, values, rng.normal(size=shape))

    def search(self, search, roots, legal=None, explore=None):
        states = [np.asarray(roots)]
        trees = np.arange(len(states[0]))

        def outputs(reward, discount):
            columns = [reward, discount, self.value[states[-1]], self.logits[states[-1]]]
            return np.column_stack(columns).astype(np.float32)

        def expand(parents, actions, node):
            origin = np.array(states)[parents, trees]
            states.append(self.following[origin, actions])
            return outputs(self.reward[origin, actions], self.discount[origin, actions])

        legal = np.ones((len(trees), self.logits.shape[1]), bool) if legal is None else np.array(legal, bool)
        return search.run(outputs(0 * trees, 0 * trees), legal, expand, explore)


class Node:
    def __init__(self, model, state, actions, reward=0.0, discount=0.0):
        weights = {action: math.exp(model.logits[state, action]) for action in actions}
        self.priors = {action: weight / sum(weights.values()) for action, weight in weights.items()}
        self.state, self.reward, self.discount = state, float(reward), float(discount)
        self.backed_up = []
        self.children = {}

    def q(self):
        return self.reward + self.discount * np.mean(self.backed_up)


def puct(model, state, legal, simulations, bounds=(), forced=0):
    """The root's visits, its value, and the Q of its visited actions.

    `forced` is not the paper's: that many simulations take the root's least visited action.
    """
    root = Node(model, state, np.flatnonzero(legal))
    root.backed_up.append(float(model.value[state]))
    seen = list(bounds)

    def score(node, action):
        child, visits = node.children.get(action), len(node.backed_up)
        weight = math.sqrt(visits) * (1.25 + math.log((visits + 19653) / 19652))
        if node is root and visits <= forced:
            return node.priors[action] - (len(child.backed_up) if child else 0)
        if child is None:
            return weight * node.priors[action]
        value = (child.q() - min(seen)) / max(max(seen) - min(seen), 1e-20)
        return value + weight * node.priors[action] / (1 + len(child.backed_up))

    for _ in range(simulations):
        path = [root]
        while (action := max(path[-1].priors, key=lambda a: score(path[-1], a))) in path[-1].children:
            path.append(path[-1].children[action])
        edge = path[-1].state, action
        leaf = Node(model, model.following[edge], range(len(legal)), model.reward[edge], model.discount[edge])
        path[-1].children[action] = leaf
        gain = float(model.value[leaf.state])
        for node in reversed([*path, leaf]):
            node.backed_up.append(gain)
            gain = node.reward + node.discount * gain
            if node is not root:
                seen = [min(*seen, node.q(), node.q()), max(*seen, node.q(), node.q())]
    visits = [len(root.children[a].backed_up) if a in root.children else 0 for a in range(len(legal))]
    return visits, np.mean(root.backed_up), {action: child.q() for action, child in root.children.items()}


def regularized_policy(model, state, legal, visits, q, bounds=()):
    """Grill et al. (2020) by bisection, over Q completed as in Danihelka et al. (2022); and its value."""
    prior, count = Node(model, state, np.flatnonzero(legal)).priors, sum(visits)
    mean = sum(prior[action] * q[action] for action in q) / sum(prior[action] for action in q)
    q = np.array(
        [q.get(action, (model.value[state] + count * mean) / (1 + count)) for action in prior], float
    )
    scaled = q / max(np.ptp([*q, *bounds]), 1e-20)
    scaled -= scaled.max()
    weight = math.sqrt(count) * (1.25 + math.log((count + 19653) / 19652)) / (count + len(prior))
    weighted, low, high = weight * np.array(list(prior.values())), 0, weight
    for _ in range(100):
        alpha = (low + high) / 2
        low, high = (alpha, high) if (weighted / (alpha - scaled)).sum() > 1 else (low, alpha)
    policy = np.zeros(len(legal))
    policy[list(prior)] = weighted / (alpha - scaled)
    return policy, policy[list(prior)] @ q
