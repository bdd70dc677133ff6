"""Time whole runs of launch.py, and score each run's best weights on fresh episodes.

python benchmarks/learning.py --seeds 0 1 2 3 4 -- --env cartpole --num-actors 8
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import muzero

LAUNCH = Path(__file__).parents[1] / "launch.py"


def measure(
    arguments: list[str], seed: int, run_dir: Path, episodes: int, opponent: str | None
) -> dict[str, Any]:
    command = [sys.executable, str(LAUNCH), *arguments, "--seed", str(seed), "--run-dir", str(run_dir)]
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds = time.monotonic() - started
    summary = json.loads((run_dir / "summary.json").read_text())
    score = muzero.evaluate(run_dir, episodes, seed=1000 + seed, opponent=opponent)
    return {
        "seed": seed,
        "seconds": round(seconds, 1),
        **{name: summary[name] for name in ("status", "env_steps", "training_steps", "best_return")},
        "fresh": {name: value for name, value in dataclasses.asdict(score).items() if value is not None},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--opponent")
    parser.add_argument("--keep", type=Path, help="keep the runs in this folder")
    parser.add_argument("arguments", nargs="+", help="for launch.py, after --")
    options = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            run_dir = (options.keep or Path(scratch)) / f"seed-{seed}"
            results.append(measure(options.arguments, seed, run_dir, options.episodes, options.opponent))
            print(json.dumps(results[-1]), flush=True)
    medians = {
        f"median_{name}": statistics.median(run[name] for run in results) for name in ("seconds", "env_steps")
    }
    print(
        json.dumps(
            {"runs": len(results), "solved": sum(run["status"] == "solved" for run in results), **medians}
        )
    )


if __name__ == "__main__":
    main()
