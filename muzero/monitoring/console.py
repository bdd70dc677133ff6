"""Progress: a live table on a terminal, plain lines anywhere else."""

import contextlib
import os
import shlex
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import rich.console
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from muzero.config import Config
from muzero.records import Counters, Evaluation, Score, Scores, Summary

_LIVE_SECONDS, _PLAIN_SECONDS = 0.25, 10.0
_STARTING_SECONDS = 3.0  # between plain lines, until one has shown a step
_ERRORS_SHOWN = 5  # and after those, the 8th, the 16th and so on
_SHOWN = {
    "Elo": "evaluation/elo",
    "self-play return": "self_play/return",
    "evaluation": "evaluation/mean_return",
    "loss": "learner/loss",
    "steps/s": "self_play/steps_per_second",
    "updates/s": "learner/updates_per_second",
}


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


def describe(score: Score, opponent: str = "") -> str:
    text = f"mean return {number(score.mean_return)}"
    if score.low is not None and score.high is not None and score.worst_case is None:
        text += f" (95% interval {number(score.low)} to {number(score.high)})"
    if score.wins is None:
        text += f" over {score.episodes} episode{'s' * (score.episodes != 1)}"
        text += f", of which {score.cut} were cut before their end" * bool(score.cut)
        text += _beside(score.as_dict())
    else:
        text = f"{score.wins} won, {score.draws} drawn, {score.losses} lost against {opponent}, {text}"
        text += f"; {score.cut} games were cut before their end, and count as draws" * bool(score.cut)
    return text + f"; the env failed {score.errors} times, and was started again" * bool(score.errors)


def _beside(score: Mapping[str, Any]) -> str:
    text, cuts = "", score.get("baselines_cut") or {}
    for name, mean in (score.get("baselines") or {}).items():
        text += f"; {name} got {number(mean)} on the same seeds"
        text += f", with {cuts[name]:,} episodes cut before their end" if name in cuts else ""
    return text


def describe_rating(elo: float, low: float, high: float) -> str:
    return f"Elo {elo:z,.0f} (95% interval {low:z,.0f} to {high:z,.0f})"


def describe_best(summary: Mapping[str, Any]) -> str:
    """The best return of a summary.json, with all that qualifies it."""
    if summary.get("best_return") is None:
        return f"none ({summary.get('why_no_score') or 'none was recorded'})"
    if "best_interval" not in summary:  # as an earlier run format has it
        return "none (its only score also chose its weights; `muzero evaluate` gives a true one)"
    text, scores = number(summary["best_return"]), summary["best_scores"].values()
    if interval := summary["best_interval"]:
        text += f" (95% interval {number(interval[0])} to {number(interval[1])})"
    text += f" over {sum(score['episodes'] for score in scores):,} fresh episodes"
    cut = sum(score["cut"] for score in scores)
    are_games = any(score["wins"] is not None for score in scores)
    text += f", of which {cut:,} were cut before their end{' and count as draws' * are_games}" * bool(cut)
    return text + "".join(map(_beside, scores))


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
        self._shown_at, self._pause = time.monotonic(), _STARTING_SECONDS

    def __enter__(self) -> Self:
        actors = self._config.num_actors
        where = f"with {actors} actor{'s' * (actors != 1)}" if actors else "in one process"
        self.print(f"Training {self._config.env.id} {where}. Run directory: {self._run_dir}")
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
        self._terminal.print(text)

    def show(self, counters: Counters, seconds: float, metrics: dict[str, float], env_errors: int) -> None:
        is_first_step = counters.env_steps and self._pause < _PLAIN_SECONDS
        if time.monotonic() - self._shown_at < (
            _LIVE_SECONDS if self._live or is_first_step else self._pause
        ):
            return
        self._shown_at, self._pause = time.monotonic(), _PLAIN_SECONDS if counters.env_steps else self._pause
        cells = {
            "time": clock(seconds),
            "steps": f"{counters.env_steps:,}",
            "updates": f"{counters.training_steps:,}",
        }
        cells |= {label: number(metrics[name]) for label, name in _SHOWN.items() if name in metrics}
        cells |= {"env errors": f"{env_errors:,}"} if env_errors else {}
        if self._live:
            table = Table(*cells, box=None)
            table.add_row(*cells.values())
            self._live.update(table, refresh=True)
        else:
            self.print(
                f"{cells.pop('time')} " + ", ".join(f"{label} {value}" for label, value in cells.items())
            )

    def evaluated(self, evaluation: Evaluation, seconds: float) -> None:
        step = evaluation.weights.training_step
        rating = f"{describe_rating(*evaluation.rating)}; " if evaluation.rating else ""
        self.print(f"{clock(seconds)} evaluated update {step:,}: {rating}{_described(evaluation.scores)}")

    def confirmed(self, scores: Scores, solved: bool, seconds: float) -> None:
        self.print(f"{clock(seconds)} target {'' if solved else 'not '}confirmed: {_described(scores)}")

    def env_failed(self, message: str, count: int) -> None:
        if count <= _ERRORS_SHOWN or count.bit_count() == 1:
            self.print(f"Env error {count:,}: {message} The episode is cut, and the env made again.")

    def conclude(self, summary: Summary) -> None:
        self.__exit__()
        rating = f"Best weights: {describe_rating(**summary.best_elo)}. " if summary.best_elo else ""
        errors = f" The env failed {summary.env_errors:,} times." * bool(summary.env_errors)
        self.print(
            f"{summary.status.capitalize()} after {summary.env_steps:,} env steps, "
            f"{summary.training_steps:,} updates and {clock(summary.wall_seconds)}.{errors} "
            f"{rating}Best return: {describe_best(vars(summary))}. Saved in {summary.run_dir}"
        )
        if summary.status == "interrupted":
            self._terminal.print(f"Resume with: {resume_command(summary.run_dir)}")
        elif summary.status == "finished":
            budget = self._config.max_env_steps
            spent = "--max-env-steps" if budget and summary.env_steps >= budget else "--max-minutes"
            self._terminal.print(f"To go on, add a larger {spent} to: {resume_command(summary.run_dir)}")


def describe_plan(config: Config) -> str:
    def counted(number: int, noun: str) -> str:
        return f"{number:,} {noun}{'s' * (number != 1)}"

    play = counted(config.total_envs, "env")
    play += f" on {counted(config.num_actors, 'actor')}" if config.num_actors else ""
    play += f", with {counted(config.search.simulations, 'simulation')} a move" if config.searches else ""
    parts = [
        play,
        f"{counted(config.num_learners, 'learner')} with {counted(config.learner_threads, 'thread')}",
    ]
    if config.searches:
        parts[1] += (
            f", and a batch of {config.learner.batch_size:,} every {config.learner.steps_per_update:g} steps"
        )
        parts.append(f"replay in {counted(config.replay_shards, 'shard')}")
    return f"Plan: {'; '.join(parts)}."


def describe_inferred(lines: Sequence[str]) -> str:
    return "\n  ".join(["Inferred, with the option that overrides each:", *lines])


def _described(scores: Scores) -> str:
    return "; ".join(describe(score, opponent) for opponent, score in scores.items())


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def clock(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"
