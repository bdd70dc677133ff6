"""AlphaZero in copies of a Gymnasium env."""

import random
import threading
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle

import muzero
from muzero.agents import make_final_policy
from muzero.envs.team_batch import make_batch
from muzero.workers.learner import Learner
from tests import toys
from tests.helpers import setup_of, toy


class Guess(toys.Counting):
    """Calling a fair coin pays 1. Only a look at the future beats a half."""

    def __init__(self):
        super().__init__(length=10)

    def observe(self):
        return np.float32([0, self.time])

    def pay(self, action):
        return float(action == self.toss())

    def toss(self):
        return self.np_random.integers(2)


class OwnGenerator(Guess):
    def reset(self, *, seed=None, options=None):
        self.parts = {"dice": np.random.default_rng(seed)}
        return super().reset(seed=seed)

    def toss(self):
        return self.parts["dice"].integers(2)


class PythonsGenerator(Guess):
    def reset(self, *, seed=None, options=None):
        self.dice = random.Random(seed)
        return super().reset(seed=seed)

    def toss(self):
        return self.dice.randrange(2)


class GlobalGenerator(Guess):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)

    def toss(self):
        return np.random.randint(2)


class Rebuilt(Guess, EzPickle):
    def __init__(self):
        Guess.__init__(self)
        EzPickle.__init__(self)


class Locked(Guess):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Saving(Locked):
    def get_state(self):
        return self.time, self.np_random.bit_generator.state

    def set_state(self, state):
        self.time, self.np_random.bit_generator.state = state


class SavingDeep(Locked):
    def reset(self, *, seed=None, options=None):
        self.model = types.SimpleNamespace(dice=np.random.RandomState(seed))
        return super().reset(seed=seed)

    def toss(self):
        return self.model.dice.randint(2)

    def get_state(self):
        return self.time, self.model.dice.get_state()

    def set_state(self, state):
        self.time = state[0]
        self.model.dice.set_state(state[1])


class Sampling(Guess):
    def reset(self, *, seed=None, options=None):
        self.coin = gym.spaces.Discrete(2, seed=seed)
        return super().reset(seed=seed)

    def toss(self):
        return self.coin.sample()


class Forgetful(Saving):
    def set_state(self, state):
        return


class DrawnInAdvance(Guess):
    def reset(self, *, seed=None, options=None):
        self.tosses = np.random.default_rng(seed).integers(2, size=11)
        return super().reset(seed=seed)

    def toss(self):
        return self.tosses[self.time]


class DrawnBehindARandomStart(DrawnInAdvance):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tosses = self.np_random.integers(2, size=100)
        return np.float32([self.name, 0]), {}


class RarelyRandom(toys.Steady):
    def __init__(self):
        super().__init__(length=60)

    def pay(self, action):
        return float(self.time > 50 and self.np_random.random() < 1e-6)


def searcher(make, **search):
    config, spec, source = setup_of(make, algorithm="alphazero", search=search)
    rng = np.random.default_rng(0)
    return make_final_policy(config, spec, Learner(config, spec).weights(), rng), source, rng


@pytest.mark.parametrize(
    "kind", [Guess, OwnGenerator, PythonsGenerator, GlobalGenerator, Rebuilt, Saving, SavingDeep, Sampling]
)
def test_search_neither_sees_nor_changes_the_real_future(kind):
    make = lambda: gym.wrappers.TimeLimit(kind(), 10)  # noqa: E731
    policy, source, rng = searcher(make, simulations=3, outcomes=1)
    envs, only, rewards = make_batch(source, 1, rng, "a test"), np.zeros(1, np.int64), []
    for seed in range(20):
        envs.reset(only, [seed])
        moves = []
        for _ in range(10):
            action = policy.decide(envs.positions(only)).action
            moves.append((action.item(), envs.step(only, action)[0].reward.item()))
        (twin := make()).reset(seed=seed)
        assert [(action, twin.step(action)[1]) for action, _ in moves] == moves
        rewards += [reward for _, reward in moves]
    assert 0.38 < np.mean(rewards) < 0.62


def test_an_action_is_worth_the_mean_of_its_outcomes():
    policy, source, rng = searcher(toy("Gamble"), simulations=4, outcomes=1024)
    envs = make_batch(source, 1, rng, "a test")
    policy.decide(envs.positions(envs.begin().stream))
    assert policy.search.roots.q[0] == pytest.approx([1, 2], rel=0.25)


@pytest.mark.parametrize(("name", "least"), [("Alternating", 3), ("Dials", 0.6), ("Masked", 5)])
def test_search_needs_no_training_to_find_what_pays(tmp_path, name, least):
    settings = {"env.max_episode_steps": 5, "evaluation.episodes": 4, "search.simulations": 32}
    result = muzero.train(
        toy(name), algorithm="alphazero", run_dir=tmp_path, num_actors=0, max_env_steps=16, **settings
    )
    assert result.best_return >= least
    agent, env = muzero.load(tmp_path), getattr(toys, name)()
    observation, info = env.reset(seed=0)
    assert env.action_space.contains(agent.act(observation, info, env=env))
    with pytest.raises(muzero.InputError, match="env=env"):
        agent.act(observation, info)


def test_chance_is_found_at_launch():
    setups = [setup_of(each, algorithm="alphazero") for each in (Guess, RarelyRandom, "cartpole")]
    assert [setup.config.search.outcomes > 1 for setup in setups] == [True, True, False]


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        (Locked, "cannot pickle .* get_state"),
        (Forgetful, "does not go on"),
        (DrawnInAdvance, "drawn in advance"),
        (DrawnBehindARandomStart, "drawn in advance"),
    ],
)
def test_an_env_that_cannot_be_planned_in_is_refused(kind, words):
    with pytest.raises(muzero.InputError, match=words):
        setup_of(kind, algorithm="alphazero")
