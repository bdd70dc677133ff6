"""A shop that reorders one product each day, and a log of how it has been run.

python examples/inventory.py log.npz
"""

import sys

import gymnasium
import numpy as np

DAYS, MEAN_DEMAND, LARGEST_ORDER = 100, 5, 10
HOLDING_COST, LOST_SALE_COST = 1, 9


class Shop(gymnasium.Env):
    """It sees the shelf and the order on its way. Today's order is on sale the day after tomorrow."""

    observation_space = gymnasium.spaces.Box(0, np.inf, (2,))
    action_space = gymnasium.spaces.Discrete(LARGEST_ORDER + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.shelf, self.on_the_way = 0, 2 * MEAN_DEMAND, MEAN_DEMAND
        return self._observation(), {}

    def step(self, action):
        wanted = int(self.np_random.poisson(MEAN_DEMAND))
        sold = min(wanted, self.shelf)
        cost = HOLDING_COST * (self.shelf - sold) + LOST_SALE_COST * (wanted - sold)
        self.shelf += self.on_the_way - sold
        self.day, self.on_the_way = self.day + 1, int(action)
        return self._observation(), -float(cost), False, self.day == DAYS, {"unmet": wanted - sold}

    def _observation(self):
        return np.array([self.shelf, self.on_the_way], np.float32)


def order_up_to(observation, level=19):
    """The usual rule: order what brings the shelf and the pipeline up to a level."""
    return int(np.clip(level - observation.sum(), 0, LARGEST_ORDER))


def write_log(path, env, rule, steps):
    """Half of its decisions follow `rule`, and the rest are random."""
    rng, rows, observation = np.random.default_rng(0), [], env.reset(seed=0)[0]
    env.action_space.seed(0)
    for _ in range(steps):
        action = env.action_space.sample() if rng.random() < 0.5 else rule(observation)
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, reward, following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    names = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"
    np.savez(path, **dict(zip(names, map(np.array, zip(*rows)))))


if __name__ == "__main__":
    write_log(sys.argv[1], Shop(), order_up_to, 50_000)
