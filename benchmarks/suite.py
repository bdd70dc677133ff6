"""Train on each task of the suite with the defaults. Write the scores, and draw them beside the peers'.

python benchmarks/suite.py                                    # all of it; run it again to go on
python benchmarks/suite.py --tasks control Hopper-v5 --seeds 0 1 2
python benchmarks/suite.py --parallel 2 -- --num-actors 0     # after --: arguments for every run
python benchmarks/suite.py --tasks --out benchmarks/scores    # only draw the scores that are there
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from suite_tasks import TASKS, Task

import muzero
from muzero.api.reporting import read_run
from muzero.report import plots

HERE = Path(__file__).parent
COLUMNS = 4
Scores = dict[str, list[dict[str, Any]]]  # by task, one for each seed
Peers = dict[str, dict[str, list[float]]]  # by agent and task, the score of each seed at the task's budget


def run(name: str, task: Task, seed: int, out: Path, arguments: list[str]) -> dict[str, Any]:
    """The run's score. A run that has one is skipped, and one that was stopped is resumed."""
    run_dir, score_path = out / f"runs/{name}-{seed}", out / f"{name}-{seed}.json"
    if score_path.exists():
        return json.loads(score_path.read_text())
    command = [sys.executable, HERE.parent / "launch.py"]
    seconds = 0.0
    if (run_dir / "config.toml").exists():
        command += ["--resume", run_dir]
        seconds = read_run(str(run_dir)).summary.get("wall_seconds", 0.0)
    else:
        command += [*task.arguments, "--max-env-steps", task.steps, "--seed", seed, "--run-dir", run_dir]
    started = time.monotonic()
    subprocess.run([*map(str, command), *arguments], stdout=subprocess.DEVNULL, check=True)
    seconds += time.monotonic() - started
    done = read_run(str(run_dir))
    fresh = muzero.evaluate(run_dir, task.episodes, seed=1000 + seed, opponent=task.opponent)
    steps, returns = done.series("evaluation/mean_return")
    score = {
        "task": name,
        "seed": seed,
        "arguments": arguments,
        "status": done.summary["status"],
        "seconds": round(seconds),
        "frames": done.summary["env_steps"] * task.frames_per_step,
        "fresh_return": round(fresh.mean_return, 3),
        "fresh_interval": [round(each or 0, 3) for each in (fresh.low, fresh.high)],
        **({"fresh_losses": fresh.losses} if task.opponent else {}),
        "curve": [[int(x) * task.frames_per_step, round(y, 3)] for x, y in zip(steps, returns)],
    }
    score_path.write_text(json.dumps(score) + "\n")
    print({key: value for key, value in score.items() if key != "curve"}, file=sys.stderr)
    return score


def read_peers() -> Peers:
    peers: Peers = {}
    for row in csv.DictReader((HERE / "scores/peers.csv").read_text().splitlines()):
        peers.setdefault(row["agent"], {}).setdefault(row["task"], []).append(float(row["return"]))
    return peers


def figure_of(scores: Scores, peers: Peers) -> Figure:
    rows = -(-len(scores) // COLUMNS)
    figure, agents = Figure((3 * COLUMNS, 2.3 * rows + 0.3), layout="constrained"), {}
    for place, (name, runs) in enumerate(scores.items(), 1):
        axes = figure.add_subplot(rows, COLUMNS, place, title=name, xlabel="frames")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        x = np.linspace(0, max(each["frames"] for each in runs), 100)
        y = np.array([np.interp(x, *zip(*each["curve"])) for each in runs])
        (agents["ours (bands and peers' bars span the seeds)"],) = axes.plot(x, y.mean(0), color="C0")
        axes.fill_between(x, y.min(0), y.max(0), color="C0", alpha=0.2, linewidth=0)
        for each in runs:
            reach = np.abs(np.subtract(each["fresh_interval"], each["fresh_return"]))[:, None]
            bar = axes.errorbar(each["frames"], each["fresh_return"], reach, fmt="o", color="C0", capsize=3)
            agents["our best weights on fresh episodes, with a 95% interval"] = bar
        for index, (agent, published) in enumerate(peers.items(), 1):
            if seeds := published.get(name):
                beside = TASKS[name].frames * (1 + 0.04 * index)  # so that the bars do not hide each other
                axes.plot([beside] * 2, [min(seeds), max(seeds)], color=f"C{index}")
                (agents[agent],) = axes.plot(beside, statistics.fmean(seeds), "<", color=f"C{index}")
    figure.legend(agents.values(), agents, loc="outside lower center", ncols=len(agents), frameon=False)
    return figure


def print_table(scores: Scores, peers: Peers) -> None:
    print("| Task | Seconds | Thousands of frames | Fresh score | " + " | ".join(peers) + " |")
    print("|---" * (4 + len(peers)) + "|")
    for name, runs in scores.items():
        ours = [
            ", ".join(f"{each[key] / unit:.4g}" for each in runs)
            for key, unit in [("seconds", 1), ("frames", 1000), ("fresh_return", 1)]
        ]
        theirs = [f"{statistics.fmean(each[name]):.0f}" if name in each else "" for each in peers.values()]
        print("| " + " | ".join([f"`{name}`", *ours, *theirs]) + " |")
    control = [runs for name, runs in scores.items() if TASKS[name].family == "control"]
    if control:
        means = [statistics.fmean(each["fresh_return"] for each in runs) for runs in control]
        print(f"\nThe mean of {len(control)} control tasks is {statistics.fmean(means):.0f}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    families = sorted({task.family for task in TASKS.values()})
    parser.add_argument("--tasks", nargs="*", choices=[*families, *TASKS], default=families, metavar="NAME")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--parallel", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    parser.add_argument("arguments", nargs="*")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    names = [name for name, task in TASKS.items() if {name, task.family} & set(options.tasks)]
    with ThreadPoolExecutor(options.parallel) as pool:
        jobs = [(name, TASKS[name], seed) for name in names for seed in options.seeds]
        list(pool.map(lambda job: run(*job, options.out, options.arguments), jobs))

    saved = [json.loads(path.read_text()) for path in sorted(options.out.glob("*.json"))]
    scores = {name: runs for name in TASKS if (runs := [each for each in saved if each["task"] == name])}
    if not scores:
        sys.exit(f"{options.out} has no scores.")
    peers = read_peers()
    print_table(scores, peers)
    with plots.styled():
        figure_of(scores, peers).savefig(options.out / "curves.png", dpi=90)


if __name__ == "__main__":
    main()
