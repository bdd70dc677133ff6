"""Simulations per second of self-play's search and of the best peer, on one core and the same weights.

python benchmarks/search.py --json
pip install --no-deps --target DIR LightZero && python benchmarks/search.py --lightzero DIR
"""

import argparse
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

if __name__ == "__main__" and "cuda" not in sys.argv and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # before any library sizes its thread pool
    os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import numpy as np
import torch
from peers import lightzero_search, mctx_search
from timing import rates

from muzero.accel.plan import MATMUL, WINOGRAD
from muzero.agents.models import make_plan
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.model import WorldModel
from muzero.config import Config
from muzero.config.layers import make_layer, stack
from muzero.records import EnvSpec, Positions, Weights
from muzero.search import Exploration

SIMULATIONS = 50
NETWORKS = {
    "small": (EnvSpec("small", "vector", (4,), "float32", 2), {"latent": 32, "hidden": 64}),
    "medium": (EnvSpec("medium", "vector", (128,), "float32", 18), {"latent": 128, "hidden": 256}),
    "resnet": (
        EnvSpec("resnet", "board", (6, 7, 3), "float32", 7, num_players=2, return_bounds=(-1, 1)),
        {"kind": "resnet", "latent": 32, "hidden": 64, "torso_blocks": 2, "dynamics_blocks": 2},
    ),
}


def random_model(spec: EnvSpec, trees: int, **settings: Any) -> tuple[Config, WorldModel, Weights, Positions]:
    config = stack(make_layer(settings))
    torch.manual_seed(0)
    model = WorldModel(config, spec).eval().requires_grad_(False)
    model.value.cover(1.0)
    model.reward.cover(0.1)
    for parameter in model.parameters():  # heads begin at zero, where every action ties
        parameter += 0.05 * torch.randn_like(parameter)
    observation = np.random.default_rng(0).normal(size=(trees, *spec.shape)).astype(np.float32)
    positions = Positions(
        observation, np.zeros((trees, 0), np.int64), np.ones((trees, spec.num_actions), bool)
    )
    return config, model, Weights(0, model.arrays(), make_plan(config, spec)), positions


def flops_of(weights: Weights) -> int:
    """Of one simulation's matrix products, with convolutions counted as direct ones."""
    products = [op for op in weights.plan.recurrent.operations if op.code in (MATMUL, WINOGRAD)]
    return sum(2 * op.output.cells * weights.arrays[op.parameters[0]].size for op in products)


def measure(rule: str, network: str, trees: int, device: str, lightzero: Path | None) -> dict[str, Any]:
    spec, shape = NETWORKS[network]
    config, model, weights, positions = random_model(
        spec, trees, search={"rule": rule}, model={**shape, "bins": 21}
    )
    policy, explore = (
        SearchPolicy(config, spec, weights, SIMULATIONS, device),
        Exploration(np.random.default_rng(0)),
    )
    root = policy.model.initial(positions).copy()
    jobs = {"mctx": mctx_search(rule, weights, positions, SIMULATIONS, root)}
    if lightzero:
        jobs["LightZero"] = lightzero_search(lightzero, rule, model, positions, SIMULATIONS)
    square = torch.randn(1024, 1024)
    found = rates(
        {
            "ours": lambda: policy.decide(positions, explore),
            "torch": lambda: square @ square,
            "numpy": lambda: square.numpy() @ square.numpy(),
            **jobs,
        }
    )
    peers = {name: round(found[name] * trees * SIMULATIONS) for name in jobs}
    ours, best = round(found["ours"] * trees * SIMULATIONS), max(peers, key=peers.__getitem__)
    row = {"case": f"{rule} {network} {trees}", "ours": ours, "best_peer": peers[best], "peer": best}
    if device == "cpu":
        row |= {
            "flops": flops_of(weights),
            "sgemm_flops_per_second": round(max(found["torch"], found["numpy"]) * 2 * 1024**3),
        }
    return row | {"peers": peers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--lightzero", type=Path, metavar="DIR", help="where LightZero is installed")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--trees", type=int, nargs="+", default=[16, 256])
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    options = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    for rule, network, trees in itertools.product(["puct", "gumbel"], options.networks, options.trees):
        rows.append(row := measure(rule, network, trees, options.device, options.lightzero))
        peers = ", ".join(f"{name} {rate:,}" for name, rate in row["peers"].items())
        line = f"{row['case']:18} {row['ours']:>10,}  {row['ours'] / row['best_peer']:5.2f}x  {peers}"
        if "flops" in row:
            peak = row["sgemm_flops_per_second"]
            share = row["ours"] * row["flops"] / peak
            line += f"  {row['flops']:,} flops each: {share:.0%} of {peak / 1e9:.0f} GFLOP/s"
        print(line, file=sys.stderr if options.json else sys.stdout, flush=True)
    if options.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
