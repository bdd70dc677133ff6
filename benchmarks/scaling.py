"""How much sooner the same steps and updates end on two cores than on one, from process start. Linux only.

python benchmarks/scaling.py lunarlander:40000 openspiel:connect_four:50000

The ceiling is what those cores give two one-core runs. It is below 2 if they share a physical core.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from learning import LAUNCH


def run(cores: list[int], options: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as run_dir:
        command = ["taskset", "-c", ",".join(map(str, cores)), sys.executable, LAUNCH, *options]
        command += ["--run-dir", run_dir, *["--num-actors=0"] * (len(cores) == 1)]
        started = time.monotonic()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        seconds = round(time.monotonic() - started, 1)
        summary = json.loads(Path(run_dir, "summary.json").read_text())
    return {"seconds": seconds, "updates": summary["training_steps"], "return": summary["best_return"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="+", metavar="ENV:STEPS")
    cores = sorted(os.sched_getaffinity(0))[:2]
    for task in parser.parse_args().tasks:
        env, _, steps = task.rpartition(":")
        options = ["--env", env, "--max-env-steps", steps, "--target-return", "none"]
        one, two = run(cores[:1], options), run(cores, options)
        with ThreadPoolExecutor(2) as pool:
            side_by_side = [each["seconds"] for each in pool.map(run, [cores[:1], cores[1:]], [options] * 2)]
        ratios = {
            "ratio": round(one["seconds"] / two["seconds"], 2),
            "ceiling": round(sum(one["seconds"] / each for each in side_by_side), 2),
        }
        print(json.dumps({"env": env, "one": one, "two": two, **ratios}), flush=True)


if __name__ == "__main__":
    main()
