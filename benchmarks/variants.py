"""Compare the defaults with other choices of algorithm, by env steps. Prints a Markdown table.

python benchmarks/variants.py
"""

import argparse
import contextlib
import io
import itertools
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import muzero

CHOICES = {"CartPole-v1": 30_000, "Acrobot-v1": 30_000, "lunarlander": 50_000}
CONTROLS = {"HalfCheetah-v5": 20_000, "lunarlander-continuous": 40_000}
GAMES = {"tictactoe": 100_000}
BUDGETS = CHOICES | CONTROLS | GAMES
PAPERS_PUCT = {"search.rule": "puct", "search.puct_policy": "visits", "search.forced_fraction": 0}
# Each has the envs whose defaults it differs from, and its settings.
VARIANTS: dict[str, tuple[dict[str, int], dict[str, Any]]] = {
    "defaults": (BUDGETS, {}),
    "state values": (CHOICES | CONTROLS, {"model.action_values": False}),
    "only imitation": (CHOICES, {"learner.imitation": 1}),
    "no imitation": (CHOICES, {"learner.imitation": 0}),
    "no reanalysis": (CHOICES, {"self_play.reanalyse": 0}),
    "no averaging": (CHOICES | CONTROLS, {"learner.averaging": 0}),
    "no centring": (CHOICES, {"learner.centring_weight": 0}),
    "one-step returns": (CONTROLS, {"learner.td_steps": 1}),
    "no pessimism": (CONTROLS, {"learner.pessimism": 0}),
    "no pink noise": (CONTROLS, {"self_play.control_noise": 0}),
    "no priorities": (CONTROLS, {"replay.alpha": 0}),
    "Muon": (CHOICES, {"learner.optimizer": "muon"}),
    "AdamW": (CONTROLS | GAMES, {"learner.optimizer": "adamw"}),
    "value prefix": (CHOICES, {"model.value_prefix": 3}),
    "no symmetries": (GAMES, {"learner.symmetries": False}),
    "PUCT": (CHOICES | GAMES, {"search.rule": "puct"}),
    "the paper's PUCT": (CHOICES | GAMES, PAPERS_PUCT),
    "paper.toml": (CHOICES | GAMES, {"config": Path(__file__).parents[1] / "configs/algorithms/paper.toml"}),
}


def outcome(variant: str, env: str, seed: int) -> str:
    """Thousands of steps to a confirmed target, or else the fresh score in brackets."""
    (envs, own), is_game = VARIANTS[variant], env in GAMES
    if env not in envs:
        return ""
    with tempfile.TemporaryDirectory() as run_dir, contextlib.redirect_stdout(io.StringIO()):
        result = muzero.train(env, run_dir=run_dir, seed=seed, num_actors=0, max_env_steps=envs[env], **own)
        if result.status == "solved":
            text = f"{result.env_steps / 1000:.0f}k"
        elif is_game:
            text = f"({muzero.evaluate(run_dir, opponent='every-line').losses} lost)"
        else:
            text = f"({result.best_return:.0f})"
    print(variant, env, seed, text, file=sys.stderr)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--envs", nargs="+", choices=BUDGETS, default=list(BUDGETS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args()
    seeds, envs, variants = options.seeds, options.envs, options.variants
    print("| | " + " | ".join(f"`{env}`, {BUDGETS[env] // 1000}k" for env in envs) + " |")
    print("|---" * (len(envs) + 1) + "|")
    with ProcessPoolExecutor() as pool:
        outcomes = pool.map(outcome, *zip(*itertools.product(variants, envs, seeds)))
        for variant in variants:
            cells = [", ".join(filter(None, itertools.islice(outcomes, len(seeds)))) for _ in envs]
            print(f"| {variant} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
