"""Observations keep their information."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import muzero
from muzero.agents.models import make_model
from muzero.api.training import asked_for
from muzero.cli import main
from muzero.config.settings import EnvSettings
from muzero.envs.gym_env import GymEnv
from muzero.envs.observations import Digits
from muzero.networks.scaling import RobustStandardise, Standardise, SubtractBackground
from muzero.runtime.resolve import for_new_run
from tests import quirks
from tests.helpers import quirk, setup_of

BYTES = {"low": 0, "high": 255, "dtype": np.uint8}


def adapted(space):
    return GymEnv(quirks.Spaced(space), EnvSettings())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "Spikes",
        "Dropouts",
        "LateClock",
        "Gaps",
        "Clock",
        "UndeclaredClock",
        "Ledger",
        "Reused",
        "Fractions",
        "Catalogue",
        "Tiles",
        "BoxedReward",
    ],
)
def test_the_signal_is_learned_on_the_defaults(tmp_path, name):
    result = muzero.train(quirk(name), run_dir=tmp_path, num_actors=0, max_env_steps=4500)
    assert result.best_return > 3.9 and muzero.evaluate(tmp_path, checkpoint="latest").mean_return > 3.9


@pytest.mark.parametrize("name", ["Gaps", "Clock"])
def test_an_actor_critic_learns_it_too(tmp_path, name):
    result = muzero.train(quirk(name), run_dir=tmp_path, num_actors=0, max_env_steps=10_000, algorithm="ppo")
    assert result.best_return == 4


@pytest.mark.slow
def test_a_tall_board_is_not_shifted(tmp_path):
    result = muzero.train(quirk("Shaft"), run_dir=tmp_path, num_actors=0, max_env_steps=1200)
    assert result.best_return == 4


@pytest.mark.parametrize(
    ("space", "kind", "shape", "dtype"),
    [
        (spaces.Box(0, 1, (119, 8, 8)), "board", (8, 8, 119), "float32"),
        (spaces.Box(0, 1, (8, 8, 119)), "board", (8, 8, 119), "float32"),
        (spaces.Box(0, 1, (3, 6, 7)), "board", (6, 7, 3), "float32"),
        (spaces.MultiBinary((17, 19, 19)), "board", (19, 19, 17), "float32"),
        (spaces.Box(0, 1, (20, 10, 1)), "grid", (20, 10, 1), "float32"),
        (spaces.Box(0, 1, (130, 130, 3)), "grid", (130, 130, 3), "float32"),
        (spaces.Box(0, 9, (130, 130, 3), np.uint8), "grid", (130, 130, 3), "uint8"),
        (spaces.Box(shape=(100, 100), **BYTES), "grid", (100, 100, 1), "uint8"),
        (spaces.Box(-1, 1, (30, 20)), "vector", (600,), "float32"),
        (spaces.Box(0, 2**40, (3,), np.int64), "vector", (3,), "float64"),
        (spaces.Box(1000, 1000.001, (3,), np.float64), "vector", (3,), "float64"),
        (spaces.Box(-1, 1, (3,), np.float64), "vector", (3,), "float32"),
    ],
)
def test_nothing_but_a_photograph_loses_a_number(space, kind, shape, dtype):
    env, observation = adapted(space), space.sample()
    assert (env.spec.kind, env.spec.shape, env.spec.dtype) == (kind, shape, dtype)
    expected = np.moveaxis(observation, 0, -1) if env.settings.channels == "first" else observation
    assert_array_equal(env.encode(observation).ravel(), expected.astype(dtype).ravel())
    assert not setup_of(lambda: quirks.Spaced(space)).config.learner.augment


@pytest.mark.parametrize(
    ("raw", "shape"), [((96, 96, 3), (84, 84, 3)), ((3, 64, 200), (64, 84, 3)), ((2, 96, 96, 3), (84, 84, 6))]
)
def test_a_photograph_is_shrunk_and_can_be_shifted(raw, shape):
    def make():
        return quirks.Spaced(spaces.Box(shape=raw, **BYTES))

    for usual in (setup_of(make).config, setup_of(make, learner={"augment": "false"}).config):
        assert (usual.learner.augment, usual.env.scaling) == (False, "background")
    config, spec, _ = setup_of(make, learner={"augment": True})
    assert (spec.kind, spec.shape, config.learner.augment, config.env.scaling) == (
        "image",
        shape,
        True,
        "plain",
    )


def test_a_small_thing_that_moves_stands_out_from_a_bright_background():
    court = torch.randint(200, (1, 30, 30, 1), generator=torch.Generator().manual_seed(0))
    pictures, scaling = court.repeat(30, 1, 1, 1), SubtractBackground((30, 30, 1), None, torch.float32)
    pictures[range(30), range(30), 7] += 50
    scaling.observe(pictures.byte(), 1.0)
    scaled = scaling(pictures.byte())[4]
    assert scaled[4, 7].item() == pytest.approx((29 / (1 + 1 / 30)) ** 0.5, rel=1e-3)
    assert (scaled.abs() > 0.2).sum() == 1


def test_categories_are_not_brightened():
    def make():
        return quirks.Spaced(spaces.Box(0, 5, (24, 24, 1), np.uint8))

    assert (
        setup_of(make).config.model.embedding
        and not setup_of(make, learner={"augment": True}).config.model.embedding
    )
    with pytest.raises(muzero.InputError, match="one category into another"):
        setup_of(make, learner={"augment": True}, model={"embedding": 4})


def test_a_large_grid_is_read_to_its_edges():
    config, spec, _ = setup_of(lambda: quirks.Spaced(spaces.Box(0, 1, (67, 70))), **{"model.latent": 8})
    cells = torch.rand(4, *spec.shape, requires_grad=True)
    make_model(config, spec).stem(cells).sum().backward()
    assert cells.grad.abs().sum(0).min() > 0


def test_small_categories_are_flattened_as_gymnasium_does():
    parts = [
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]),
        spaces.Box(0, 1, (2, 2)),
    ]
    space = spaces.Dict(b=spaces.Tuple(parts), a=spaces.MultiBinary(3))
    env = adapted(space)
    for observation in (space.sample() for _ in range(20)):
        assert_array_equal(env.encode(observation), spaces.flatten(space, observation))


def test_every_category_has_its_own_few_digits():
    env = adapted(spaces.Discrete(3000, start=7))
    assert len({env.encode(value).tobytes() for value in range(7, 3007)}) == 3000
    for count in np.random.default_rng(0).integers(1025, 10 ** np.arange(4, 19)).tolist():
        base, places = Digits.of(count, 1024)
        assert base**places >= count and base <= 256


def scaled(draw, batches=60, shape=(1,)):
    layer, rng = RobustStandardise(shape, torch.float64), np.random.default_rng(0)
    for count in range(batches):
        layer.observe(torch.tensor(draw(rng, count), dtype=torch.float64).view(-1, *shape), 1 / (count + 1))
    return lambda *values: layer(torch.tensor(values, dtype=torch.float64).view(-1, *shape)).numpy().ravel()


def test_ordinary_features_get_their_mean_and_deviation():
    def draw(rng, _):
        return np.stack(
            [
                rng.normal(5, 3, 128),
                rng.random(128) < 0.3,
                rng.integers(5, size=128),
                rng.exponential(2, 128),
            ],
            1,
        )

    means, deviations = np.array([5, 0.3, 2, 2]), np.array([3, 0.21**0.5, 2**0.5, 2])
    assert_allclose(scaled(draw, shape=(4,))(*means, *(means + deviations)), [0] * 4 + [1] * 4, atol=0.06)


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("signal_rate", [0.5, 0.01])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda rng, count: np.where(np.arange(128) + count == 0, 1e6, 0),
        lambda rng, count: np.where(np.arange(128) + abs(count - 30) == 0, -1e300, 0),
        lambda rng, _: np.where(rng.random(128) < 0.6, -9999, 0),
        lambda rng, _: rng.choice([0, 0, -999, -9999, 3e38], 128),
    ],
    ids=["first reading", "later reading", "mostly missing", "three marks"],
)
def test_outliers_leave_a_signal_legible(spoil, signal_rate, offset):
    def draw(rng, count):
        bad = spoil(rng, count)
        return np.where(bad, bad, offset + (rng.random(128) < signal_rate))

    missing, off, on = scaled(draw)(-9999, offset, offset + 1)
    assert on - off > 1 and -10 < missing < off - 1


def test_planes_of_flags_share_a_scale_by_channel():
    boards = torch.tensor(
        np.random.default_rng(0).random((64, 3, 3, 2)) < np.linspace(0, 0.5, 18).reshape(3, 3, 2)
    )
    plain, robust = Standardise((2,), None, torch.float32), RobustStandardise((3, 3, 2), torch.float32)
    for layer in (plain, robust):
        layer.observe(boards.float(), 1.0)
    assert_allclose(robust(boards.float()), plain(boards.float()), atol=1e-3)


@pytest.mark.parametrize("game", ["Breakout", "Freeway"])  # which has no FIRE
def test_wrappers_apply_to_every_atari_frame(game):
    import ale_py  # noqa: F401

    def make():
        env = gym.make(f"ALE/{game}-v5", obs_type="ram")
        return gym.wrappers.TransformObservation(
            env, lambda ram: np.float32(ram) / -255, spaces.Box(-1, 0, (128,))
        )

    env, lives = setup_of(make).source.make(), 0
    frames = [env.reset(3).frame]
    for _ in range(200):
        step = env.step(0)
        lives += step.life_lost
        frames += [step.view.frame, *([env.reset(0).frame] if step.life_lost or step.terminated else [])]
    assert -1 <= np.min(frames) < np.max(frames) <= 0 and (lives > 1) == (game == "Breakout")


def test_atari_shows_the_brighter_of_the_last_two_frames():
    settings = {
        "noop_starts": 0,
        "fire_on_reset": False,
        "sticky_actions": 0,
        "grayscale": False,
        "image_size": 210,
    }
    env, plain = (
        setup_of("ALE/Asteroids-v5", env=settings).source.make(),
        gym.make("ALE/Asteroids-v5", frameskip=1),
    )
    env.reset(1), plain.reset(seed=1)
    for _ in range(20):
        *_, before, last = (plain.step(0)[0] for _ in range(4))
        assert_array_equal(env.step(0).view.frame, np.maximum(before, last))
    assert (before > last).any()  # the asteroids are drawn only in every other frame


def test_the_atari_100k_overlay_is_named_as_a_config():
    config, _, source = for_new_run(*asked_for({"env": "pong"}, "Atari100k"))
    emulator = source.make()._emulator
    assert (config.max_env_steps, emulator.getFloat("repeat_action_probability")) == (100_000, 0)


@pytest.mark.slow
def test_atari_that_the_user_has_stacked_trains(tmp_path):
    import ale_py  # noqa: F401

    def make():
        return gym.wrappers.FrameStackObservation(gym.make("ALE/Pong-v5", obs_type="grayscale"), 3)

    small = {
        "replay.warmup_steps": 8,
        "self_play.envs": 1,
        "learner.batch_size": 4,
        "env.max_episode_steps": 5,
    }
    assert muzero.train(make, run_dir=tmp_path, num_actors=0, max_env_steps=32, **small).training_steps > 0
    assert muzero.load(tmp_path).env.spec.shape == (84, 84, 3)


@pytest.mark.parametrize("command", ["check-env", "train --num-actors 0 --max-env-steps 1 --env"])
def test_what_was_inferred_is_printed_with_its_option(command, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main([*command.split(), quirk("Catalogue"), "--env.scaling", "robust"]) == 0
    output = capsys.readouterr().out
    for words in (
        "a vector [712]. [--env.observation-kind]",
        "[1] is text, and is left out",
        "--env.max-one-hot",
    ):
        assert words in output
    assert "[--env.max-episode-steps]" in output and "--env.scaling" not in output


def test_each_inference_can_be_overridden():
    settings = {
        "observation_kind": "image",
        "channels": "first",
        "observation_dtype": "float32",
        "image_size": 8,
    }
    spec = setup_of(lambda: quirks.Spaced(spaces.Box(0, 1, (2, 24, 1))), env=settings).spec
    assert (spec.kind, spec.shape) == ("image", (8, 1, 2))
    with pytest.raises(muzero.InputError, match="needs an array of 2 to 4 axes"):
        setup_of("cartpole", env={"observation_kind": "board"})
