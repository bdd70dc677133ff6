"""Seconds from process start to a confirmed 475 on CartPole: our PPO, and Stable-Baselines3's default one.

python benchmarks/baselines.py
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LAUNCH = Path(__file__).parents[1] / "launch.py"
TARGET = 475


def train_peer(seed: int) -> None:
    """It has one thread, which is its quickest, and evaluates in batches, as ours does."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    model = PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu")
    judges = {count: make_vec_env("CartPole-v1", count, seed=1000 + seed) for count in (10, 100)}
    while not all(evaluate_policy(model, envs, count)[0] >= TARGET for count, envs in judges.items()):
        model.learn(2 * model.n_steps, reset_num_timesteps=False)


def seconds_of(*arguments: object) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return round(time.monotonic() - started, 1)


def ours(seed: int, *options: object) -> float:
    with tempfile.TemporaryDirectory() as run_dir:
        common = ["--env", "cartpole", "--algorithm", "ppo", "--seed", seed, "--run-dir", run_dir]
        seconds = seconds_of(LAUNCH, *common, *options)
        assert json.loads(Path(run_dir, "summary.json").read_text())["status"] == "solved"
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--peer", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer is not None:
        train_peer(options.peer)
        return
    rivals = {
        "Stable-Baselines3": lambda seed: seconds_of(__file__, "--peer", seed),
        "ours, one process": lambda seed: ours(seed, "--num-actors", 0),
        "ours, on Ray": ours,
    }
    times = list(zip(*([run(seed) for run in rivals.values()] for seed in options.seeds)))
    for name, seconds in zip(rivals, times):
        ratio = statistics.median(times[0]) / statistics.median(seconds)
        print(json.dumps({"who": name, "seconds": seconds, "times_as_fast": round(ratio, 2)}))


if __name__ == "__main__":
    main()
