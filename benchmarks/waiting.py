"""Env steps a second, on the defaults, for a CartPole whose step first waits.

python benchmarks/waiting.py -- --self-play.envs 64
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

import gymnasium as gym

WAIT_SECONDS = 0.05


class Waiting(gym.Wrapper):
    def __init__(self) -> None:
        super().__init__(gym.make("CartPole-v1", max_episode_steps=50))

    def step(self, action: Any) -> Any:
        time.sleep(WAIT_SECONDS)
        return super().step(action)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arguments", nargs="*", help="for launch.py, after --")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).parents[1] / "launch.py", "--env", f"{__file__}:Waiting"]
        command += ["--run-dir", folder, "--max-minutes", "1.25", *parser.parse_args().arguments]
        subprocess.run(command, stdout=sys.stderr, check=True)
        lines = list(map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines()))
        envs = tomllib.loads(Path(folder, "config.toml").read_text())["self_play"]["envs"]
    first, *_, last = [line for line in lines if 35 < line["wall_seconds"] < 75]
    rate = (last["env_steps"] - first["env_steps"]) / (last["wall_seconds"] - first["wall_seconds"])
    found = {"envs": envs, "steps_per_second": round(rate), "of_ideal": round(rate * WAIT_SECONDS / envs, 2)}
    print(json.dumps(found | {"evaluations": sum("evaluation/mean_return" in line for line in lines)}))


if __name__ == "__main__":
    main()
