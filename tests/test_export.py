import os
import runpy
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Text, Tuple
from numpy.testing import assert_allclose

import muzero
from muzero.agents.models import make_model
from muzero.api import exporting
from muzero.cli import main
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Line
from tests import quirks
from tests.helpers import ROOT, quirk, toy
from tests.test_learning import positions

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime


def own_observations(agent):
    """Three of them, as the env gives them and as the model reads them."""
    env = agent.env
    if env.spec.return_bounds:
        states = [env.follow(Line(0, [0, 1, 2][:count])) for count in range(3)]
        players = np.array([state.current_player() for state in states])
        raw = {"observation": np.float32([state.observation_tensor() for state in states]), "player": players}
        return raw, env.positions(states).observation
    space, stacked = env.encode.space, agent.config.env.stacked_frames
    space = gym.spaces.Box(-1, 1, space.shape) if space.dtype == np.float32 else space
    space.seed(0)
    raw = [[space.sample() for _ in range(stacked)] for _ in range(3)]
    frames = np.array([np.concatenate([env.encode(each) for each in stack], -1) for stack in raw])
    return {"observation": np.array(raw) if stacked > 1 else np.array(raw)[:, 0]}, frames


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("FrozenLake-v1", {"model.value_prefix": 2}),
        ("pong", {"model.latent": 8, "env.stacked_actions": 2}),
        ("connect4", {"algorithm": "alphazero", "model.latent": 8, "evaluation.opponents": ["random"]}),
        ("2048", {}),
        ("pendulum", {}),
        ("cartpole", {"algorithm": "stochastic-muzero"}),
        ("cartpole", {"model.core": "lstm", "model.value_prefix": 2, "env.stacked_actions": 2}),
        (quirk("Shaft"), {"model.latent": 8, "algorithm": "a2c", "model.core": "gru"}),
        (toy("Lamp"), {"algorithm": "ppo", "model.core": "lstm", "env.image_size": 16}),
    ],
)
def test_onnx_equals_torch_from_the_envs_own_observations(tmp_path, monkeypatch, name, settings):
    quick = {"evaluation.episodes": 1, "self_play.envs": 1, "evaluation.simulations": 1}
    limit = {} if name == "connect4" else {"env.max_episode_steps": 5}
    muzero.train(name, run_dir=tmp_path / "run", num_actors=0, max_env_steps=1, **quick, **limit, **settings)
    agent, rng = muzero.load(tmp_path / "run"), np.random.default_rng(0)
    model, (given, frames) = (
        make_model(agent.config, agent.env.spec).requires_grad_(False),
        own_observations(agent),
    )
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    model.standardise.observe(
        torch.tensor(frames)
        + 20 * (frames.dtype == np.uint8) * torch.rand(frames.shape)
        + torch.rand(frames.shape),
        1.0,
    )
    for head in (model.value, model.reward) if agent.config.searches else ():
        head.cover(2.0)
    if agent.config.model.action_values:
        model.action_value.head.spread.fill_(3)
    if not agent.config.searches:
        model.value.spread.fill_(3)
    agent.weights = agent.weights._replace(arrays=model.arrays())
    monkeypatch.setattr(exporting, "load_run", lambda *_, **__: agent)
    files = muzero.export(tmp_path / "run", tmp_path / "out")
    assert str(ROOT).encode() not in files[0].read_bytes()

    def run(step, **inputs):
        session = onnxruntime.InferenceSession(tmp_path / "out" / f"{step}.onnx")
        outputs = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})
        return dict(zip([each.name for each in session.get_outputs()], outputs))

    def check(found, **expected):
        assert found.keys() == expected.keys()
        for key, value in expected.items():
            # Pillow rounds a few pixels the other way.
            assert_allclose(found[key], value, atol=2e-2 if name == "pong" else 1e-3, err_msg=key)

    past, memory = (
        rng.integers(-1, 2, (3, 2)),
        rng.normal(size=(3, agent.config.model.memory_size)).astype(np.float32),
    )
    found, end = (
        run("initial", **given, past_actions=past, memory=memory),
        LOGITS + agent.env.spec.policy_size,
    )
    state, outputs = model.initial(torch.tensor(frames).float(), torch.tensor(past))
    if not agent.config.searches:
        features, memory = model.remember(state, torch.tensor(memory))
        outputs = model.outputs(features)
        check(found, policy=outputs[:, LOGITS:], value=3 * outputs[:, VALUE], next_memory=memory)
        return
    carried = {}
    if model.core:
        state, outputs, carried["next_memory"] = model.recall(state, torch.tensor(memory))
    check(found, policy=outputs[:, LOGITS:end], value=outputs[:, VALUE], state=state, **carried)
    assert len(files) == (3 if name == "connect4" else 4)
    if name != "connect4":
        action = model.any_action() + torch.arange(3)[:, None] % (2 if name == "cartpole" else 3)
        found = run("recurrent", state=state.numpy(), action=action.numpy())
        if (
            model.trust and not model.chance
        ):  # with these, the export gives the reward and the discount that search uses
            trust, action_value = found.pop("trust"), found.pop("action_value")
            found["reward"] = trust * found["reward"] + (1 - trust) * action_value
            found["discount"] = trust * found["discount"]
        state, outputs = model.recurrent(state, action)
        columns = {"reward": outputs[:, REWARD], "discount": outputs[:, DISCOUNT], "value": outputs[:, VALUE]}
        chance = {"chance": outputs[:, end : end + 16]} if model.chance else {}
        if model.chance and model.trust:
            chance |= {"trust": outputs[:, -2], "action_value": outputs[:, -1]}
        check(found, policy=outputs[:, LOGITS:end], next_state=state, **columns, **chance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "observations"),
    [
        (quirks.Clock, np.array([[1.7e9, 1.7e12], [1.7e9 + 1, 1.7e12]])),
        (lambda: quirks.Spaced(gym.spaces.Discrete(10**12, start=-5)), np.array([-5, 999_999_999_123])),
        (
            lambda: quirks.Spaced(gym.spaces.Box(0, 1, (9, 3, 3))),
            np.float32(np.linspace(0, 1, 162).reshape(2, 9, 3, 3)),
        ),
    ],
)
def test_onnx_reads_observations_as_the_agent_does(tmp_path, env, observations):
    muzero.train(env, run_dir=tmp_path, num_actors=0, max_env_steps=900)
    agent, session = muzero.load(tmp_path), onnxruntime.InferenceSession(muzero.export(tmp_path, tmp_path)[0])
    (states,) = session.run(["state"], {"observation": observations})
    agent.policy.model.initial(positions(agent, [agent.env.view(each, {}) for each in observations]))
    assert_allclose(states, agent.policy.model.root_states(), atol=1e-3)
    assert np.abs(states[0] - states[1]).max() > 0.1


def run_example(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["", *map(str, arguments)])
    return runpy.run_path(ROOT / "examples/act_from_onnx.py")


@pytest.mark.slow
@pytest.mark.parametrize(
    "parts",
    [
        {
            "a": Tuple([Discrete(10**6, start=3), Text(3)]),
            "b": MultiDiscrete([3, 5000]),
            "c": Box(0, 1, (2,)),
        },
        {"camera": Box(0, 255, (96, 96, 3), np.uint8), "item": MultiDiscrete([5000]), "way": Discrete(4)},
    ],
)
def test_the_example_reads_observations_as_the_agent_does(tmp_path, monkeypatch, parts):
    space = gym.spaces.Dict(parts, seed=0)
    muzero.train(lambda: quirks.Spaced(space), run_dir=tmp_path, num_actors=0, max_env_steps=1)
    muzero.export(tmp_path, tmp_path / "out")
    agent, example = muzero.load(tmp_path), run_example(monkeypatch, tmp_path / "out")
    for observation in [space.sample() for _ in range(3)]:
        actor = example["Actor"]()
        for name, value in example["parts"](space, observation):
            actor.see(name, value)
        agent.policy.model.initial(positions(agent, [agent.reader.view(observation, {})]))
        state = example["run"]("initial.onnx", actor.given)["state"]
        assert_allclose(state, agent.policy.model.root_states(), atol=1e-3)


@pytest.mark.slow
def test_the_example_plays_a_game(tictactoe, tmp_path, monkeypatch):
    muzero.export(tictactoe, tmp_path)
    example = run_example(monkeypatch, tmp_path)
    assert example["env"].is_terminal()
    state, actor = example["make_env"]("openspiel:tic_tac_toe", False), example["Actor"]()
    for move in (0, 3, 1, 4):
        state.apply_action(move)
    actor.see("observation", example["board_of"](state))
    assert actor.act(state.legal_actions_mask()) == 2  # which wins


@pytest.mark.slow
def test_the_example_acts_from_the_files(cartpole, tmp_path):
    assert main(["export", str(cartpole), "--out", str(tmp_path)]) == 0
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/act_from_onnx.py", tmp_path], text=True
    )
    assert float(output.split()[-1]) > 60  # random play gets 22


@pytest.mark.slow
def test_a_game_with_seats_has_a_column_for_each(tmp_path):
    settings = {"evaluation": {"episodes": 1, "opponents": ["random"]}, "replay.warmup_steps": 100}
    muzero.train(
        "openspiel:pig(players=3,winscore=10)",
        run_dir=tmp_path,
        num_actors=0,
        max_env_steps=800,
        **settings,
    )
    muzero.export(tmp_path, tmp_path / "out")
    agent = muzero.load(tmp_path)
    states = [agent.env.follow(Line(0, [1] * count)) for count in range(3)]
    given = {
        "observation": np.float32([state.observation_tensor() for state in states]),
        "player": np.array([state.current_player() for state in states]),
    }
    (value,) = onnxruntime.InferenceSession(tmp_path / "out/initial.onnx").run(["value"], given)
    assert_allclose(value, agent.policy.model.initial(agent.env.positions(states))[:, -3:], atol=1e-4)
    outputs = onnxruntime.InferenceSession(tmp_path / "out/recurrent.onnx").get_outputs()
    assert value.std() > 1e-3 and {each.name for each in outputs if each.shape[1:] == [3]} == {
        "value",
        "reward",
        "discount",
    }
