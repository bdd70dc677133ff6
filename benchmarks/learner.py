"""Updates per second of the learner and of a plain eager step, and batches per second from replay.

python benchmarks/learner.py cartpole lunarlander connect4 pong
python benchmarks/learner.py --device cuda pong
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import rates

from muzero.config.layers import make_layer
from muzero.records import Job
from muzero.runtime.resolve import for_new_run
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay

sys.path.append(str(Path(__file__).parents[1]))
from tests.reference_learner import PlainLearner

GROUP = 8


def warmed_up(env: str, device: str = "cpu", **settings: Any) -> tuple[Any, Learner, Replay]:
    setup = for_new_run(make_layer({"env": env, "num_actors": 0, **settings}))
    config, spec, source = setup
    learner, replay, actor = (
        Learner(config, spec, device=device),
        Replay(config, spec),
        SelfPlay(config, source, 0, 0),
    )
    actor.load(learner.weights())
    for _ in range(20):
        replay.deliver(actor.work(Job(128, 0, None))[0])
    return setup, learner, replay


def measure(env: str, device: str) -> dict[str, Any]:
    # The plain step has only torch's optimisers, and no augmentation.
    plain = {"optimizer": "adamw", "augment": False} if device == "cpu" else {"cuda_graphs": True}
    (config, spec, _), learner, replay = warmed_up(env, device, learner=plain)
    rng = np.random.default_rng(0)
    batches = [replay.memory.sample(0, rng) for _ in range(GROUP)]
    learner.learn(batches)
    jobs = {
        "learner": lambda: learner.learn(batches),
        "replay": lambda: [replay.memory.sample(0, rng) for _ in range(GROUP)],
    }
    if device == "cpu":
        rival = PlainLearner(config, spec, learner.state_dict())
        jobs["plain"] = lambda: [rival.update(batch) for batch in batches]
    found = {name: round(GROUP * rate, 1) for name, rate in rates(jobs, seconds=0.4).items()}
    if device == "cpu":
        return {"env": env, **found, "ratio": round(found["learner"] / found["plain"], 2)}
    return {
        "env": env,
        **found,
        "gpu_busy": round(kernel_seconds(jobs["learner"]) / GROUP * found["learner"], 2),
    }


def kernel_seconds(job: Any) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        job()
    return sum(event.device_time for event in profile.events() if "Memcpy HtoD" not in event.name) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="*", default=["cartpole", "lunarlander", "tictactoe", "connect4"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    for env in options.envs:
        print(json.dumps(measure(env, options.device)), flush=True)


if __name__ == "__main__":
    main()
