"""Toy tasks with known values, learned on the default settings but for those named."""

import numpy as np
import pytest

import muzero
from muzero.envs.batch import gather
from muzero.records import Positions
from tests import toys
from tests.helpers import ROOT, toy

STONES = f"{ROOT}/examples/stones.py:Stones"


def trained(tmp_path, name, steps, kwargs=None, **settings):
    settings = {"env.kwargs": kwargs or {}, "evaluation.interval": 10**6, **settings}
    muzero.train(name, run_dir=tmp_path, num_actors=0, max_env_steps=steps, **settings)
    return muzero.load(tmp_path, "latest")


def positions(agent, views):
    frames, legal = gather(views, agent.env.spec)
    return Positions(frames, np.zeros((len(views), 0), np.int64), legal)


def first_value(agent):
    return agent.policy.decide(positions(agent, [agent.env.reset(0)])).value[0]


@pytest.mark.parametrize(
    "kwargs", [{"reward": 10_000.0, "gain": 1e-4}, {"reward": 0.001, "gain": 100.0, "offset": 5000.0}]
)
def test_no_scale_needs_tuning(tmp_path, kwargs):
    agent = trained(tmp_path, toy("Alternating"), 3000, kwargs)
    assert muzero.evaluate(tmp_path, 1).mean_return == pytest.approx(3 * kwargs["reward"])
    assert first_value(agent) == pytest.approx(2.97 * kwargs["reward"], rel=0.1)


# Returns stop at the moves that reanalysis rejects, even among ties, and then need more backups.
@pytest.mark.parametrize("settings", [{"self_play.reanalyse": 0}, {"learner.target_interval": 2}])
def test_a_large_return_is_not_clipped(tmp_path, settings):
    agent = trained(
        tmp_path,
        toy("Steady"),
        4000,
        {"length": 500},
        learner={"td_steps": 500, "discount": 0.997},
        self_play={"envs": 1, "random_moves": 0, "wandering": 0},
        **settings,
    )
    assert first_value(agent) == pytest.approx(259.1, rel=0.05)


def test_a_time_limit_is_not_an_end(tmp_path):
    settings = {"env.max_episode_steps": 2, "learner.discount": 0.8, "learner.target_interval": 10}
    agent = trained(tmp_path, toy("Steady"), 3000, {"length": 99, "gain": 0.0}, **settings)
    assert first_value(agent) == pytest.approx(5, rel=0.05)


@pytest.mark.slow
def test_a_gamble_is_valued_by_its_mean(tmp_path):
    agent = trained(tmp_path, toy("Gamble"), 10_000)
    assert agent.act(np.zeros(2)) == 1
    assert first_value(agent) == pytest.approx(2, abs=0.6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "best", "settings"),
    [
        ("Alternating", 3, {"search.rule": "puct"}),
        ("Alternating", 3, {"learner.optimizer": "adam"}),
        ("Alternating", 3, {"learner.optimizer": "adamw"}),
        ("Alternating", 3, {"learner.optimizer": "sgd", "learner.learning_rate": 0.02}),
        ("Alternating", 3, {"model.value_prefix": 2}),
        ("Alternating", 3, {"model.torso": toy("torso")}),
        ("Cue", 1, {"env.stacked_frames": 3, "env.stacked_actions": 1}),
        ("Lamp", 1, {"model.latent": 8, "learner.batch_size": 16}),
    ],
)
def test_each_variant_learns(tmp_path, name, best, settings):
    agent = trained(tmp_path, toy(name), 4000, **settings)
    assert muzero.evaluate(tmp_path, 20).mean_return == best
    env, total = getattr(toys, name)(), 0
    for seed in range(8):
        agent.reset()
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, done, _, _ = env.step(agent.act(observation))
            total += reward
    assert total == 8 * best


@pytest.mark.slow
def test_the_papers_settings_learn(tmp_path):
    settings = {"config": ROOT / "configs/algorithms/paper.toml", "learner.batch_size": 64}
    trained(tmp_path, toy("Alternating"), 3000, **settings)
    assert muzero.evaluate(tmp_path, 1).mean_return == 3


@pytest.mark.slow
def test_a_game_with_extra_turns_is_played_perfectly(tmp_path):
    agent = trained(tmp_path, STONES, 25_000)
    wins, states = {0: False}, []
    for stones in range(1, 14):
        wins[stones] = any(
            wins[left] == (left % 5 == 0) or not left for left in range(max(stones - 3, 0), stones)
        )
        state = agent.env.new_state()
        state.stones = stones
        left = stones - 1 - agent.act(state)
        assert not wins[stones] or not left or wins[left] == (left % 5 == 0)
        states.append(agent.env.view(state, {}))
    values = agent.policy.decide(positions(agent, states)).value
    assert (values > 0).tolist() == [wins[stones] for stones in range(1, 14)]
