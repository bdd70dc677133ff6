import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from muzero.config.settings import LearnerSettings, SelfPlaySettings
from muzero.networks.heads import TwoHotHead
from muzero.networks.scaling import Standardise
from muzero.ops import schedules
from muzero.ops.exploration import EzGreedy
from muzero.ops.intervals import mean_interval, share_interval
from muzero.ops.sampling import choose, sharpen, softmax
from muzero.ops.support import squash, unsquash
from tests.helpers import SPEC


def test_low_temperature_does_not_overflow():
    assert_allclose(sharpen(np.array([50, 49]), 0.005), [0.9827, 0.0173], atol=1e-4)
    assert sharpen(np.array([3, 3, 1]), 0).tolist() == [0.5, 0.5, 0]


def test_large_logits_do_not_overflow():
    assert_allclose(softmax(np.float32([1000, 999])), [0.731, 0.269], atol=1e-3)


def test_choices_follow_their_weights():
    choices = choose(np.tile([0, 1, 0, 3, 0], (20_000, 1)), np.random.default_rng(0))
    assert set(choices) == {1, 3}
    assert np.mean(choices == 3) == pytest.approx(0.75, abs=0.01)


def test_square_root_transform():
    assert squash(np.float32(-3)) == pytest.approx(-1.003)
    values = np.float32([1e-5, -1e-5, 0, 259.1, -1e6])
    assert unsquash(squash(values)).dtype == np.float32
    assert_allclose(unsquash(squash(values)), values, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-3, 259.1, 1e7])
def test_two_hot_targets_keep_their_value(scale):
    head, targets = TwoHotHead(4, 31), scale * torch.linspace(-0.3, 1, 50)
    head.cover(float(targets.abs().max()))
    logits = torch.zeros(50, 31, requires_grad=True)
    head.loss(logits, targets).sum().backward()
    two_hot = logits.softmax(-1).detach() - logits.grad
    assert_allclose(two_hot @ head.expectation.bins, targets, atol=1e-5 * scale)
    assert two_hot.min() > -1e-6


@pytest.mark.parametrize("growth", [1.01, 4])
def test_predictions_survive_a_wider_support(growth):
    head, inputs, targets = TwoHotHead(5, 31), torch.eye(5), torch.tensor([-8.0, -1, 0, 3, 10])
    head.cover(float(targets.abs().max()))
    optimizer = torch.optim.Adam(head.parameters(), 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        head.loss(head.logits(inputs), targets).sum().backward()
        optimizer.step()
    head.cover(float(head.limit * growth))
    bins = head.expectation.bins
    spacing = bins.diff()[torch.bucketize(targets, bins) - 1]
    assert ((head(inputs)[:, 0] - targets).abs() < spacing).all()


def test_running_statistics_are_those_of_all_the_data():
    data = torch.randn(10, 64, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([1e-6, 1e4, 0])
    data += torch.tensor([0, 1e6, 7])
    layer = Standardise((3,), None, torch.float32)
    for count, batch in enumerate(data, 1):
        layer.observe(batch, 1 / count)
    scaled = layer(data.flatten(0, 1))
    assert_allclose(scaled.mean(0), 0, atol=1e-2)
    assert_allclose(scaled.std(0), [1, 1, 0], atol=1e-2)


def test_a_given_range_maps_to_plus_and_minus_one():
    layer = Standardise((1,), (0, 255), torch.float32)
    layer.observe(torch.zeros(4, 1), 1.0)
    assert_allclose(layer(torch.tensor([[0.0], [255]])), [[-1], [1]], atol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.1, 0.1, 0.1]),
        ("exponential", [0.0316228, 0.01, 0.001]),
        ("cosine", [0.055, 0.01, 0.01]),
        ("budget", [0.0868198, 0.055, 0.01]),
    ],
)
def test_learning_rate_schedules(schedule, rates):
    settings = LearnerSettings(learning_rate=0.1, schedule=schedule, decay_steps=100, decay_rate=0.1)
    assert_allclose(
        [schedules.learning_rate(settings, step, step / 200) for step in (50, 100, 200)], rates, rtol=1e-5
    )


def test_intervals_agree_with_scipy():
    stats = pytest.importorskip("scipy.stats")
    for count in (2, 3, 4, 10, 100):
        samples = np.random.default_rng(count).normal(size=count)
        low, high = stats.ttest_1samp(samples, 0).confidence_interval()
        assert_allclose(mean_interval(samples.tolist()), (low, high), atol=0.01 * (high - low))
    for wins in (0, 37, 100):
        expected = stats.binomtest(wins, 100).proportion_ci(method="wilson")
        assert_allclose(share_interval(wins / 100, 100), expected, atol=1e-6)
    assert all(
        share_interval(0, count)[0] >= 0 and share_interval(1, count)[1] <= 1 for count in range(1, 200)
    )


@pytest.mark.parametrize("longest", [1, 30])
def test_random_actions_are_legal_and_held(longest):
    rng, envs = np.random.default_rng(0), np.arange(200)
    runs = EzGreedy(SelfPlaySettings(random_moves=0.01, random_run=longest, wandering=0), SPEC, envs, rng)
    legal, changes = np.tile([False, True, False], (200, 1)), []
    for _ in range(500):
        actions = np.zeros(200, np.int64)
        changes.append(runs.override(envs, actions, legal))
        assert (actions == changes[-1]).all()
    lengths = np.arange(1, longest + 1)
    held = 0.01 * np.average(lengths, weights=lengths**-2.0)
    assert np.mean(changes) == pytest.approx(held / (0.99 + held), rel=0.15)


def test_every_other_wanderer_holds_its_actions_longer():
    rng, envs, lengths = np.random.default_rng(0), np.arange(200), np.arange(1, 31)
    runs = EzGreedy(SelfPlaySettings(random_moves=0, wandering=1), SPEC, envs, rng)
    legal = np.tile([False, True, False], (200, 1))
    shares = np.mean([runs.override(envs, np.zeros(200, np.int64), legal) for _ in range(500)], 0)
    held = np.array([np.average(lengths, weights=lengths**power) for power in (-2.0, -1.0)])
    assert_allclose(shares.reshape(-1, 2).mean(0), held / (1 + held), atol=0.02)


def test_a_share_of_the_envs_wanders():
    envs, settings = np.arange(16), SelfPlaySettings(random_moves=0, wandering=0.25, random_run=1)
    runs, legal = EzGreedy(settings, SPEC, envs, np.random.default_rng(0)), np.tile([False, True], (16, 1))
    shares = np.mean([runs.override(envs, np.zeros(16, np.int64), legal) for _ in range(1000)], 0)
    assert_allclose(shares, [0, 0, 0, 0.5] * 4, atol=0.06)
