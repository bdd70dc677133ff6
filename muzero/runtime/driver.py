"""Runs a run: enforces its budgets, has it evaluated and saved, and restores it after a failure."""

import contextlib
import dataclasses
import logging
import math
import statistics
import time

from muzero.errors import RunError
from muzero.ops.work import finish, work_for
from muzero.records import Counters, Evaluation, Snapshot, State, Status, Summary, Work
from muzero.report.console import Console
from muzero.report.metrics import Callback, Metrics
from muzero.report.profile import Profile
from muzero.runtime.checkpoints import Checkpoints, Saved, next_serial
from muzero.runtime.recorder import Recorder
from muzero.runtime.resolve import Setup
from muzero.runtime.run_dir import RunDir
from muzero.runtime.runner import Event, MakeRunner, StateLostError
from muzero.runtime.signals import caught_signals

_GRACE_SECONDS = 15  # past max_minutes, for the last evaluation; or a tenth of it, if that is more
_SNAPSHOT_SECONDS = 0.002  # of work on a snapshot between the workers' turns
_log = logging.getLogger(__name__)


class Driver:
    def __init__(
        self,
        setup: Setup,
        run: RunDir,
        saved: Saved | None,
        best: Saved | None,
        started: float,
        callback: Callback | None = None,
    ) -> None:
        """`started` is when, by time.monotonic, the user asked for this run."""
        self._config, self._run, self._callback = setup.config, run, callback
        self._profile = Profile(setup.config)
        self._recorder = Recorder(run, setup.config, setup.spec, saved)
        state = saved.state["driver"] if saved else {}
        self._generation = state.get("generation", -1)
        self._restarts = state.get("restarts", 0)
        self._started = started - state.get("wall_seconds", 0.0)
        self._solved = False
        # Scores against other opponents do not compare.
        opponents = self._config.evaluation.opponents
        comparable = best and best.config.evaluation.opponents == opponents
        self._best: State | None = best.state["evaluation"] if best and comparable else None
        self._console = Console(self._config, str(run.path))

    def run(self, make_runner: MakeRunner) -> Summary:
        recorder = self._recorder
        with caught_signals() as self._signals, self._console, contextlib.closing(recorder):
            recorder.write_config()
            recorder.write_summary(self._summary("running"))
            try:
                while not (status := self._live_once(make_runner)):
                    recorder.is_idle(wait=True)
                    recorder.saved = Checkpoints(self._run.path).latest()
                summary = self._summary(status)
                recorder.write_summary(summary)
                recorder.is_idle(wait=True)
            except Exception as error:
                recorder.forget_faults()
                recorder.write_summary(self._summary("failed", error=str(error)))
                raise
        if self._config.profile:
            self._console.print(self._profile.describe())
        self._console.conclude(summary)
        return summary

    def _live_once(self, make_runner: MakeRunner) -> Status | None:
        """Go on from the latest checkpoint. None if a failure calls for doing so again."""
        saved = self._recorder.saved
        state = saved.state["driver"] if saved else {}
        self._generation += 1
        self._next_evaluation = state.get("next_evaluation", self._config.evaluation.interval)
        self._evaluating = False
        self._snapshot: Work[Snapshot] | None = None
        counters, kept = _counters_of(saved), state.get("metrics_bytes", 0)
        self._metrics = Metrics(self._run.logs, self._config, counters, self._seconds(), kept, self._callback)
        self._recorder.drop_gradients_after(counters.training_steps)
        try:
            with (
                contextlib.closing(self._metrics),
                contextlib.closing(make_runner(self._generation, saved)) as self._runner,
            ):
                return self._train_and_save()
        except StateLostError as error:
            self._restarts += 1
            if self._signals:
                self._recorder.is_idle(wait=True)
                return "interrupted"
            _log.warning("%s Restoring the run from its latest checkpoint.", error)
            return None

    def _train_and_save(self) -> Status:
        signals = self._signals
        try:
            self._save()  # from here on, a resume gets new random streams
            while not (signals or self._solved or self._budget_spent()):
                if not self._evaluating and self._runner.counters.env_steps >= self._next_evaluation:
                    self._begin_evaluation()
                self._advance(training=True)
            self._take(self._runner.pause())
            if not (signals or self._solved):
                self._evaluate_last_weights()
        except Exception:
            if not self._recorder.failed:
                with contextlib.suppress(RunError, OSError):  # the first fault is the one to report
                    self._save()
            raise
        self._metrics.write(self._runner.counters, self._seconds())
        self._save()
        return "solved" if self._solved else "interrupted" if signals else "finished"

    def _evaluate_last_weights(self) -> None:
        minutes, signals = self._config.max_minutes, self._signals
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
        is_due = time.monotonic() - self._last_save >= self._config.checkpoint.seconds
        if self._recorder.is_idle() and is_due and not self._snapshot:
            self._begin_snapshot()
        if self._snapshot and (snapshot := work_for(_SNAPSHOT_SECONDS, self._snapshot)):
            self._record(snapshot)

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
        self._restarts += self._runner.restarts
        self._runner.restarts = 0
        for event in events:
            if isinstance(event, Evaluation):
                self._judge(event)
            if report := event.report if isinstance(event, Evaluation) else event:
                self._metrics.add(report, self._runner.counters.env_steps)
                self._profile.add(report)
                if report.gradients:
                    self._recorder.write_gradients(report.gradients)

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
            self._best = result
        state = {"evaluation": result, "learner": {"model": evaluation.weights.arrays}}
        self._recorder.write_evaluated(state, is_best=self._best is result)
        self._metrics.write(counters, self._seconds(), evaluation)
        self._console.evaluated(evaluation, self._seconds())

    def _save(self) -> None:
        """Return once a checkpoint of this moment is written."""
        for fresh in (False, True):  # after any that is under way, which holds changes that no other will
            if fresh:
                self._begin_snapshot()
            if self._snapshot:
                self._record(finish(self._snapshot))
            self._recorder.is_idle(wait=True)

    def _begin_snapshot(self) -> None:
        self._last_save = time.monotonic()
        self._snapshot = self._snapshot_with_own_state()

    def _snapshot_with_own_state(self) -> Work[Snapshot]:
        # Taken first, so that the lines that a resume keeps tell only of steps that it holds.
        metrics_bytes = self._metrics.flush()
        try:
            snapshot = yield from self._runner.snapshot(next_serial(self._recorder.saved))
        finally:
            self._snapshot = None
        snapshot.state["driver"] = {
            "generation": self._generation,
            "restarts": self._restarts,
            "wall_seconds": self._seconds(),
            "next_evaluation": self._next_evaluation,
            "metrics_bytes": metrics_bytes,
        }
        return snapshot

    def _record(self, snapshot: Snapshot) -> None:
        self._recorder.write_checkpoint(snapshot, self._summary("running", snapshot))

    def _summary(self, status: Status, snapshot: Snapshot | None = None, error: str | None = None) -> Summary:
        return Summary(
            status=status,
            run_dir=str(self._run.path),
            **_counters_of(snapshot or self._recorder.saved)._asdict(),
            wall_seconds=round(self._seconds(), 3),
            best_return=self._best["mean_return"] if self._best else None,
            best_scores=self._best["scores"] if self._best else None,
            error=error,
            signal=self._signals[0] if status == "interrupted" else None,
            restarts=self._restarts,
        )

    def _seconds(self) -> float:
        return time.monotonic() - self._started


def _counters_of(saved: Saved | Snapshot | None) -> Counters:
    if not saved:
        return Counters()
    state = saved.state
    return Counters(state["replay"]["env_steps"], state["learner"]["step"], state["replay"]["size"])
