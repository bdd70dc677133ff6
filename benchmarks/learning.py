"""Time whole runs of launch.py, and score each run's best weights on fresh episodes.

python benchmarks/learning.py --seeds 0 1 2 3 4 -- --env cartpole --num-actors 8
"""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

import muzero

LAUNCH = Path(__file__).parents[1] / "launch.py"


def memory_of(pid: int) -> int:
    """Bytes held by a process and all that it started, with each shared page counted once. Linux only."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total


def measure(
    arguments: list[str], seed: int, run_dir: Path, episodes: int, opponent: str | None
) -> dict[str, Any]:
    command = [sys.executable, str(LAUNCH), *arguments, "--seed", str(seed), "--run-dir", str(run_dir)]
    started, peak = time.monotonic(), 0
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(4)
            peak = max(peak, memory_of(process.pid))
    seconds = time.monotonic() - started
    assert process.returncode == 0
    summary = json.loads((run_dir / "summary.json").read_text())
    lines = map(json.loads, (run_dir / "metrics.jsonl").read_text().splitlines())
    first = next(line for line in lines if line["training_steps"])
    score = muzero.evaluate(run_dir, episodes, seed=1000 + seed, opponent=opponent)
    return {
        "seed": seed,
        "seconds": round(seconds, 1),
        "first_update_by": round(first["wall_seconds"], 1),
        "steps_per_second": round(
            (summary["env_steps"] - first["env_steps"]) / (summary["wall_seconds"] - first["wall_seconds"])
        ),
        "peak_megabytes": round(peak / 1e6),
        **{name: summary[name] for name in ("status", "env_steps", "training_steps", "best_return")},
        "fresh": {name: value for name, value in score.as_dict().items() if value is not None},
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
