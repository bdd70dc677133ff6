"""Small envs whose right answers are known."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Counting(gym.Env):
    """Observes (a number drawn for the episode, the step) and pays the step: any mix-up shows."""

    observation_space = spaces.Box(0, 1e6, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=7):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.name, self.time = self.np_random.integers(1e6), 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), self.pay(action), self.time == self.length, False, {}

    def observe(self):
        return np.array([self.name, self.time], np.float32)

    def pay(self, action):
        return self.time


class Alternating(Counting):
    """Pays `reward` for the action that matches the step's parity."""

    def __init__(self, length=3, reward=1.0, gain=1.0, offset=0.0):
        super().__init__(length)
        self.reward, self.gain, self.offset = reward, gain, offset

    def observe(self):
        return np.array([self.time, self.time % 2], np.float32) * self.gain + self.offset

    def pay(self, action):
        return self.reward * (action != self.time % 2)


class Steady(Alternating):
    def pay(self, action):
        return 1.0


class Gamble(Alternating):
    """One step. Action 0 pays 1; action 1 pays 20 one time in ten, which is worth 2."""

    def __init__(self):
        super().__init__(length=1)

    def pay(self, action):
        return 20.0 * (self.np_random.random() < 0.1) if action else 1.0


class Cue(Counting):
    """Shows a cue once, and pays for repeating it two steps later."""

    def __init__(self):
        super().__init__(length=3)

    def observe(self):
        return np.array([(self.name % 2) * (self.time == 0), self.time], np.float32)

    def pay(self, action):
        return float(self.time == 3 and action == self.name % 2)


class Faulty(Counting):
    def __init__(self, fault="nan", at=60):
        super().__init__(length=1000)
        self.fault, self.at = fault, at

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        if self.time == self.at:
            if self.fault == "exit":
                os._exit(1)
            if self.fault == "raise":
                raise KeyError("no such door")
            observation = {"nan": observation * np.nan, "shape": observation[:1]}.get(self.fault, observation)
            reward = np.inf if self.fault == "reward" else reward
            info = {"action_mask": [0, 0]} if self.fault == "mask" else info
        return observation, reward, terminated, truncated, info


class Masked(gym.Env):
    """Dict observations, actions that start at 5, a mask, and no time limit."""

    observation_space = spaces.Dict(
        place=spaces.Discrete(3, start=-1),
        extras=spaces.Tuple([spaces.Box(0, 1, (2,)), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        assert self.action_space.contains(action) and action != 5 + self.barred, "an illegal action"
        observation, info = self.observe()
        return observation, 1.0, False, False, info

    def observe(self):
        self.barred = self.np_random.integers(3)
        observation = {
            "place": self.barred - 1,
            "extras": (np.full(2, 0.5, np.float32), np.array([0, 1], np.int8)),
        }
        return observation, {"action_mask": np.arange(3) != self.barred}


class Lamp(Counting):
    """A channels-first picture that is lit on the left or the right. Pointing at the light pays."""

    observation_space = spaces.Box(0, 255, (3, 24, 32), np.uint8)

    def __init__(self, length=1):
        super().__init__(length)

    def observe(self):
        picture = np.zeros((3, 24, 32), np.uint8)
        picture[0, :, 16 * (self.name % 2) :][:, :16] = 255
        return picture

    def pay(self, action):
        return float(action == self.name % 2)


def torso(shape):
    from torch import nn

    frozen = nn.Linear(int(np.prod(shape)), 32).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), frozen, nn.Tanh(), nn.Linear(32, 32), nn.Tanh())


class Named(Counting):
    """As Counting, with names so long that no two episodes share one."""

    observation_space = spaces.Box(0, 1e7, (3,))

    def observe(self):
        if not self.time:
            self.surname = self.np_random.integers(1e7)
        return np.array([self.name, self.surname, self.time], np.float32)


class Watching(Counting):
    """Writes down which GPUs its process may use. An actor then waits, and never tries them."""

    def __init__(self, folder):
        super().__init__()
        note = Path(folder, f"note-{os.getpid()}")
        note.write_text(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
        note.replace(note.with_name(f"gpus-{os.getpid()}"))
        time.sleep(600 * ("RAY_RAYLET_PID" in os.environ))


class Coin(Counting):
    """A coin, heads three times in four, is shown after the first move. Calling it pays 1 or, for tails, 3.

    The first move may instead take a sure 1.2. Going on is worth 1.5, and any fixed call only 0.75.
    """

    def __init__(self):
        super().__init__(length=2)

    def step(self, action):
        self.time += 1
        if self.time == 1:
            self.tails = self.np_random.random() < 0.25
            return self.observe(), 1.2 * (action == 0), action == 0, False, {}
        return self.observe(), (1 + 2 * self.tails) * float(action == self.tails), True, False, {}

    def observe(self):
        return np.array([self.time, self.time == 1 and self.tails], np.float32)


class Aim(Counting):
    """Pays for hitting a target that the observation gives away. One control is half open."""

    action_space = spaces.Box(np.float32([2, 0]), np.float32([6, np.inf]))

    def __init__(self):
        super().__init__(length=1)

    def observe(self):
        return np.array([self.name % 2, 0], np.float32)

    def pay(self, action):
        assert self.action_space.contains(action)
        return -np.abs(action - [[3, 1.5], [6, 0.5]][self.name % 2]).sum()


class Dials(Aim):
    action_space = spaces.MultiDiscrete([5, 4, 3], start=[1, 0, -1])

    def pay(self, action):
        assert self.action_space.contains(action)
        return (action == [[5, 0, 1], [2, 3, -1]][self.name % 2]).mean()


class Haystack(Aim):
    action_space = spaces.Discrete(1000)

    def pay(self, action):
        return float(action % 4 == self.name % 2)


class Relay:
    """A parallel env. `quick` leaves after 2 steps, `slow` after 5, and `late` plays steps 4 and 5.

    Each sees its number and the step, and is paid its number for the action that matches the step's parity.
    """

    possible_agents = ("quick", "slow", "late")

    def observation_space(self, agent):
        return spaces.Box(0, 9, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, ["quick", "slow"]
        return self.observe(self.agents), {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        hits = {agent: action == self.time % 2 for agent, action in actions.items()}
        self.time += 1
        self.agents = {1: self.agents, 2: ["slow"], 3: ["slow", "late"], 4: self.agents, 5: []}[self.time]
        rewards = {agent: hit * (1 + self.possible_agents.index(agent)) for agent, hit in hits.items()}
        terminated = {agent: agent not in self.agents for agent in actions}
        infos = {agent: {"hit": hit, "colour": "red"} for agent, hit in hits.items()}
        return (
            self.observe({*actions, *self.agents}),
            rewards,
            terminated,
            dict.fromkeys(actions, False),
            infos,
        )

    def observe(self, agents):
        return {agent: np.float32([1 + self.possible_agents.index(agent), self.time]) for agent in agents}

    def close(self):
        pass


class Hallway(Counting):
    """Six steps forward reach the door. Only the two ends look different, and nothing is left to chance."""

    def __init__(self):
        super().__init__(length=None)

    def step(self, action):
        self.time = max(0, self.time + (1 if action else -1))
        return self.observe(), float(self.time == 6), self.time == 6, False, {}

    def observe(self):
        return np.float32([self.time == 0, self.time == 5])
