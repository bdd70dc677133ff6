"""Stable-Baselines3's default SAC on the suite's MuJoCo tasks: seconds from process start, and fresh scores.

python benchmarks/sac.py Hopper-v5 --seed 0
"""

import argparse
import json
import time

import psutil
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from suite_tasks import TASKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=[name for name, task in TASKS.items() if task.family == "mujoco"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    task = TASKS[options.task]
    torch.set_num_threads(1)
    model = SAC("MlpPolicy", options.task, seed=options.seed, device="cpu").learn(task.steps)
    seconds = round(time.time() - psutil.Process().create_time())
    envs = make_vec_env(options.task, task.episodes, seed=1000 + options.seed)
    score = round(float(evaluate_policy(model, envs, task.episodes)[0]), 1)
    print(json.dumps({"task": options.task, "seed": options.seed, "seconds": seconds, "fresh_return": score}))


if __name__ == "__main__":
    main()
