"""What each part of muzero.accel earns against the best library route, on one core.

python benchmarks/acceleration.py [--no-compile]      (torch.compile needs a C++ compiler, and minutes)
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch
from learner import GROUP, warmed_up
from search import NETWORKS, SIMULATIONS, random_model
from timing import rates

from muzero.agents.muzero.acting import SearchPolicy
from muzero.exports.onnx import write_onnx
from muzero.search import Exploration
from muzero.workers.learner import Learner


class Recurrent(torch.nn.Module):
    inputs, outputs = ["state", "action"], ["next_state", "outputs"]

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.model.recurrent(*tensors)


def onnx_route(model: Any, examples: list[torch.Tensor]) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        write_onnx(Recurrent(model), examples, Path(folder, "step.onnx"))
        session = onnxruntime.InferenceSession(Path(folder, "step.onnx"), options)
    return lambda state, action: session.run(None, {"state": state, "action": action})


def torch_route(function: Any) -> Any:
    @torch.inference_mode()
    def run(state: np.ndarray, action: np.ndarray) -> list[np.ndarray]:
        return [each.numpy() for each in function(torch.from_numpy(state), torch.from_numpy(action))]

    return run


def search(network: str, trees: int, compiles: bool) -> dict[str, Any]:
    """Our tree each time, with another way to run the recurrent step."""
    spec, shape = NETWORKS[network]
    config, model, weights, positions = random_model(spec, trees, model={**shape, "bins": 21})
    examples = [torch.zeros(2, *model.latent_shape), torch.zeros(2, 1, dtype=torch.int64)]
    routes = {"onnxruntime": onnx_route(model, examples), "torch": torch_route(model.recurrent)}
    if compiles:
        torch.compiler.reset()
        routes["torch.compile"] = torch_route(torch.compile(model.recurrent, dynamic=False))

    def job(route: Any) -> Any:
        def step(sources: Any, picks: Any, actions: Any, states: Any, outputs: Any) -> None:
            state, outputs[:] = route(sources[picks, rows].reshape(-1, *model.latent_shape), actions)
            states[:trees] = state.reshape(trees, -1)

        policy, rows = SearchPolicy(config, spec, weights, SIMULATIONS), np.arange(trees)
        policy.model._later = [step] if route else policy.model._later
        return lambda explore=Exploration(np.random.default_rng(0)): policy.decide(positions, explore)  # noqa: B008

    found = rates({name: job(route) for name, route in {"ours": None, **routes}.items()})
    row = {name: round(rate * trees * SIMULATIONS) for name, rate in found.items()}
    return {"search": f"{network} {trees}", **row, "ratio": round(row["ours"] / max(map(row.get, routes)), 2)}


def learner(env: str) -> dict[str, Any]:
    (config, spec, _), ours, replay = warmed_up(env)
    batches = [replay.memory.sample(0, np.random.default_rng(seed)) for seed in range(GROUP)]
    learners = {"ours": ours, "no_tape": Learner(config, spec)}
    learners["plain"] = Learner(config.model_copy(update={"accelerate": False}), spec)
    untaped = learners["no_tape"]._trainer
    untaped._gradient_step = untaped._gradient_step._function
    found = rates({name: lambda each=each: each.learn(batches) for name, each in learners.items()}, 0.4)
    ratios = {
        f"over_{name}": round(found["ours"] / rate, 2) for name, rate in found.items() if name != "ours"
    }
    return {"learner": env, "updates_per_second": round(GROUP * found["ours"]), **ratios}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for env in ("cartpole", "lunarlander", "tictactoe"):
        print(json.dumps(learner(env)), flush=True)
    for network in NETWORKS:
        for trees in (16, 256):
            print(json.dumps(search(network, trees, not options.no_compile)), flush=True)


if __name__ == "__main__":
    main()
