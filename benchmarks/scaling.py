"""Env steps per second with the learner off: in one process, and with two actors through Ray.

python benchmarks/scaling.py cartpole lunarlander connect4
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from learning import LAUNCH

from muzero.config.layers import make_layer
from muzero.runtime.resolve import for_new_run

SECONDS = 18


def steps_per_second(env: str, actors: int) -> float:
    """Each actor has as many envs as the one process does."""
    envs = for_new_run(make_layer({"env": env})).config.self_play.envs * max(actors, 1)
    options = f"--env {env} --num-actors {actors} --self-play.envs {envs} --max-minutes {SECONDS / 60}"
    options += " --max-env-steps none --learner.steps-per-update 1e9 --evaluation.interval 1e9"
    options += " --evaluation.episodes 1 --target-return none"
    with tempfile.TemporaryDirectory() as run_dir:
        command = [sys.executable, LAUNCH, *options.split(), "--run-dir", run_dir]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        lines = map(json.loads, Path(run_dir, "metrics.jsonl").read_text().splitlines())
        first, *_, last = [line for line in lines if SECONDS / 2 < line["wall_seconds"] < SECONDS]
    return (last["env_steps"] - first["env_steps"]) / (last["wall_seconds"] - first["wall_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="*", default=["cartpole", "lunarlander", "connect4"])
    for env in parser.parse_args().envs:
        alone, two = (steps_per_second(env, actors) for actors in (0, 2))
        print(
            json.dumps({"env": env, "alone": round(alone), "two": round(two), "ratio": round(two / alone, 2)})
        )


if __name__ == "__main__":
    main()
