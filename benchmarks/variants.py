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

BUDGETS = {"CartPole-v1": 30_000, "Acrobot-v1": 30_000, "lunarlander": 50_000, "tictactoe": 100_000}
VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "PUCT": {"search.rule": "puct"},
    "the paper's PUCT": {"search.rule": "puct", "search.puct_policy": "visits", "search.forced_fraction": 0},
    "Muon": {"learner.optimizer": "muon"},
    "AdamW": {"learner.optimizer": "adamw"},
    "value prefix": {"model.value_prefix": 3},
    "state values": {"model.action_values": False},
    "no imitation": {"learner.imitation": 0, "self_play.reanalyse": 0},
    "no averaging": {"learner.averaging": 0},
    "no centring": {"learner.centring_weight": 0},
    "no reanalysis": {"self_play.reanalyse": 0},
    "no symmetries": {"learner.symmetries": False},
    "paper.toml": {"config": Path(__file__).parents[1] / "configs/algorithms/paper.toml"},
}
NOT_FOR_GAMES = {
    "Muon",
    "value prefix",
    "no reanalysis",
    "state values",
    "no imitation",
    "no averaging",
    "no centring",
}
FOR_GAMES_ONLY = {"AdamW", "no symmetries"}


def outcome(variant: str, env: str, seed: int) -> str:
    """Thousands of steps to a confirmed target, or else the fresh score in brackets."""
    is_game = env == "tictactoe"
    if variant in (NOT_FOR_GAMES if is_game else FOR_GAMES_ONLY):
        return ""
    with tempfile.TemporaryDirectory() as run_dir, contextlib.redirect_stdout(io.StringIO()):
        settings = {"seed": seed, "num_actors": 0, "max_env_steps": BUDGETS[env], **VARIANTS[variant]}
        result = muzero.train(env, run_dir=run_dir, **settings)
        if result.status == "solved":
            text = f"{result.env_steps / 1000:.0f}k"
        else:
            score = muzero.evaluate(run_dir, seed=1000 + seed, opponent="every-line" if is_game else None)
            text = f"({score.losses} lost)" if is_game else f"({score.mean_return:.0f})"
    print(variant, env, seed, text, file=sys.stderr)
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    seeds = parser.parse_args().seeds
    print("| | " + " | ".join(f"`{env}`, {budget // 1000}k" for env, budget in BUDGETS.items()) + " |")
    print("|---" * (len(BUDGETS) + 1) + "|")
    with ProcessPoolExecutor() as pool:
        outcomes = pool.map(outcome, *zip(*itertools.product(VARIANTS, BUDGETS, seeds)))
        for variant in VARIANTS:
            cells = [", ".join(filter(None, itertools.islice(outcomes, len(seeds)))) for _ in BUDGETS]
            print(f"| {variant} | " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
