"""Atari scores on the scale from random play to a human's.

atari.csv has the scores with no-op starts that Wang et al. (2016) published, as DQN Zoo lists them.
"""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from muzero.report.runs import Run


def human_normalised(runs: Sequence[Run]) -> dict[tuple[str, str], list[float]]:
    """By game and algorithm, for each run that has a score in one of the 57 games."""
    lines = Path(__file__).with_suffix(".csv").read_text(encoding="utf-8").splitlines()
    known = {row["game"]: (float(row["random"]), float(row["human"])) for row in csv.DictReader(lines)}
    scores: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        named = re.fullmatch(r"(?:ale_py:)?(?:ALE/)?(\w+?)(?:NoFrameskip)?-v\d", run.config.env.id)
        if named and named[1] in known and (score := run.summary.get("best_return")) is not None:
            random, human = known[named[1]]
            game = named[1] + " from RAM" * (run.config.env.kwargs.get("obs_type") == "ram")
            scores.setdefault((game, run.config.algorithm), []).append((score - random) / (human - random))
    return scores
