import dataclasses

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from muzero.accel.compiled import CompiledStep
from muzero.agents.inference import Inference
from muzero.agents.models import make_plan
from muzero.agents.muzero.model import WorldModel
from muzero.records import REWARD, EnvSpec, Positions, Weights
from tests.helpers import config_of, toy

VECTOR = EnvSpec("vector", "vector", (5,), "float32", 3)
BOARD = EnvSpec("board", "board", (6, 7, 4), "float32", 7, num_players=2, return_bounds=(-1, 1))
IMAGE = EnvSpec("image", "image", (84, 70, 1), "uint8", 18)
RESNET = {"kind": "resnet", "torso_blocks": 1, "dynamics_blocks": 2}
STACKED = {"stacked_frames": 3, "stacked_actions": 2}
CASES = {
    "mlp": (VECTOR, {}, {}),
    "odd sizes": (
        VECTOR,
        {"latent": 7, "hidden": 33, "bins": 4, "torso_blocks": 2, "dynamics_blocks": 1},
        STACKED,
    ),
    "robust": (VECTOR, {}, {"scaling": "robust", **STACKED}),
    "robust board": (BOARD, {**RESNET, "latent": 5}, {"scaling": "robust"}),
    "float64": (dataclasses.replace(VECTOR, dtype="float64"), {}, {"scaling": "robust"}),
    "grid": (dataclasses.replace(IMAGE, kind="grid"), {**RESNET, "latent": 8}, {}),
    "mlp on a board": (BOARD, {}, {}),
    "board": (BOARD, {**RESNET, "latent": 32}, {}),
    "odd channels": (BOARD, {**RESNET, "latent": 5}, {}),
    "image": (IMAGE, {**RESNET, "latent": 16}, STACKED),
    "convolutions": (IMAGE, {"filters": 16}, {"scaling": "background", **STACKED}),
    "categories": (dataclasses.replace(BOARD, categories=(3, 200)), {"filters": 5, "embedding": 7}, STACKED),
    "wide categories": (
        dataclasses.replace(BOARD, categories=(0, 255), dtype="float64"),
        {"embedding": 3},
        {},
    ),
    "min-max": (BOARD, {**RESNET, "latent": 5, "latent_norm": "min-max"}, {}),
    "action values": (VECTOR, {"action_values": True}, {}),
    "own torso": (VECTOR, {"torso": toy("torso")}, STACKED),
    "value prefix": (IMAGE, {**RESNET, "latent": 8, "value_prefix": 2}, {}),
}


def random_model(case, count):
    spec, model_settings, env = CASES[case]
    config, rng = config_of(model=model_settings, env=env), np.random.default_rng(0)
    torch.manual_seed(0)
    model = WorldModel(config, spec).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    positions = Positions(
        rng.integers(256, size=(count, *model.input_shape)).astype(spec.dtype),
        rng.integers(-1, spec.num_actions, (count, config.env.stacked_actions)),
        np.ones((count, spec.num_actions), bool),
    )
    model.standardise.observe(torch.tensor(rng.uniform(0, 40, (9, *model.input_shape))), 1.0)
    for head in (model.value, model.reward):
        head.cover(3.0)
    return model, Inference(config, spec, Weights(0, model.arrays(), make_plan(config, spec)), 3), positions


@pytest.mark.parametrize("count", [1, 8, 59])
@pytest.mark.parametrize("case", CASES)
def test_inference_equals_the_torch_model(case, count):
    model, inference, positions = random_model(case, count)
    assert isinstance(inference._later[0], CompiledStep) == (case != "value prefix")
    state, outputs = model.initial(
        torch.tensor(positions.observation).float(), torch.tensor(positions.past_actions)
    )
    assert_allclose(inference.initial(positions), outputs, atol=3e-4)
    rng, states = np.random.default_rng(1), [state]
    for node in (1, 2, 3):
        parents, actions = rng.integers(node, size=count), rng.integers(positions.legal.shape[1], size=count)
        state, outputs = model.recurrent(
            torch.stack(states)[parents, range(count)], torch.tensor(actions)[:, None]
        )
        states.append(state)
        assert_allclose(inference.expand(parents, actions, node), outputs, atol=3e-4)


@pytest.mark.parametrize("case", ["mlp", "board"])
def test_a_samples_outputs_do_not_depend_on_its_batch(case):
    _, inference, positions = random_model(case, 23)
    together = inference.initial(positions)
    for index in (0, 13, 22):
        assert_array_equal(inference.initial(positions.part(slice(index, index + 1)))[0], together[index])


def test_search_gets_the_rewards_that_a_value_prefix_was_trained_on():
    model, inference, positions = random_model("value prefix", 4)
    inference.initial(positions)
    latent = model.represent(
        torch.tensor(positions.observation).float(), torch.tensor(positions.past_actions)
    )
    moves, rewards = [], []
    for node in (1, 2, 3):
        latent, move = model.dynamics(latent, model.embed(torch.full((4, 1), node)))
        moves.append(model.move_neck(move))
        rewards.append(inference.expand(np.full(4, node - 1), np.full(4, node), node)[:, REWARD].copy())
    prefixes = model.reward.expectation(model.reward_logits(torch.stack(moves)))[..., 0]
    assert_allclose(model.reward_targets(torch.tensor(np.array(rewards))), prefixes, atol=1e-5)
