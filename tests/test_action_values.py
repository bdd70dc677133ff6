"""Action values: off-policy targets, chance, and averaged weights."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import muzero
from muzero.agents import make_memory, make_trainer
from muzero.agents.muzero.action_values import (
    blended_returns,
    expectile_losses,
    improvement_losses,
    one_step_share,
    pace,
)
from muzero.agents.muzero.model import WorldModel
from muzero.networks.averaging import AveragedModel
from muzero.ops.exploration import EzGreedy, PinkNoise
from muzero.records import Job, Reanalysis
from muzero.replay.statistics import reward_pace
from muzero.workers.self_play import SelfPlay
from tests.helpers import SPEC, config_of, episode, metrics, segments, setup_of, toy
from tests.test_learning import trained


def test_one_step_returns_follow_the_long_ones_and_a_random_move_keeps_its_own():
    learner = {"discount": 0.5, "unroll": 2, "td_steps": 3}
    memory = make_memory(config_of(learner=learner, model={"action_values": True}), SPEC)
    rows = episode([1, 2, 4, 8, 16])
    rows.at_random[2] = True
    memory.add(*segments(rows))
    batch = memory.batch_at(np.array([0]), np.ones(1, np.float32), np.random.default_rng(0))
    assert batch.partial_return.tolist() == [[1, 2 + 2 + 2, 4 + 4 + 4, 1, 2]]
    assert batch.bootstrap_discount.tolist() == [[0.5, 0.125, 0, 0.5, 0.5]]
    assert batch.bootstrap_observation.ravel().tolist() == [1, 4, 1, 2]
    assert batch.at_random.tolist() == [[False, True, False]]


def test_with_encode_once_returns_end_together_and_no_position_is_sent_twice():
    learner = {"discount": 0.5, "unroll": 2, "td_steps": 4, "encode_once": True}
    memory = make_memory(config_of(learner=learner, model={"action_values": True}), SPEC)
    memory.add(*segments(episode([1, 2, 4, 8, 16, 32])))
    batch = memory.batch_at(np.array([0, 1]), np.ones(2, np.float32), np.random.default_rng(0))
    shown = batch.bootstrap_observation.ravel()
    assert batch.partial_return.tolist() == [[4, 6, 8, 1, 2], [8, 12, 16, 2, 4]]
    assert batch.bootstrap_discount[0].tolist() == [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1 / 2]
    assert shown.tolist() == [1, 2, 3, 4, 5] and batch.observation.ravel().tolist() == [0, 1]
    assert shown[batch.bootstrap_row].tolist() == [[4, 4, 4, 1, 2], [5, 5, 5, 2, 3]]
    assert shown[batch.later_row].tolist() == [[1, 2], [2, 3]]


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, 1), ({"model.action_values": False}, 3), ({"search.candidates": 2}, 3)]
)
def test_a_return_stops_at_a_move_that_reanalysis_rejects(settings, expected):
    learner = {"discount": 0.5, "unroll": 1, "td_steps": 3}
    memory = make_memory(config_of(learner=learner, **{"model.action_values": True} | settings), SPEC)
    memory.add(*segments(episode([1, 2, 4, 8, 16])))

    def first_return():
        batch = memory.batch_at(np.array([0]), np.ones(1, np.float32), np.random.default_rng(0))
        return batch.partial_return[0, 0]

    assert first_return() == 1 + 1 + 1
    memory.write_back(Reanalysis(np.array([1]), np.float32([[0.01, 0.99]]), np.zeros(1, np.float32)))
    assert first_return() == expected


@pytest.mark.slow
@pytest.mark.parametrize(("action_values", "expected"), [(True, 3), (False, 1.5)])
def test_values_improve_on_the_play_that_they_learn_from(action_values, expected):
    """An untrained agent is right half the time, and never plays again."""
    settings = {
        "td_steps": 1,
        "discount": 1,
        "target_interval": 20,
        "batch_size": 64,
        "imitation": 0,
        "averaging": 0.2,
    }
    config, spec, source = setup_of(
        toy("Alternating"),
        learner=settings,
        model={"action_values": action_values},
        replay={"alpha": 0},
        self_play={"wandering": 0, "random_moves": 0},
    )
    actor, memory, rng = SelfPlay(config, source, 0, 0), make_memory(config, spec), np.random.default_rng(0)
    trainer = make_trainer(config, spec, rng)
    actor.load(trainer.weights())
    memory.add(actor.work(Job(3000, 0, None))[0].segment)
    trainer.update([memory.sample(0, rng) for _ in range(300)])
    trainer.model.load_arrays(trainer.weights().arrays)
    with torch.no_grad():
        start = torch.zeros(2, 2), torch.zeros(2, 0)
        if action_values:
            _, values = trainer.model.evaluate(trainer.model.represent(*start), torch.tensor([[0], [1]]))
        else:
            _, values = trainer.model.bootstrap(*start)
    assert values.max().item() == pytest.approx(expected, abs=0.2)


def test_no_slope_makes_a_wide_policy_wider_without_end():
    """With sparse rewards one sample has all of a batch's slope, and its draw may lie far beyond a bound."""
    config, spec, _ = setup_of("pendulum")
    model = WorldModel(config, spec)
    with torch.no_grad():
        model.action_value.head.layer.weight.normal_()
        model.policy.bias[1] = 4.0
    latent = torch.randn(1, config.model.latent)
    for noise in (-2.0, 2.0):
        example = SimpleNamespace(noise=torch.tensor([[noise]]), entropy_weight=torch.tensor([0.5]))
        (gradient,) = torch.autograd.grad(improvement_losses(model, example, latent).sum(), model.policy.bias)
        assert gradient[1] == pytest.approx(2 * 4 - 0.5, abs=0.01)


@pytest.mark.parametrize(("correlation", "expected"), [(0.98, 10), (0.91, 15), (0.5, 20)])
def test_the_returns_of_controls_shorten_as_steps_change_more(correlation, expected):
    before, fresh = torch.randn(2, 4000, 16)
    after = correlation * before + (1 - correlation**2) ** 0.5 * fresh
    example = SimpleNamespace(
        real_latent=3 + 5 * after[None],
        value=torch.full((2, 1), 10.0),
        one_step_value=torch.full((1, 1), 20.0),
    )
    measured, no_chance = pace(example, 3 + 5 * before), torch.tensor(0.0)
    assert measured == pytest.approx(1 - correlation, rel=0.02)
    assert blended_returns(
        example, one_step_share({"chance_level": no_chance, "pace": measured})
    ) == pytest.approx(expected, abs=0.3)
    assert blended_returns(example, one_step_share({"chance_level": no_chance})) == 10
    assert (
        blended_returns(example, one_step_share({"chance_level": torch.tensor(0.6), "pace": measured})) == 20
    )


@pytest.mark.parametrize(("name", "share"), [("Pendulum-v1", 0), ("Reacher-v5", 1)])
def test_so_they_do_where_rewards_jump_with_the_effort(name, share):
    config, spec, source = setup_of(name, self_play={"wandering": 0})
    actor, memory, rng = SelfPlay(config, source, 0, 0), make_memory(config, spec), np.random.default_rng(0)
    actor.load(make_trainer(config, spec, rng).weights())
    memory.add(actor.work(Job(1000, 0, None))[0].segment)
    assert one_step_share({"reward_pace": torch.tensor(memory.sample(0, rng).reward_pace[0])}) == share


@pytest.mark.parametrize(
    ("rewards", "expected"), [([7] * 9, 0), ([7, 9] * 5, 2), ([0] * 5 + [1e-9] * 5, 2 / 9), ([3], 0)]
)
def test_the_pace_of_rewards_is_one_less_their_correlation(rewards, expected):
    memory = make_memory(config_of(), SPEC)
    memory.add(*segments(episode(rewards)))
    assert reward_pace(memory.store) == pytest.approx(expected)


def test_a_rare_reward_counts_wherever_it_lies_in_replay():
    for place in range(5000, 5005):
        memory = make_memory(config_of(), SPEC)
        memory.add(*segments(episode([1e4 + 100 * (step == place) for step in range(9000)])))
        assert reward_pace(memory.store) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(("pessimism", "expected"), [(0.0, 0.5), (0.5, 0.25)])
def test_pessimism_puts_the_value_of_a_coin_toss_under_its_mean(pessimism, expected):
    values, outcomes = torch.linspace(0, 1, 101), torch.tensor([[0.0], [1.0]])
    losses = expectile_losses(values - outcomes, torch.tensor(pessimism)).sum(0)
    assert values[losses.argmin()] == pytest.approx(expected)


@pytest.mark.slow
def test_chance_is_measured_and_not_guessed(tmp_path):
    levels = {}
    for is_slippery in (True, False):
        run = tmp_path / str(is_slippery)
        lake = {"is_slippery": is_slippery, "desc": ["SFF", "FHF", "FFG"]}
        agent = trained(run, "FrozenLake-v1", 5000, lake, target_return=None)
        levels[is_slippery] = [line for line in metrics(run) if "learner/loss" in line][-1][
            "learner/chance_level"
        ]
        assert agent.config.search.simulations == 16
    assert levels[False] < 0.25 < 0.4 < levels[True]


@pytest.mark.slow
def test_hidden_state_is_not_taken_for_chance(tmp_path):
    agent = trained(tmp_path, toy("Hallway"), 3000, **{"env.stacked_frames": 4, "env.max_episode_steps": 50})
    assert (agent.config.search.simulations, agent.config.learner.unroll) == (16, 2)
    score = muzero.evaluate(tmp_path, 1, checkpoint="latest")
    assert (score.mean_return, score.mean_length) == (1, 6)


def test_averaged_weights_reach_back_over_a_share_of_the_updates():
    model = torch.nn.Linear(1, 1).requires_grad_(False)
    average = AveragedModel(model, span=0.1)
    for step in range(4, 2001, 4):
        model.bias.fill_(step)
        average.update(step, elapsed=4)
    assert_allclose(2000 - average.model.bias, 2000 * 0.1 / 1.1, rtol=0.02)


def test_wandering_ends_once_returns_differ():
    settings = config_of(self_play={"wandering": 1, "random_moves": 0, "random_run": 1}).self_play
    envs = np.arange(1000)
    explorer = EzGreedy(settings, SPEC, envs, np.random.default_rng(0))

    def share_changed():
        return explorer.override(envs, np.zeros(1000, np.int64), np.ones((1000, 2), bool)).mean()

    for score in [-500] * 100 + [-499] * 5:
        explorer.note_return(score)
    assert share_changed() == pytest.approx(0.25, abs=0.05)
    for score in range(-400, -380):
        explorer.note_return(score)
    assert share_changed() == 0

    explorer = EzGreedy(settings, SPEC, envs, np.random.default_rng(0))
    for score in (1.5, 2.5, 3.5):  # dense rewards need no finding
        explorer.note_return(score)
    assert share_changed() == 0


def test_the_noise_on_controls_lasts_falls_and_keeps_to_the_bounds():
    spec = copy.replace(SPEC, controls=((False, False), (True, True)))
    envs, actions = np.arange(20_000), np.zeros((12, 20_000, 2), np.float32)
    noise = PinkNoise(0.8, spec, len(envs), np.random.default_rng(0))
    for step, each in enumerate(actions):
        noise.add(envs, each, 10_000 * (step == 11))
    free, bounded = actions.transpose(2, 0, 1)
    assert_allclose(free.std(1), [0.8] * 11 + [0.4], rtol=0.03)
    assert np.corrcoef(free[0], free[10])[0, 1] == pytest.approx(
        np.exp([-10 / 3, -1, -1 / 3]).mean(), abs=0.03
    )
    assert np.abs(bounded).max() == 1 < np.abs(free).max()


@pytest.mark.parametrize("name", ["cartpole", "pendulum"])
def test_false_as_typed_gives_the_defaults_of_state_values(name):
    typed, given = (setup_of(name, model={"action_values": each}).config for each in ("False", False))
    assert typed == given and not typed.learner.averaging
