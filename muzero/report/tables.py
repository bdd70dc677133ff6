"""A report's numbers as rows, and those as CSV."""

import csv
import io
import statistics
from collections.abc import Sequence
from typing import Any

from muzero.ops.intervals import mean_interval
from muzero.report.runs import Groups, Run

type Table = list[dict[str, Any]]
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")
_CURVES = ("evaluation/mean_return", "evaluation/elo", "self_play/return")


def best_return(run: Run) -> float | None:
    """None also where the only score chose the weights, as in earlier run formats."""
    return run.summary.get("best_return") if "best_interval" in run.summary else None


def across_seeds(runs: Sequence[Run]) -> dict[str, Any]:
    """A lone run's interval is that of its episodes, which says nothing of another seed."""
    scored = [run for run in runs if best_return(run) is not None]
    returns = [run.summary["best_return"] for run in scored]
    low, high = (
        (scored[0].summary["best_interval"] or (None, None)) if len(scored) == 1 else mean_interval(returns)
    )
    return {
        "mean_return": statistics.fmean(returns) if returns else None,
        "low": low,
        "high": high,
        "interval_over": None if low is None else f"{len(scored)} seeds" if len(scored) > 1 else "episodes",
        "lowest": min(returns, default=None),
        "highest": max(returns, default=None),
    }


def of_groups(groups: Groups) -> Table:
    return [{"label": label, "runs": len(runs), **across_seeds(runs)} for label, runs in groups.items()]


def of_runs(groups: Groups) -> Table:
    return [
        {"label": label, "run": run.name, "env": run.config.env.id, "algorithm": run.config.algorithm}
        | {"seed": run.config.seed}
        | {name: run.summary.get(name) for name in ("status", "env_steps", "training_steps", "wall_seconds")}
        | {"best_return": best_return(run)}
        | dict(zip(("low", "high"), run.summary.get("best_interval") or (None, None)))
        for label, runs in groups.items()
        for run in runs
    ]


def of_curves(groups: Groups) -> Table:
    return [
        {"label": label, "run": run.name, "metric": metric, "value": line[metric]}
        | {name: line.get(name, 0) for name in ("env_steps", "logged_steps", "wall_seconds")}
        for label, runs in groups.items()
        for run in runs
        for line in run.lines
        for metric in _CURVES
        if metric in line
    ]


def as_csv(table: Table) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""

    def cell(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_MARKS) else value

    csv.writer(file := io.StringIO()).writerows([table[0], *(map(cell, row.values()) for row in table)])
    return file.getvalue()
