"""Progress: a live panel on a terminal, plain lines anywhere else."""

import contextlib
import os
import shlex
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import rich.console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from muzero.config import Config
from muzero.monitoring.status import WIDTH, Moment, Status
from muzero.monitoring.text import (
    clock,
    describe_all,
    describe_best,
    describe_inferred,
    describe_plan,
    describe_rating,
    number,
)
from muzero.records import Evaluation, Scores, Summary

_LIVE_SECONDS, _PLAIN_SECONDS = 0.25, 10.0
_STARTING_SECONDS = 3.0  # between plain lines, until one has shown a step
_ERRORS_SHOWN = 5  # and after those, the 8th, the 16th and so on


def terminal(stderr: bool = False, file: Any = None) -> rich.console.Console:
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
        file=file,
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


def resume_command(run_dir: str) -> str:
    script = Path(sys.argv[0]).name
    program = ["muzero", "train"] if script == "muzero" else [sys.executable, "-m", "muzero", "train"]
    if script == "launch.py":
        program = [sys.executable, sys.argv[0]]
    return shlex.join([*program, "--resume", run_dir])


class _Output:
    """Standard output, which may close under a run: a terminal's window, or a pipe into `head`."""

    def __init__(self, on_close: Callable[[], None]) -> None:
        self._file, self._on_close = sys.stdout, on_close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def write(self, text: str) -> None:
        try:
            self._file.write(text)
            self._file.flush()
        except OSError:
            discard_output(self._file)
            self._on_close()

    def flush(self) -> None:
        return


def discard_output(file: Any) -> None:
    """From here on. Otherwise each later write fails too, and so does Python's exit."""
    with contextlib.suppress(OSError), Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), file.fileno())


class Console:
    """Progress is shown from another thread than the rest."""

    def __init__(
        self, config: Config, run_dir: str, inferred: Sequence[str], on_close: Callable[[], None]
    ) -> None:
        self._config, self._run_dir, self._inferred = config, run_dir, inferred
        self._terminal = terminal(file=_Output(on_close))
        self._live = Live(console=self._terminal, auto_refresh=False) if self._terminal.is_terminal else None
        self._status = Status(config)
        self._shown_at, self._pause = time.monotonic(), _STARTING_SECONDS

    def __enter__(self) -> Self:
        actors = self._config.num_actors
        where = f"with {actors} actor{'s' * (actors != 1)}" if actors else "in one process"
        subject = self._config.env.id or f"on {self._config.dataset}"
        self.print(f"Training {subject} {where}. Run directory: {self._run_dir}")
        if self._inferred:
            self.print(describe_inferred(self._inferred))
        self.print(describe_plan(self._config))
        if self._live:
            self._live.start()
            self._live.update("Starting. The first run also compiles the search.", refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def print(self, text: str) -> None:
        """A terminal would break long lines in the middle of a word."""
        width = min(self._terminal.width, WIDTH)
        for line in text.splitlines() if self._live else [text]:
            options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
            self._terminal.print(
                textwrap.fill(line, width, subsequent_indent="    ", **options) if self._live else line
            )

    def show(self, now: Moment) -> None:
        is_first_step = now.counters.steps and self._pause < _PLAIN_SECONDS
        if time.monotonic() - self._shown_at < (
            _LIVE_SECONDS if self._live or is_first_step else self._pause
        ):
            return
        self._shown_at, self._pause = time.monotonic(), _PLAIN_SECONDS if now.counters.steps else self._pause
        if self._live:
            self._live.update(self._status.as_panel(now, self._terminal.options.ascii_only), refresh=True)
        else:
            self.print(self._status.as_line(now))

    def evaluated(self, evaluation: Evaluation, seconds: float) -> None:
        step = evaluation.weights.training_step
        self._status.scores.append(evaluation.rating.elo if evaluation.rating else evaluation.mean_return)
        rating = f"{describe_rating(*evaluation.rating)}; " if evaluation.rating else ""
        self.print(f"{clock(seconds)} evaluated update {step:,}: {rating}{describe_all(evaluation.scores)}")

    def confirmed(self, scores: Scores, solved: bool, seconds: float) -> None:
        self.print(f"{clock(seconds)} target {'' if solved else 'not '}confirmed: {describe_all(scores)}")

    def env_failed(self, message: str, count: int) -> None:
        if count <= _ERRORS_SHOWN or count.bit_count() == 1:
            self.print(f"Env error {count:,}: {message} The episode is cut, and the env made again.")

    def conclude(self, summary: Summary) -> None:
        self.__exit__()
        rating = f"Best weights: {describe_rating(**summary.best_elo)}. " if summary.best_elo else ""
        errors = f" The env failed {summary.env_errors:,} times." * bool(summary.env_errors)
        logged = f"{summary.logged_steps:,} logged steps, " * bool(self._config.dataset)
        self.print(
            f"{summary.status.capitalize()} after {logged}{summary.env_steps:,} env steps, "
            f"{summary.training_steps:,} updates and {clock(summary.wall_seconds)}.{errors} "
            f"{rating}Best return: {describe_best(vars(summary))}. Saved in {summary.run_dir}"
        )
        if summary.status == "interrupted":
            self._terminal.print(f"Resume with: {resume_command(summary.run_dir)}")
        elif summary.status == "finished":
            budget, steps = self._config.step_budget, summary.env_steps + summary.logged_steps
            spent = "--max-env-steps" if budget and steps >= budget else "--max-minutes"
            self._terminal.print(f"To go on, add a larger {spent} to: {resume_command(summary.run_dir)}")
