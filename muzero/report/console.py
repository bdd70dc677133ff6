"""Progress: a live table on a terminal, plain lines anywhere else."""

import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

import rich.console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from muzero.config import Config
from muzero.records import Counters, Evaluation, Score, Summary

_LIVE_SECONDS, _PLAIN_SECONDS = 0.25, 10.0
_SHOWN = {
    "self-play return": "self_play/return",
    "evaluation": "evaluation/mean_return",
    "loss": "learner/loss",
    "steps/s": "self_play/steps_per_second",
    "updates/s": "learner/updates_per_second",
}


def terminal(stderr: bool = False) -> rich.console.Console:
    """It prints text as it is. A notebook asks for colour, but cannot redraw a line."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return rich.console.Console(
        markup=False,
        highlight=False,
        emoji=False,
        soft_wrap=True,
        force_jupyter=False,
        force_terminal=is_terminal,
        stderr=stderr,
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """No cell is cut or wrapped, so that the output can be piped."""
    cells = [
        [number(cell) if isinstance(cell, float) else str(cell) for cell in row] for row in [header, *rows]
    ]
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


@contextlib.contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal, and now and then a line anywhere else. Both go to stderr."""
    screen, shown_at = terminal(stderr=True), time.monotonic()
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, console=screen, transient=True, disable=not screen.is_terminal) as bar:
        task = bar.add_task(label, total=total)

        def show(done: int) -> None:
            nonlocal shown_at
            bar.update(task, completed=done)
            if not screen.is_terminal and time.monotonic() > shown_at + _PLAIN_SECONDS:
                shown_at = time.monotonic()
                screen.print(f"{label}: {done} of {total or 'all'}")

        yield show


def describe(score: Score, opponent: str = "") -> str:
    text = f"mean return {number(score.mean_return)}"
    if score.low is not None and score.high is not None and score.worst_case is None:
        text += f" (95% interval {number(score.low)} to {number(score.high)})"
    if score.wins is None:
        return f"{text} over {score.episodes} episode{'s' * (score.episodes != 1)}"
    return f"{score.wins} won, {score.draws} drawn, {score.losses} lost against {opponent}, {text}"


def resume_command(run_dir: str) -> str:
    script = Path(sys.argv[0]).name
    program = ["muzero", "train"] if script == "muzero" else [sys.executable, "-m", "muzero", "train"]
    if script == "launch.py":
        program = [sys.executable, sys.argv[0]]
    return shlex.join([*program, "--resume", run_dir])


class Console:
    def __init__(self, config: Config, run_dir: str) -> None:
        self._config, self._run_dir = config, run_dir
        self._terminal = terminal()
        self._live = Live(console=self._terminal, auto_refresh=False) if self._terminal.is_terminal else None
        self._shown_at = time.monotonic()

    def __enter__(self) -> Self:
        actors = self._config.num_actors
        where = f"with {actors} actor{'s' * (actors != 1)}" if actors else "in one process"
        self._terminal.print(f"Training {self._config.env.id} {where}. Run directory: {self._run_dir}")
        if self._live:
            self._live.start()
            self._live.update("Starting. The first run also compiles the search.", refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def print(self, text: str) -> None:
        self._terminal.print(text)

    def show(self, counters: Counters, seconds: float, metrics: dict[str, float]) -> None:
        if time.monotonic() - self._shown_at < (_LIVE_SECONDS if self._live else _PLAIN_SECONDS):
            return
        self._shown_at = time.monotonic()
        cells = {
            "time": clock(seconds),
            "steps": f"{counters.env_steps:,}",
            "updates": f"{counters.training_steps:,}",
        }
        cells |= {label: number(metrics[name]) for label, name in _SHOWN.items() if name in metrics}
        if self._live:
            table = Table(*cells, box=None)
            table.add_row(*cells.values())
            self._live.update(table, refresh=True)
        else:
            self._terminal.print(
                cells.pop("time"), ", ".join(f"{label} {value}" for label, value in cells.items())
            )

    def evaluated(self, evaluation: Evaluation, seconds: float) -> None:
        scores = "; ".join(describe(score, opponent) for opponent, score in evaluation.scores.items())
        self._terminal.print(
            f"{clock(seconds)} evaluated update {evaluation.weights.training_step:,}: {scores}"
        )

    def conclude(self, summary: Summary) -> None:
        best = "" if summary.best_return is None else f" Best return: {number(summary.best_return)}."
        self._terminal.print(
            f"{summary.status.capitalize()} after {summary.env_steps:,} env steps, "
            f"{summary.training_steps:,} updates and {clock(summary.wall_seconds)}.{best} "
            f"Saved in {summary.run_dir}"
        )
        if summary.status == "interrupted":
            self._terminal.print(f"Resume with: {resume_command(summary.run_dir)}")
        elif summary.status == "finished":
            budget = self._config.max_env_steps
            spent = "--max-env-steps" if budget and summary.env_steps >= budget else "--max-minutes"
            self._terminal.print(f"To go on, add a larger {spent} to: {resume_command(summary.run_dir)}")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
