"""Change one thing in the defaults at a time, and print what that costs as a Markdown table.

python benchmarks/variants.py choices --parallel 2       # run it again to go on
python benchmarks/variants.py controls --seeds 0 --variants defaults "no pessimism"
"""

import argparse
import itertools
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import suite
from suite_tasks import TASKS, Task

PAPER = shlex.join(["--config", str(Path(__file__).parents[1] / "configs/algorithms/paper.toml")])
PAPERS_PUCT = "--search.rule puct --search.puct-policy visits --search.forced-fraction 0"
GROUPS: dict[str, dict[str, Task]] = {
    "choices": {
        "CartPole-v1": Task("gymnasium", ["--env", "CartPole-v1"], 30_000),
        "LunarLander-v3": Task("gymnasium", ["--env", "LunarLander-v3"], 50_000),
        "FrozenLake-v1": TASKS["FrozenLake-v1"],
    },
    "controls": {
        "cheetah-run": TASKS["cheetah-run"]._replace(steps=15_000),
        "LunarLanderContinuous-v3": TASKS["LunarLanderContinuous-v3"]._replace(steps=30_000),
        "MountainCarContinuous-v0": Task("gymnasium", ["--env", "MountainCarContinuous-v0"], 15_000),
    },
    "games": {"tictactoe": Task("games", ["--env", "tictactoe"], 100_000, opponent="every-line")},
}
# By group, the arguments of each variant.
VARIANTS: dict[str, dict[str, str]] = {
    "choices": {
        "defaults": "",
        "state values": "--model.action-values false",
        "only imitation": "--learner.imitation 1",
        "no imitation": "--learner.imitation 0",
        "no reanalysis": "--self-play.reanalyse 0",
        "no averaging": "--learner.averaging 0",
        "no centring": "--learner.centring-weight 0",
        "one-step returns": "--learner.td-steps 1",
        "Muon": "--learner.optimizer muon",
        "value prefix": "--model.value-prefix 3",
        "PUCT": "--search.rule puct",
        "the paper's PUCT": PAPERS_PUCT,
        "paper.toml": PAPER,
    },
    "controls": {
        "defaults": "",
        "state values": "--model.action-values false",
        "one-step returns": "--learner.td-steps 1",
        "no pessimism": "--learner.pessimism 0",
        "no pink noise": "--self-play.control-noise 0",
        "no wandering": "--self-play.wandering 0",
        "no priorities": "--replay.alpha 0",
        "no averaging": "--learner.averaging 0",
        "AdamW": "--learner.optimizer adamw",
    },
    "games": {
        "defaults": "",
        "AdamW": "--learner.optimizer adamw",
        "no symmetries": "--learner.symmetries false",
        "PUCT": "--search.rule puct",
        "paper.toml": PAPER,
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("group", choices=GROUPS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--variants", nargs="+", help="unset: all of the group's")
    parser.add_argument("--parallel", type=int, default=1, help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/variants"))
    options = parser.parse_args()
    tasks, variants = GROUPS[options.group], VARIANTS[options.group]
    chosen = options.variants or list(variants)
    if unknown := set(chosen) - set(variants):
        parser.error(f"{options.group} has the variants {list(variants)}, and not {sorted(unknown)}")

    def outcome(variant: str, name: str, seed: int) -> str:
        """Thousands of steps to a confirmed target, or else the fresh score in brackets."""
        arguments = ["--num-actors", "0", *shlex.split(variants[variant])]
        score = suite.run(name, tasks[name], seed, options.out / variant, arguments)
        if score["status"] == "solved":
            return f"{score['frames'] / 1000:.0f}k"
        if "fresh_losses" in score:
            return f"({score['fresh_losses']} lost)"
        fresh = score["fresh_return"]
        return f"({fresh:.{2 if abs(fresh) < 10 else 0}f})"

    print("| | " + " | ".join(f"`{name}`, {task.frames // 1000}k" for name, task in tasks.items()) + " |")
    print("|---" * (len(tasks) + 1) + "|")
    with ThreadPoolExecutor(options.parallel) as pool:
        outcomes = pool.map(lambda job: outcome(*job), itertools.product(chosen, tasks, options.seeds))
        for variant in chosen:
            cells = [", ".join(itertools.islice(outcomes, len(options.seeds))) for _ in tasks]
            print(f"| {variant} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
