"""What spare actors should do: the agent's strength after the same updates, with four times the self-play.

pip install bitbully minatar && python benchmarks/spare.py --parallel 2     # run it again to go on

Each agent is scored with its last weights, and with the same search.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from connect4 import LAUNCH, errors, read_positions

import muzero
from muzero.config.layers import make_layer
from muzero.monitoring.console import print_table
from muzero.ops.schedules import UpdateRatio
from muzero.runtime.resolve import for_new_run

TASKS = {  # the env, and its updates
    "connect4": ({"env": "openspiel:connect_four", "evaluation.opponents": "random"}, 700),
    "breakout": (
        {"env": f"{Path(__file__).with_name('grids.py')}:make", "env.kwargs": {"task": "breakout"}},
        1500,
    ),
    "acrobot": ({"env": "Acrobot-v1", "target_return": "none"}, 1500),
}
VARIANTS = ["defaults", "simulations", "reanalysis", "envs"]
FACTOR = 4


def changes(task: str, variant: str) -> dict[str, object]:
    env, updates = TASKS[task]
    usual = for_new_run(make_layer({**env, "num_actors": 0})).config
    ratio = usual.learner.steps_per_update * (FACTOR if variant == "envs" else 1)
    steps = usual.replay.warmup_steps + UpdateRatio(ratio, usual.learner.early_updates).steps(updates)
    return {
        "defaults": {},
        "simulations": {"search.simulations": FACTOR * usual.search.simulations},
        "reanalysis": {"self_play.reanalyse": FACTOR * (1 + usual.self_play.reanalyse) - 1},
        "envs": {"self_play.envs": FACTOR * usual.self_play.envs, "learner.steps_per_update": ratio},
    }[variant] | {
        **env,
        "max_env_steps": round(steps),
        "evaluation.simulations": usual.search.simulations,
        "evaluation.interval": 10**9,
        "evaluation.episodes": 2,
    }


def train(run_dir: Path, seed: int, settings: dict[str, object]) -> None:
    command = [sys.executable, LAUNCH, "--num-actors=0", f"--seed={seed}", f"--run-dir={run_dir}", "--resume"]
    for key, value in settings.items():
        command += [f"--{key.replace('_', '-')}", value if isinstance(value, str) else json.dumps(value)]
    if not (run_dir / "trained").exists():
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        (run_dir / "trained").touch()


def score(task: str, run_dir: Path, folder: Path) -> str:
    if task == "connect4":
        positions = read_positions(None, folder)
        return ", ".join(f"{errors(run_dir, positions, count)['mean']:.1f}%" for count in (1, 50))
    return f"{muzero.evaluate(run_dir, episodes=200, checkpoint='latest').mean_return:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--folder", type=Path, default=Path("runs/spare-benchmark"))
    parser.add_argument("--parallel", type=int, default=1)
    options = parser.parse_args()
    runs = {
        (task, variant, seed): options.folder / f"{task}-{variant}-{seed}"
        for task in options.tasks
        for seed in options.seeds
        for variant in options.variants
    }
    jobs = [(run_dir, seed, changes(task, variant)) for (task, variant, seed), run_dir in runs.items()]
    with ThreadPoolExecutor(options.parallel) as pool:
        list(pool.map(lambda job: train(*job), jobs))
    rows = [[*key, score(key[0], run_dir, options.folder)] for key, run_dir in sorted(runs.items())]
    print_table(["task", "more", "seed", "errors at 1 and 50 simulations, or return"], rows)


if __name__ == "__main__":
    main()
