import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

from muzero.agents.muzero.augmentation import augmented, draw_augmentation
from muzero.agents.muzero.loss import unrolled_loss
from muzero.agents.muzero.targets import UnrollMemory
from muzero.agents.muzero.trainer import UnrollTrainer
from muzero.records import TURN_ENDS, TURN_PASSES, TURN_STAYS
from tests.helpers import SPEC, config_of, episode, segments


def batch_of(rows, positions=(0,), length=10**6, env=None, **learner):
    config = config_of(env=env or {}, learner={"discount": 1, "unroll": 3, "td_steps": 5, **learner})
    memory = UnrollMemory(config, SPEC)
    for segment in segments(rows, length=length):
        memory.add(segment)
    return memory.batch_at(np.array(positions), np.ones(len(positions), np.float32), np.random.default_rng(0))


def example_of(batch, value=0.0, **settings):
    """As the trainer completes the batch, when its target network always predicts `value`."""
    config = config_of(**settings)
    trainer = UnrollTrainer(config, SPEC, np.random.default_rng(0))
    state = trainer.state_dict()
    state["target"]["value.expectation.bins"][:] = value
    trainer.load_state_dict(state)
    return trainer.prepare(batch), trainer.model, config.learner


@pytest.mark.parametrize("bootstrap", ["network", "search"])
@pytest.mark.parametrize(("terminal", "expected"), [(False, 4), (True, 1.5)])
def test_only_a_time_limit_is_bootstrapped(terminal, expected, bootstrap):
    batch = batch_of(episode([1, 1], terminal), discount=0.5, bootstrap=bootstrap)
    assert example_of(batch, value=10)[0].value[0, 0] == pytest.approx(expected)
    assert set(batch.bootstrap_observation.ravel()) == (set() if terminal else {2})


def test_each_move_predicts_its_own_reward():
    batch = batch_of(episode([1, 2, 3]))
    assert batch.reward.tolist() == [[1, 2, 3]]
    assert batch.action.tolist() == [[1, 0, 1]]
    assert batch.observation.ravel().tolist() == [0, 1, 2, 3]


def test_a_value_prefix_sums_rewards_and_restarts():
    example, _, _ = example_of(batch_of(episode([1, 2, 3])), model={"value_prefix": 2})
    assert example.reward.ravel().tolist() == [1, 3, 3]


@pytest.mark.parametrize(("bootstrap", "network_value"), [("network", 0.8), ("search", 99)])
def test_the_opponents_value_counts_against_the_mover(bootstrap, network_value):
    batch = batch_of(episode([0, 0], players=[0, 1, 0], values=[0, 0.8]), td_steps=1, bootstrap=bootstrap)
    assert example_of(batch, network_value)[0].value[0, 0] == pytest.approx(-0.8)


def test_a_win_counts_for_its_mover():
    batch = batch_of(episode([0, 0, 0, 1], players=[0, 1, 0, 1, 0]), positions=[1])
    assert batch.partial_return.tolist() == [[1, -1, 1, 0]]


def test_signs_follow_the_player_not_the_depth():
    batch = batch_of(episode([0, 0, 1], players=[0, 0, 1, 0]))
    assert batch.partial_return.tolist() == [[-1, -1, 1, 0]]
    assert batch.turn.tolist() == [[TURN_STAYS, TURN_PASSES, TURN_ENDS]]


def test_a_terminal_absorbs():
    batch = batch_of(episode([1]))
    example, _, _ = example_of(batch, value=10)
    assert example.reward.ravel().tolist() == [1, 0, 0]
    assert example.value.ravel().tolist() == [1, 0, 0, 0]
    assert example.policy.sum(-1).ravel().tolist() == [1, 0, 0, 0]
    assert example.known.all()


@pytest.mark.parametrize("terminal", [False, True])
def test_there_is_no_loss_past_a_time_limit(terminal):
    example, model, settings = example_of(batch_of(episode([1], terminal)), value=1)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    other_actions = torch.cat([example.action[:1], 1 - example.action[1:]])
    losses = [
        unrolled_loss(model, each, settings)[0] for each in (example, example._replace(action=other_actions))
    ]
    assert (losses[0] != losses[1]) == terminal


def test_importance_weights_scale_each_samples_loss():
    rows = episode([1, 2, 3, 4])
    example, model, settings = example_of(batch_of(rows, positions=[0, 2]))

    def loss(*weights):
        return unrolled_loss(model, example._replace(weight=torch.tensor(weights)), settings)[0].item()

    assert loss(1.0, 0.0) != loss(0.0, 1.0)
    assert loss(0.5, 3.0) == pytest.approx(0.5 * loss(1.0, 0.0) + 3 * loss(0.0, 1.0))


@pytest.mark.parametrize("seed", range(10))
def test_targets_are_lambda_returns_however_the_episode_is_cut(seed):
    rng = np.random.default_rng(seed)
    steps, horizon, trace = rng.integers(1, 20), int(rng.integers(1, 8)), rng.choice([1, 0.6])
    rewards, values, players = rng.normal(size=steps), rng.normal(size=steps), rng.integers(2, size=steps + 1)
    rows = episode(rewards, players=players.tolist(), values=values)

    def expected(t, left):
        if t == steps or not left:
            return values[t] if t < steps else 0
        later = (1 - trace) * expected(t + 1, 0) + trace * expected(t + 1, left - 1)
        return rewards[t] + 0.9 * later * (1 if players[t] == players[t + 1] else -1)

    settings = {"discount": 0.9, "td_steps": horizon, "td_lambda": trace, "bootstrap": "search"}
    settings["env"] = {"stacked_frames": 3, "stacked_actions": 2}
    whole = batch_of(rows, range(steps), **settings)
    assert_allclose(whole.partial_return[:, 0], [expected(t, horizon) for t in range(steps)], atol=1e-5)
    for length in (1, 2, 5):
        assert_equal(tuple(batch_of(rows, range(steps), length, **settings)), tuple(whole))


def test_augmentation_moves_a_samples_steps_together():
    images = torch.zeros(2, 64, 20, 20, 1)
    images[:, :, 10, 10] = 1
    torch.manual_seed(0)
    moved = augmented(images, torch.tensor(draw_augmentation(images.shape[1])))
    assert torch.equal(moved[0], moved[1])
    places = moved[0].nonzero()[:, 1:3]
    assert len(places) == 64 and places.min() == 6 and places.max() == 14
    assert moved.max() <= 1.1 and len(moved.unique()) > 30


def test_returns_stop_at_a_random_move():
    rows = episode([1, 2, -100, 8], values=[0, 0, 5, 0])
    rows.at_random[3] = True
    batch = batch_of(rows, bootstrap="search")
    assert batch.partial_return.tolist() == [[1 + 2 + 5, 2 + 5, 5, 8]]
    assert batch.reward.tolist() == [[1, 2, -100]]
