"""Times away from the usual sizes: one tree, deep searches, many actions, pixels, saving and resuming.

python benchmarks/extremes.py
"""

import contextlib
import dataclasses
import functools
import io
import tempfile
import time
from pathlib import Path

import numpy as np
import pyspiel
import torch
from search import NETWORKS, random_model
from timing import rates

import muzero
from muzero.agents.muzero.acting import SearchPolicy
from muzero.records import EnvSpec
from muzero.runs.checkpoints import Checkpoints


def search_case(name: str, spec: EnvSpec, model: dict, trees: int, simulations: int) -> None:
    found = []
    for rule in ("puct", "gumbel"):
        config, _, weights, positions = random_model(spec, trees, model=model, search={"rule": rule})
        policy = SearchPolicy(config, spec, weights, simulations)
        rate = rates({"": functools.partial(policy.decide, positions)}, rounds=3)[""]
        depths = [0]
        for parent in policy.search.tree.nodes["parent"][0, 1:]:
            depths.append(depths[parent] + 1)
        found.append(f"{rule} {1e6 / rate / trees / simulations:6.2f} us at depth {np.mean(depths):4.1f}")
    print(f"{name:14} {trees:2} trees, {simulations:4} simulations: ", ", ".join(found), flush=True)


def timed(label: str, job: object) -> object:
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        result = job()
    print(f"{label}: {time.perf_counter() - started:.3f} s", flush=True)
    return result


def main() -> None:
    torch.set_num_threads(1)
    (small, shape), (medium, wide) = NETWORKS["small"], NETWORKS["medium"]
    for trees, simulations in [(1, 50), (16, 50), (16, 800), (16, 3200)]:
        search_case("small", small, shape, trees, simulations)
    for actions in (18, 1000, 4000):
        for simulations in (50, 800):
            search_case(
                f"{actions} actions", dataclasses.replace(medium, num_actions=actions), wide, 16, simulations
            )
    pixels = {"kind": "resnet", "latent": 32, "torso_blocks": 1, "dynamics_blocks": 1}
    search_case("pixels", EnvSpec("pixels", "image", (84, 84, 4), "uint8", 6), pixels, 16, 50)

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        muzero.train("connect4", run_dir=folder, num_actors=0, max_env_steps=1, evaluation={"episodes": 1})
        agent = muzero.load(folder)
    state = pyspiel.load_game("connect_four").new_initial_state()
    print(f"A Connect Four move, 300 simulations: {1 / rates({'': lambda: agent.act(state)})['']:.3f} s")

    with tempfile.TemporaryDirectory() as folder:
        idle = {"replay.warmup_steps": 20_000, "search.simulations": 1, "evaluation.episodes": 1}
        timed(
            "20,000 steps of pixel Pong",
            lambda: muzero.train(
                "pong",
                run_dir=folder,
                num_actors=0,
                max_env_steps=20_000,
                **idle,
                **{"env.max_episode_steps": 200},
            ),
        )
        size = sum(path.stat().st_size for path in Path(folder).glob("checkpoints/*")) / 1e6
        timed(f"Reading and checking its {size:.0f} MB", Checkpoints(Path(folder)).latest)
        timed("Resuming, evaluating and saving it", lambda: muzero.train(resume=folder))


if __name__ == "__main__":
    main()
