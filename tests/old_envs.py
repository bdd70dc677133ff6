"""The envs of the runs in tests/runs/format-2. Today's defaults would read each in another way."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import muzero


class Well(gym.Env):
    """Was read as an image."""

    observation_space, action_space = spaces.Box(0, 1, (20, 2, 1), np.float32), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.time = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), float(action), self.time == 5, False, {}


class States(Well):
    """Was one-hot."""

    observation_space = spaces.Discrete(1030)


class Doubles(Well):
    """Was float32, and read by channels last."""

    observation_space = spaces.Box(-5, 5, (5, 2, 2), np.float64)


class Planes(muzero.Game):
    """Was read by channels last. The third move wins if it differs from the second."""

    num_actions = 2

    def __init__(self):
        self.moves = []

    def observation(self):
        planes = np.zeros((2, 5, 5))
        planes[self.moves, range(len(self.moves))] = 1
        return planes

    def current_player(self):
        return len(self.moves) % 2

    def legal_actions(self):
        return [0, 1]

    def apply_action(self, action):
        self.moves.append(action)

    def is_terminal(self):
        return len(self.moves) == 3

    def returns(self):
        won = self.is_terminal() * (1 if len(set(self.moves[1:])) == 2 else -1)
        return [won, -won]


def play(agent):
    """The value, and then the policy, at each of an episode's first moves."""
    from muzero.workers.watching import watch

    moments = zip(range(3), watch(agent.policy, agent.source, np.random.default_rng(0)))
    return [[float(moment.result.value[0]), *moment.result.policy[0].tolist()] for _, moment in moments]
