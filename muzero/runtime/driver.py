"""Runs a run: enforces its budgets, has it evaluated, and writes every one of its files."""

import contextlib
import dataclasses
import json
import math
import statistics
import time
from pathlib import Path

from muzero.config.layers import to_toml
from muzero.errors import RunError
from muzero.records import Counters, Evaluation, State, Status, Summary
from muzero.report.console import Console
from muzero.report.metrics import Metrics
from muzero.runtime import run_dir
from muzero.runtime.checkpoints import Checkpoints, Saved
from muzero.runtime.files import write_atomically
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import Event, Runner
from muzero.runtime.signals import caught_signals

_GRACE_SECONDS = 15  # past max_minutes, for the last evaluation; or a tenth of it, if that is more


class Driver:
    def __init__(
        self, setup: Setup, path: Path, saved: Saved | None, best: Saved | None, started: float
    ) -> None:
        """`started` is when, by time.monotonic, the user asked for this run."""
        self._setup, self._config, self._path, self._saved = setup, setup.config, path, saved
        self._checkpoints = Checkpoints(path)
        state = saved.state["driver"] if saved else {}
        self._generation = state.get("generation", -1) + 1
        self._started = started - state.get("wall_seconds", 0.0)
        self._next_evaluation = state.get("next_evaluation", self._config.evaluation.interval)
        self._evaluating = False
        self._last_save = time.monotonic()
        self._saving = False  # stays set if a save fails: a later one would lack its changes
        self._solved = False
        # Scores against other opponents do not compare.
        opponents = self._config.evaluation.opponents
        comparable = best and best.config.evaluation.opponents == opponents
        self._best: State | None = best.state["evaluation"] if best and comparable else None
        self._counters = _counters_of(saved.state) if saved else Counters()
        self._metrics = Metrics(
            path, self._config, self._counters, self._seconds(), state.get("metrics_bytes", 0)
        )
        self._console = Console(self._config, path)

    def run(self) -> Summary:
        with caught_signals() as signals, self._console, contextlib.closing(self._metrics):
            write_atomically(self._path / run_dir.CONFIG, to_toml(self._config).encode())
            self._summarise("running")
            try:
                with contextlib.closing(self._start_runner()) as self._runner:
                    status = self._run_and_save(signals)
            except Exception as error:
                with contextlib.suppress(OSError):
                    self._summarise("failed", error=str(error))
                raise
            summary = self._summarise(status, signal=signals[0] if status == "interrupted" else None)
        self._console.conclude(summary)
        return summary

    def _start_runner(self) -> Runner:
        if self._config.num_actors:
            from muzero.runtime.ray_runner import RayRunner

            return RayRunner(self._setup, self._generation, self._saved)
        from muzero.runtime.local import LocalRunner

        return LocalRunner(self._setup, self._generation, self._saved)

    def _run_and_save(self, signals: list[int]) -> Status:
        self._save()  # from here on, a resume gets new random streams
        try:
            while not (signals or self._solved or self._budget_spent()):
                if not self._evaluating and self._runner.counters.env_steps >= self._next_evaluation:
                    self._begin_evaluation()
                self._advance(training=True)
            self._take(self._runner.pause())
            if not (signals or self._solved):
                self._evaluate_last_weights(signals)
        except Exception:
            if not self._saving:
                with contextlib.suppress(RunError, OSError):  # the first fault is the one to report
                    self._save()
            raise
        self._metrics.write(self._runner.counters, self._seconds())
        self._save()
        return "solved" if self._solved else "interrupted" if signals else "finished"

    def _evaluate_last_weights(self, signals: list[int]) -> None:
        minutes = self._config.max_minutes
        deadline = (
            max(self._seconds(), 60 * minutes) + max(_GRACE_SECONDS, 6 * minutes) if minutes else math.inf
        )
        for fresh in (False, True):  # after any evaluation that is under way
            if fresh and not (signals or self._solved or self._evaluating):
                self._begin_evaluation()
            while self._evaluating and not signals and self._seconds() < deadline:
                self._advance(training=False)

    def _advance(self, training: bool) -> None:
        self._take(self._runner.advance(training))
        self._metrics.write_if_due(self._runner.counters, self._seconds())
        self._console.show(self._runner.counters, self._seconds(), self._metrics.latest)
        if time.monotonic() - self._last_save >= self._config.checkpoint.seconds:
            self._save()

    def _budget_spent(self) -> bool:
        steps, minutes = self._config.max_env_steps, self._config.max_minutes
        return bool(steps and self._runner.counters.env_steps >= steps) or bool(
            minutes and self._seconds() >= 60 * minutes
        )

    def _begin_evaluation(self) -> None:
        self._runner.evaluate()
        self._evaluating = True
        self._next_evaluation = self._runner.counters.env_steps

    def _take(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Evaluation):
                self._judge(event)
            else:
                self._metrics.add(event)

    def _judge(self, evaluation: Evaluation) -> None:
        self._evaluating, self._solved = False, evaluation.solved
        scores, counters = evaluation.scores.values(), self._runner.counters
        # Evaluations grow rarer as they lengthen and as the run does, so that they stay a small cost.
        played = sum(score.episodes * score.mean_length for score in scores)
        self._next_evaluation += max(
            self._config.evaluation.interval, int(played / 2), counters.env_steps // 20
        )
        result = {
            "rank": [statistics.fmean(score.typical for score in scores), evaluation.mean_return],
            "mean_return": evaluation.mean_return,
            "training_step": evaluation.weights.training_step,
            "scores": {name: dataclasses.asdict(score) for name, score in evaluation.scores.items()},
        }
        if evaluation.solved or not self._best or result["rank"] >= self._best["rank"]:
            state = {"evaluation": result, "learner": {"model": evaluation.weights.arrays}}
            self._checkpoints.save_best(self._config, self._setup.spec, state)
            self._best = result
        self._metrics.write(counters, self._seconds(), evaluation)
        self._console.evaluated(evaluation, self._seconds())

    def _save(self) -> None:
        self._last_save, self._saving = time.monotonic(), True
        state, changes = self._runner.snapshot(self._checkpoints.next_serial())
        state["driver"] = {
            "generation": self._generation,
            "wall_seconds": self._seconds(),
            "next_evaluation": self._next_evaluation,
            "metrics_bytes": self._metrics.flush(),
        }
        self._checkpoints.save(self._config, self._setup.spec, state, changes)
        self._counters, self._saving = _counters_of(state), False
        self._summarise("running")

    def _summarise(self, status: Status, error: str | None = None, signal: int | None = None) -> Summary:
        summary = Summary(
            status=status,
            run_dir=str(self._path),
            **self._counters._asdict(),
            wall_seconds=round(self._seconds(), 3),
            best_return=self._best["mean_return"] if self._best else None,
            best_scores=self._best["scores"] if self._best else None,
            error=error,
            signal=signal,
        )
        write_atomically(
            self._path / run_dir.SUMMARY, json.dumps(dataclasses.asdict(summary), indent=1).encode()
        )
        return summary

    def _seconds(self) -> float:
        return time.monotonic() - self._started


def _counters_of(state: State) -> Counters:
    return Counters(state["replay"]["env_steps"], state["learner"]["step"], state["replay"]["size"])
