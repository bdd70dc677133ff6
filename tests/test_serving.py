"""Exported agents, and acting on batches."""

import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import muzero
from muzero.envs.interface import Interface
from muzero.runs.files import pack, unpack
from tests import quirks, toys
from tests.helpers import ROOT, quirk, toy

QUICK = {"num_actors": 0, "max_env_steps": 700, "evaluation.episodes": 1, "replay.warmup_steps": 300}
TORSO = f"{ROOT}/tests/toys.py:torso"


def episodes_of(make, count, steps):
    """[steps][count] of (observation, info), from random play."""
    found = []
    for seed in range(count):
        env = make()
        env.action_space.seed(seed)
        seen = [env.reset(seed=seed)]
        while len(seen) < steps:
            mask = seen[-1][1].get("action_mask")
            seen.append(env.step(env.action_space.sample(None if mask is None else np.int8(mask)))[::4])
        found.append(seen)
    return list(zip(*found))


def one_by_one(agent, steps):
    actions = []
    for episode in zip(*steps):
        agent.reset()
        actions.append([agent.act(*each) for each in episode])
    return np.swapaxes(actions, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "make", "settings"),
    [
        (
            toy("Masked"),
            toys.Masked,
            {"env.max_episode_steps": 9, "env.action_repeat": 2, "env.stacked_actions": 1},
        ),
        (toy("Aim"), toys.Aim, {"model.core": "gru", "model.torso": TORSO}),
        (toy("Dials"), toys.Dials, {"algorithm": "stochastic-muzero", "env.stacked_frames": 2}),
        (quirk("Clock"), quirks.Clock, {"algorithm": "ppo", "model.core": "lstm", "max_env_steps": 3000}),
    ],
)
def test_an_export_and_a_batch_act_as_the_run_does(tmp_path, name, make, settings):
    muzero.train(name, run_dir=tmp_path / "run", **QUICK | settings)
    muzero.export(tmp_path / "run", tmp_path / "out")
    steps, agent = episodes_of(make, 12, 4), muzero.load(tmp_path / "run")
    expected = one_by_one(agent, steps)
    assert len(np.unique(expected)) > 1
    assert_allclose(one_by_one(muzero.load(tmp_path / "out"), steps), expected, atol=1e-3)
    agent.reset()
    for step, wanted in zip(steps, expected):  # in another order each time
        order = np.random.default_rng(len(wanted)).permutation(12)
        observations, infos = zip(*(step[row] for row in order))
        assert_allclose(agent.act_batch(list(observations), infos, order.tolist()), wanted[order], atol=1e-5)
    agent.reset([3])
    assert_allclose(agent.act_batch(*([each] for each in steps[0][3]), [3]), expected[0, 3:4], atol=1e-5)
    example = [sys.executable, ROOT / "examples/act_from_onnx.py", tmp_path / "out", name]
    assert subprocess.check_output(example, text=True).startswith("Return: ")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """Its env's file is gone before it is exported."""
    folder = tmp_path_factory.mktemp("exported")
    shutil.copy(ROOT / "tests/toys.py", folder / "gone.py")
    muzero.train(f"{folder}/gone.py:Alternating", run_dir=folder / "run", **QUICK | {"max_env_steps": 1500})
    (folder / "gone.py").unlink()
    muzero.export(folder / "run", folder / "out")
    return folder / "out"


@pytest.mark.slow
def test_it_searches_with_no_env_torch_or_ray(exported):
    program = f"""
import sys
sys.modules["torch"] = sys.modules["ray"] = None
import muzero
agent = muzero.load({str(exported)!r}, simulations=9)
print(agent.act_batch([[0, 0], [1, 1], [2, 0]]).tolist(), agent.analyse([0, 0]).visits.sum())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[0, 1, 0] 9\n"
    assert muzero.load(exported.with_name("run")).act([1, 1]) == 1


@pytest.mark.slow
def test_model_json_gives_every_shape(exported):
    files = json.loads((exported / "model.json").read_text())["files"]
    assert files["initial.onnx"]["inputs"] == {"observation": {"shape": ["batch", 2], "dtype": "float32"}}
    assert files["recurrent.onnx"]["inputs"]["action"] == {"shape": ["batch", 1], "dtype": "int64"}
    assert files["recurrent.onnx"]["outputs"]["next_state"] == files["initial.onnx"]["outputs"]["state"]


@pytest.mark.slow
def test_a_bundle_that_names_code_runs_none(exported, tmp_path):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    state = unpack((exported / "agent.safetensors").read_bytes())
    state["config"] = state["config"].replace('torso = "none"', f'torso = "{tmp_path}/planted.py:torso"')
    state["config"] = state["config"].replace(f"{exported.parent}/gone.py", f"{tmp_path}/planted.py")
    (tmp_path / "agent.safetensors").write_bytes(pack(state))
    assert muzero.load(tmp_path).act([1, 1]) == 1
    for content in (pack(state | {"graphs": state["graphs"] | {"initial": None}}), pack(state)[:999]):
        (tmp_path / "agent.safetensors").write_bytes(content)
        with pytest.raises(muzero.InputError, match="Cannot read"):
            muzero.load(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_game_whose_file_is_gone_takes_its_rules_from_the_position(tmp_path):
    name, run, out = f"{ROOT}/examples/stones.py", tmp_path / "run", tmp_path / "out"
    copy = shutil.copy(name, tmp_path)
    muzero.train(f"{copy}:Stones", algorithm="alphazero", run_dir=run, **QUICK | {"max_env_steps": 2500})
    states = [runpy.run_path(name)["Stones"]() for _ in range(4)]
    for action, state in enumerate(states[:3]):
        state.apply_action(action)
    expected = list(map(muzero.load(run).act, states))
    described = muzero.export(run, tmp_path / "with the file")[1].read_text()
    with pytest.raises(muzero.InputError, match="no rules"):  # which would import its maker's file
        assert muzero.load(tmp_path / "with the file").policy
    Path(copy).unlink()
    assert muzero.export(run, out)[1].read_text() == described
    for folder in (run, out):
        with pytest.raises(muzero.InputError, match="no rules"):
            assert muzero.load(folder).policy
        assert_equal(muzero.load(folder).act_batch(states), expected)
    with pytest.raises(muzero.InputError, match="Cannot import"):
        muzero.evaluate(run)
    example = [sys.executable, ROOT / "examples/act_from_onnx.py", out, f"{name}:Stones"]
    assert subprocess.check_output(example, text=True) in ("Return: 1\n", "Return: -1\n")


def test_a_vector_envs_batch_is_taken_and_a_bad_row_is_named(tmp_path):
    muzero.train(
        toy("Masked"), run_dir=tmp_path, num_actors=0, max_env_steps=1, **{"env.max_episode_steps": 3}
    )
    agent, envs = muzero.load(tmp_path), gym.vector.SyncVectorEnv([toys.Masked] * 9)
    observations, infos = envs.reset(seed=0)
    for _ in range(3):  # the env asserts that each is legal
        observations, *_, infos = envs.step(agent.act_batch(observations, infos))
    observations["extras"][0][4] = np.nan
    with pytest.raises(muzero.InputError, match="NaN or infinite, in row 4"):
        agent.act_batch(observations, infos)
    with pytest.raises(muzero.InputError, match="9 observations, but 1 infos"):
        agent.act_batch(observations, [{}])


def test_spaces_are_kept_exactly():
    spaces = gym.spaces
    inner = [
        spaces.Discrete(3, start=-1),
        spaces.MultiBinary([2, 2]),
        spaces.MultiDiscrete([[2, 3]], start=[[1, 0]]),
    ]
    pairs = [("z", spaces.Tuple(inner)), (1, spaces.Box(0, 255, (4, 4), np.uint8))]
    actions = spaces.Box(np.float32([0.1, -np.inf]), np.float32([np.inf, 7]))
    interface = Interface(spaces.Dict(pairs), actions, True, 1, ("a", 2))
    found = Interface.from_json(interface.as_json())
    assert found == interface and list(found.observation_space) == ["z", 1]
