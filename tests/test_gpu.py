"""The CUDA paths against the CPU's. All but the simulator's test need a GPU.

MUZERO_TEST_GPUS=1 pytest -m "" tests/test_gpu.py
"""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal

import muzero
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.trainer import UnrollTrainer
from muzero.records import Weights
from muzero.search import Exploration
from tests.helpers import ROOT, config_of, played_batches, toy
from tests.test_networks import CASES, random_model

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.mark.slow
def test_the_gpus_tree_kernels_equal_the_cpus_in_the_simulator():
    program = """
import types
import numpy as np
from numba.cuda.simulator import kernel
from muzero.search import Exploration
from muzero.search import cuda_kernels
from muzero.search import search
from tests.reference_search import TableModel
from tests.test_search import random_legal, searcher

def results():
    rng = np.random.default_rng(0)
    model, legal = TableModel.random(rng, 5, two_players=True), random_legal(rng, 8, 5)
    return [
        model.search(searcher(rule, 20, 5), np.arange(8), legal, Exploration(rng))
        for rule in ("puct", "gumbel")
    ]

on_cpu = results()
kernel.FakeWithinKernelCUDAArray = lambda array: array._ary  # compiled helpers take plain arrays
search.kernels = types.SimpleNamespace(
    advance=cuda_kernels.advance[2, 4], read_roots=cuda_kernels.read_roots[2, 4]
)
for simulated, real in zip(results(), on_cpu):
    for field in ("action", "policy", "value", "visits"):
        np.testing.assert_allclose(getattr(simulated, field), getattr(real, field), atol=1e-5)
"""
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, env=environment, check=True)


@needs_gpu
@pytest.mark.parametrize("rule", ["puct", "gumbel"])
@pytest.mark.parametrize("case", ["mlp", "board", "image", "own torso", "value prefix", "action values"])
def test_search_on_the_gpu_agrees_with_the_cpu(case, rule, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    spec, shape, env = CASES[case]
    config = config_of(model=shape, env=env, search={"rule": rule})
    model, _, positions = random_model(case, 100)
    policies = [
        SearchPolicy(config, spec, Weights(0, model.arrays()), 20, device) for device in ("cpu", "cuda")
    ]
    for call, count in enumerate([100, 70, 100, 5, 90, 100, 80]):  # past the capture, and other sizes
        model.policy.bias += torch.randn_like(model.policy.bias)
        model.value.cover(10.0 * (call == 6))
        results = []
        for policy in policies:
            policy.load(Weights(call, model.arrays()))
            some = positions.part(slice(count))
            results.append(policy.decide(some, Exploration(np.random.default_rng(call))))
        same = (results[0].visits == results[1].visits).all(1)
        assert same.mean() >= 0.8  # rounding decides near ties
        assert np.median(np.abs(results[0].value - results[1].value)) < 1e-3


@needs_gpu
@pytest.mark.parametrize(
    ("name", "settings", "tolerance"),
    [
        ("cartpole", {}, 1e-2),
        ("cartpole", {"learner.optimizer": "muon", "model.value_prefix": 2}, 1e-2),
        ("cartpole", {"algorithm": "stochastic-muzero"}, 1e-2),
        ("cartpole", {"model.core": "gru"}, 1e-2),
        ("cartpole", {"model.action_values": False}, 1e-2),
        ("Pendulum-v1", {}, 1e-2),
        (toy("Dials"), {}, 1e-2),
        (toy("Lamp"), {}, 0.1),
    ],
)
@pytest.mark.parametrize("graphs", [False, True])
def test_updates_on_the_gpu_agree_with_the_cpu(name, settings, tolerance, graphs):
    (config, spec, _), batches = played_batches(
        name, 12, **settings, **{"learner.target_interval": 5, "learner.cuda_graphs": graphs}
    )
    losses = []
    for device in ("cpu", "cuda"):
        trainer = UnrollTrainer(config, spec, np.random.default_rng(0), device)
        losses.append(
            [metrics["loss"] for _, metrics in trainer.update(batches[:7]) + trainer.update(batches[7:])]
        )
    assert_allclose(*losses, rtol=tolerance)
    state = trainer.state_dict()
    restored = UnrollTrainer(config, spec, np.random.default_rng(1), "cuda")
    restored.load_state_dict(state)
    assert_equal(restored.state_dict(), state)


@needs_gpu
def test_a_run_learns_on_the_gpu_and_resumes_on_the_cpu(tmp_path):
    settings = {"num_actors": 0, "target_return": 1, "max_env_steps": 5000}
    assert muzero.train(toy("Lamp"), run_dir=tmp_path, self_play={"gpus": 1}, **settings).status == "solved"
    on_cpu = {"self_play": {"gpus": 0}, "learner": {"device": "cpu"}}
    assert muzero.train(resume=tmp_path, **on_cpu).status == "solved"


@needs_gpu
@pytest.mark.parametrize("algorithm", ["ppo", "impala", "a2c"])
def test_an_actor_critic_learns_on_the_gpu(algorithm, tmp_path):
    settings = {"num_actors": 0, "target_return": 1, "max_env_steps": 30_000, "learner": {"device": "cuda"}}
    assert muzero.train(toy("Lamp"), algorithm=algorithm, run_dir=tmp_path, **settings).status == "solved"
