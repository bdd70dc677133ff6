"""Learning from 50,000 logged steps of a rule that moves at random half the time.

python benchmarks/offline.py lunarlander pendulum shop [--online] [-- MORE ARGUMENTS]

An offline run has no env, so its last weights are the ones scored. Behaviour cloning takes its likeliest
action, or its mean. With --online: env steps to the target, from the log and from nothing.
"""

import argparse
import itertools
import json
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from learning import LAUNCH

import muzero

SHOP = Path(__file__).parents[1] / "examples/inventory.py"
EXAMPLE = runpy.run_path(str(SHOP))
STEPS, EPISODES = 50_000, 100


def swing_up(observation: np.ndarray) -> np.ndarray:
    """Pump energy in, and balance near the top."""
    cosine, sine, speed = observation
    energy = speed**2 / 30 + cosine - 1
    torque = -10 * np.arctan2(sine, cosine) - 2 * speed if cosine > 0.9 else -5 * energy * speed
    return np.float32([np.clip(torque, -2, 2)])


def land(observation: np.ndarray) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(argparse.Namespace(unwrapped=argparse.Namespace(continuous=False)), observation)


TASKS = {  # the env's name, a way to make it, the rule, and a target
    "lunarlander": ("LunarLander-v3", lambda: gymnasium.make("LunarLander-v3"), land, 200),
    "pendulum": ("Pendulum-v1", lambda: gymnasium.make("Pendulum-v1"), swing_up, -200),
    "shop": (f"{SHOP}:Shop", EXAMPLE["Shop"], EXAMPLE["order_up_to"], -660),
}


def cloned(log: dict[str, np.ndarray], env: gymnasium.Env):
    observations, actions = torch.tensor(log["observations"]), torch.tensor(log["actions"])
    mean, deviation, is_choice = observations.mean(0), observations.std(0), actions.ndim == 1
    sizes = observations.shape[1], 128, 128, int(env.action_space.n) if is_choice else actions.shape[1]
    layers = [
        layer for pair in itertools.pairwise(sizes) for layer in (torch.nn.Linear(*pair), torch.nn.ReLU())
    ]
    network = torch.nn.Sequential(*layers[:-1])
    optimizer = torch.optim.Adam(network.parameters(), 1e-3)
    loss = torch.nn.functional.cross_entropy if is_choice else torch.nn.functional.mse_loss
    for rows in torch.randint(len(actions), (5000, 256)):
        optimizer.zero_grad()
        loss(network((observations[rows] - mean) / deviation), actions[rows]).backward()
        optimizer.step()

    @torch.no_grad()
    def act(observation: np.ndarray):
        output = network((torch.tensor(observation) - mean) / deviation)
        return int(output.argmax()) if is_choice else output.numpy()

    return act


def score(env: gymnasium.Env, act) -> float:
    total = 0.0
    for seed in range(1000, 1000 + EPISODES):
        observation, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, is_over = total + float(reward), terminated or truncated
    return round(total / EPISODES, 1)


def train(run_dir: Path, *arguments: object) -> dict:
    started = time.monotonic()
    command = [sys.executable, LAUNCH, "--num-actors", 0, "--run-dir", run_dir, *arguments]
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
    return json.loads((run_dir / "summary.json").read_text()) | {"seconds": round(time.monotonic() - started)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--online", action="store_true")
    own, _, more = " ".join(sys.argv[1:]).partition(" -- ")
    options = parser.parse_args(own.split())
    torch.set_num_threads(1)
    for task in options.tasks:
        name, make, rule, target = TASKS[task]
        with tempfile.TemporaryDirectory() as text:
            folder, found = Path(text), {"task": task}
            EXAMPLE["write_log"](path := folder / "log.npz", make(), rule, STEPS)
            if options.online:
                for label, start in [("from the log", ["--dataset", path]), ("from nothing", [])]:
                    run = train(
                        folder / label, "--env", name, "--target-return", target, *start, *more.split()
                    )
                    found[label] = {key: run[key] for key in ("status", "env_steps", "seconds")}
            else:
                log = dict(np.load(path))
                ends = np.flatnonzero(log["terminations"] | log["truncations"])
                found["log"] = round(log["rewards"][: ends[-1] + 1].sum() / len(ends), 1)
                torch.manual_seed(0)
                found |= {"rule": score(make(), rule), "cloning": score(make(), cloned(log, make()))}
                found["seconds"] = train(folder / "run", "--dataset", path, "--offline", *more.split())[
                    "seconds"
                ]
                found["offline"] = score(make(), muzero.load(folder / "run").act)
        print(json.dumps(found), flush=True)


if __name__ == "__main__":
    main()
