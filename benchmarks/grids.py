"""Scores on MinAtar and MiniGrid after a fixed time: our MuZero and PPO, and Stable-Baselines3's PPO.

pip install minatar minigrid stable-baselines3
python benchmarks/grids.py
python benchmarks/grids.py --tasks freeway seaquest --agents muzero sb3 --seeds 0 1
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium

LAUNCH = Path(__file__).parents[1] / "launch.py"
MINUTES = {
    **dict.fromkeys(["breakout", "freeway", "seaquest", "asterix", "space_invaders"], 5),
    "DoorKey-5x5": 1,
    "DoorKey-8x8": 10,
}
EPISODES = 100


def make(task: str) -> gymnasium.Env:
    if task.islower():
        from minatar.gym import BaseEnv

        return BaseEnv(task, use_minimal_action_set=True)
    from minigrid.wrappers import ImgObsWrapper

    return ImgObsWrapper(gymnasium.make(f"MiniGrid-{task}-v0"))


def ours(task: str, algorithm: str, seed: int, folder: Path) -> dict[str, Any]:
    import muzero

    env = ["--env", f"{__file__}:make", "--env.kwargs", json.dumps({"task": task})]
    run = ["--algorithm", algorithm, "--seed", seed, "--max-minutes", MINUTES[task], "--run-dir", folder]
    started = time.monotonic()
    subprocess.run([*map(str, [sys.executable, LAUNCH, *env, *run])], stdout=subprocess.DEVNULL, check=True)
    seconds, summary = time.monotonic() - started, json.loads((folder / "summary.json").read_text())
    score = muzero.evaluate(folder, EPISODES, seed=1000 + seed).mean_return
    return {"seconds": round(seconds), "steps": summary["env_steps"], "score": round(score, 3)}


def peer(task: str, seed: int) -> dict[str, Any]:
    """Its default dense policy, on 8 envs and one thread. The score is that of its last weights."""
    started = time.monotonic()
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    def flat() -> gymnasium.Env:  # with a limit, since a Seaquest player that hides never dies
        env = gymnasium.wrappers.TimeLimit(make(task), 10_000)
        return gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.DtypeObservation(env, "float32"))

    torch.set_num_threads(1)
    model = PPO("MlpPolicy", make_vec_env(flat, 8, seed=seed), seed=seed, device="cpu")
    while (seconds := time.monotonic() - started) < 60 * MINUTES[task]:
        model.learn(8 * model.n_steps, reset_num_timesteps=False)
    score, _ = evaluate_policy(model, make_vec_env(flat, 10, seed=1000 + seed), EPISODES)
    return {"seconds": round(seconds), "steps": model.num_timesteps, "score": round(float(score), 3)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=MINUTES, default=MINUTES)
    parser.add_argument(
        "--agents", nargs="+", choices=["muzero", "ppo", "sb3"], default=["muzero", "ppo", "sb3"]
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for task, agent, seed in itertools.product(options.tasks, options.agents, options.seeds):
            folder = Path(options.out or scratch, f"{task}-{agent}-{seed}")
            found = peer(task, seed) if agent == "sb3" else ours(task, agent, seed, folder)
            print(json.dumps({"task": task, "agent": agent, "seed": seed, **found}), flush=True)


if __name__ == "__main__":
    main()
