"""Dict and Tuple observations keep their structure."""

import itertools
import os

import numpy as np
import pytest
import torch
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import muzero
from muzero.agents.models import blank_model
from muzero.envs.check import check_env
from muzero.ops.packing import packed, unpacked
from muzero.records import PartSpec, Positions
from muzero.workers.reward_bonus import RewardBonus
from tests import quirks
from tests.helpers import quirk, setup_of

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

COCKPIT = quirk("Cockpit")


@pytest.fixture(scope="module")
def cockpit(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("cockpit")
    settings = {"env.stacked_frames": 2, "learner.batch_size": 16, "learner.steps_per_update": 8}
    muzero.train(COCKPIT, run_dir=run_dir, num_actors=0, max_env_steps=900, **settings)
    muzero.train(resume=run_dir, max_env_steps=1800)
    return run_dir


def test_each_part_keeps_its_shape_and_dtype():
    config, spec, source = setup_of(COCKPIT)
    assert spec.parts == (
        PartSpec("camera", "image", (64, 84, 3), "uint8"),
        PartSpec("clock", "vector", (1,), "float64"),
        PartSpec("near.0", "vector", (2,), "uint8"),
        PartSpec("near.1", "board", (3, 5, 1), "float32", (-1, 4)),
    )
    assert (spec.shape, spec.dtype) == ((64 * 84 * 3 + 8 + 2 + 60,), "uint8")
    assert config.env.parts["camera"]["channels"] == "first"
    assert "'camera': Observations are a photograph [64, 84, 3]. [--env.parts]" in source.inferred
    assert any("['orders'] is text" in line for line in source.inferred)


@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize(("count", "frames"), [(1, 1), (3, 1), (1, 2), (4, 3), (0, 2)])
def test_unpacking_undoes_packing_and_stacks_frames_on_the_channels(xp, count, frames):
    parts = [
        PartSpec("", "", shape, dtype)
        for shape, dtype in [((3,), "uint8"), ((2,), "float64"), ((2, 5, 3), "float32"), ((1, 3, 2), "uint8")]
    ]
    rng = np.random.default_rng(0)
    arrays = [(200 * rng.random((count, frames, *part.shape))).astype(part.dtype) for part in parts]
    rows = [packed([each[index] for each in arrays]) for index in np.ndindex(count, frames)]
    observations = np.array(rows, np.uint8).reshape(count, frames * sum(part.bytes for part in parts))
    for found, array in zip(unpacked(xp, xp.asarray(observations), parts), arrays, strict=True):
        assert_array_equal(found, np.concatenate(list(array.swapaxes(0, 1)), -1))


@pytest.mark.slow
def test_a_signal_in_either_part_is_learned(cockpit):
    assert muzero.evaluate(cockpit, 50, checkpoint="latest").mean_return == 4  # one part alone gives 3


@pytest.mark.slow
def test_search_torch_and_onnx_read_the_parts_alike(cockpit, tmp_path):
    agent, env = muzero.load(cockpit), quirks.Cockpit()
    seen = [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(3))]
    pairs = list(itertools.pairwise(seen))
    frames = np.array([np.concatenate([agent.env.encode(each) for each in pair]) for pair in pairs])
    model, past = blank_model(agent.config, agent.env.spec).requires_grad_(False), np.zeros((3, 0), np.int64)
    model.load_arrays(agent.weights.arrays)
    expected = model.represent(torch.tensor(frames), torch.tensor(past))
    assert not agent.weights.plan.refusals and (expected[0] - expected[1]).abs().max() > 0.1

    agent.policy.model.initial(Positions(frames, past, np.ones((3, 2), bool)))
    assert_allclose(agent.policy.model.root_states(), expected, atol=1e-3)
    readers = {"camera": lambda x: x["camera"], "clock": lambda x: x["clock"]}
    readers |= {"near.0": lambda x: x["near"][0], "near.1": lambda x: np.float64(x["near"][1])}
    inputs = {
        f"observation.{name}": np.array([list(map(read, pair)) for pair in pairs])
        for name, read in readers.items()
    }
    session = onnxruntime.InferenceSession(muzero.export(cockpit, tmp_path)[0])
    assert_allclose(session.run(["state"], inputs)[0], expected, atol=1e-3)


def test_a_torso_gets_the_parts_by_name_even_if_all_are_vectors(tmp_path):
    class Blind(quirks.Cockpit):
        observation_space = spaces.Dict(
            clock=quirks.Cockpit.observation_space["clock"], near=spaces.Tuple([spaces.Discrete(2, start=1)])
        )

    assert setup_of(Blind).spec.kind == "vector"
    settings = {"model.torso": quirk("cockpit_torso"), "algorithm": "ppo", "max_env_steps": 6000}
    muzero.train(Blind, run_dir=tmp_path, num_actors=0, **settings)
    agent = muzero.load(tmp_path, "latest")
    odd = [{"clock": np.array([1.7e9 + signal]), "near": (2,)} for signal in (0, 1)]
    assert [agent.act(each) for each in odd] == [0, 1]


def test_a_part_that_is_not_finite_is_a_fault():
    class Broken(quirks.Cockpit):
        def show(self, signal):
            return super().show(signal) | {"clock": np.array([np.nan])}

    with pytest.raises(muzero.InputError, match="NaN or infinite"):
        setup_of(Broken)


def remembering(observations, actions, next_observations):
    return next_observations["clock"][:, 0] - observations["clock"][:, 0]


def test_a_reward_bonus_gets_the_parts_by_name():
    _, spec, source = setup_of(COCKPIT)
    env = quirks.Cockpit()
    env.time, encode = 1, check_env(source, 1).env.encode
    before, after = (encode(env.show(signal))[None] for signal in (0, 1))
    assert RewardBonus(f"{__file__}:remembering", spec.parts)(before, np.zeros(1), after) == [1]


def test_the_reading_of_one_part_or_of_all_can_be_set():
    assert setup_of(COCKPIT, env={"parts": '{camera = {observation_kind = "grid"}}'}).spec.parts[0].shape == (
        64,
        90,
        3,
    )
    assert setup_of(COCKPIT, env={"observation_kind": "vector"}).spec.shape == (3 * 64 * 90 + 1 + 2 + 15,)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        (COCKPIT, {"env.parts": {"lens": {}}}, "names 'lens', but the observation's parts are"),
        (COCKPIT, {"env.parts": {"camera": {"channels": "middle"}}}, "'first' or 'last'"),
        (COCKPIT, {"env.parts": {"camera": {"chanels": "last"}}}, "env.parts.camera.chanels"),
        (COCKPIT, {"model.kind": "resnet"}, "needs board or image"),
        ("cartpole", {"env.observation_kind": "parts"}, "needs a Dict or a Tuple"),
        ("cartpole", {"env.parts": {"0": {}}}, "needs a Dict or Tuple"),
    ],
)
def test_settings_that_do_not_fit_the_parts_are_refused(name, settings, cause):
    with pytest.raises(muzero.InputError, match=cause):
        setup_of(name, **settings)


def test_the_same_settings_resume_a_run_and_another_can_start_from_it(tmp_path):
    env = {"parts": {"camera": {"observation_kind": "grid"}}, "scaling": "robust"}
    quick = {"num_actors": 0, "evaluation.episodes": 1, "self_play.envs": 1}
    muzero.train(
        COCKPIT, run_dir=tmp_path / "a", max_env_steps=4, **{f"env.{k}": v for k, v in env.items()}, **quick
    )
    assert (
        muzero.train(
            resume=tmp_path / "a", max_env_steps=8, **{f"env.{k}": v for k, v in env.items()}
        ).env_steps
        == 8
    )
    with pytest.raises(muzero.InputError, match=r"env\.parts cannot change"):
        muzero.train(resume=tmp_path / "a", **{"env.parts": {"camera": {"scaling": "plain"}}})
    muzero.train(COCKPIT, run_dir=tmp_path / "b", init_from=tmp_path / "a", max_env_steps=4, **quick)
    assert muzero.load(tmp_path / "b").config.env.parts == muzero.load(tmp_path / "a").config.env.parts
