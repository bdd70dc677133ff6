"""Runs a run: enforces its budgets, has it evaluated and saved, and restores it after a failure."""

import contextlib
import logging
import math
import signal
import time

from muzero.errors import RunError
from muzero.jobs.pulse import Halted
from muzero.jobs.work import finish, work_for
from muzero.monitoring.console import Console
from muzero.monitoring.metrics import Callback, Metrics
from muzero.monitoring.profile import Profile
from muzero.monitoring.status import Moment
from muzero.records import (
    Counters,
    Evaluation,
    EvaluationTask,
    Report,
    Snapshot,
    Status,
    Summary,
    Verdict,
    Work,
)
from muzero.runs.checkpoints import Checkpoints, Saved, next_serial
from muzero.runs.run_dir import RunDir
from muzero.runtime import standing
from muzero.runtime.feeding import Feeder
from muzero.runtime.recorder import Recorder
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import Event, MakeRunner, Runner, StateLostError
from muzero.runtime.signals import Watchdog, caught_signals
from muzero.workers.pacer import counters_at

_GRACE_SECONDS = 15  # past max_minutes, for the last evaluation; or a tenth of it, if that is more
_SNAPSHOT_SECONDS = 0.002  # of work on a snapshot between the workers' turns
_STEPS_FOR_A_RATED_ONE = 5  # of self-play, which also pay for learning, for each that a rating costs
_RATING_SHARE, _FREE_RATING_SECONDS = 0.1, 15
_SIGPIPE = getattr(signal, "SIGPIPE", 13)
_HUNG = "max_minutes ran out during a call to the env that hangs, and cannot be interrupted."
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
        self._setup, self._config, self._run, self._callback = setup, setup.config, run, callback
        self._profile = Profile(setup.config)
        self._recorder = Recorder(run, setup.config, setup.spec, saved)
        state = saved.state["driver"] if saved else {}
        self._generation = state.get("generation", -1)
        self._restarts, self._env_errors = state.get("restarts", 0), state.get("env_errors", 0)
        self._started = started - state.get("wall_seconds", 0.0)
        self._solved = self._evaluating = False
        self._is_rated, self._rating_seconds = setup.spec.is_contest, 0.0
        self._seconds_at_launch = state.get("wall_seconds", 0.0)
        minutes = self._config.max_minutes or math.inf
        self._grace = max(_GRACE_SECONDS, 6 * minutes)
        self._evaluation_deadline = 60 * minutes + self._grace
        self._best = standing.restored_best(best, self._config)
        self._live: Runner | None = None
        self._console = Console(self._config, str(run.path), setup.source.inferred, self._output_closed)

    def run(self, make_runner: MakeRunner) -> Summary:
        recorder = self._recorder
        with caught_signals() as self._signals, self._console, contextlib.closing(recorder):
            try:
                recorder.write_config()
                recorder.write_summary(self._summary("running"))
                with Watchdog(self, self._signals).watching():
                    while not (status := self._live_once(make_runner)):
                        recorder.is_idle(wait=True)
                        recorder.saved = Checkpoints(self._run.path).latest()
                return self._conclude(status)
            except KeyboardInterrupt:
                self._signals.append(signal.SIGINT)
                recorder.forget_faults()
                recorder.write_summary(self._summary("interrupted"))
                raise
            except BaseException as error:
                recorder.forget_faults()
                recorder.write_summary(self._summary("failed", error=str(error) or type(error).__name__))
                raise

    def is_out_of_time(self) -> bool:
        minutes = self._config.max_minutes or math.inf
        # However short its time, a run gets as far as its first checkpoint.
        return bool(self._live) and self._seconds() >= (
            self._evaluation_deadline if self._evaluating else 60 * minutes
        )

    def show_progress(self) -> None:
        runner = self._live
        counters = runner.counters if runner else self._counters_of(self._recorder.saved)
        steps = counters.env_steps + (runner.steps_under_way if runner else 0)
        metrics = self._metrics.latest if runner else {}
        self._console.show(
            Moment(counters._replace(env_steps=steps), self._seconds(), metrics, self._env_errors, self._best)
        )

    def acknowledge(self) -> None:
        self._console.print("Stopping: saving the run. Ctrl-C again quits without saving.")

    def save_and_conclude(self) -> None:
        if self._live:
            self._take(self._live.pause())
            self._save()
        if self._signals:
            self._conclude("interrupted")
        else:
            self._console.print(f"error: {_HUNG}")
            self._conclude("failed", _HUNG)

    @property
    def _runner(self) -> Runner:
        assert self._live
        return self._live

    def _output_closed(self) -> None:
        self._signals.append(_SIGPIPE)

    def _conclude(self, status: Status, error: str | None = None) -> Summary:
        summary = self._summary(status, error=error)
        self._recorder.write_summary(summary)
        self._recorder.is_idle(wait=True)
        if self._config.profile:
            self._console.print(self._profile.describe())
        self._console.conclude(summary)
        return summary

    def _live_once(self, make_runner: MakeRunner) -> Status | None:
        """Go on from the latest checkpoint. None if a failure calls for doing so again."""
        self._recorder.fit_to_shards()
        saved = self._recorder.saved
        state = saved.state["driver"] if saved else {}
        self._generation += 1
        self._next_evaluation = state.get("next_evaluation", self._config.evaluation.interval)
        self._evaluating = self._confirming = False
        self._snapshot: Work[Snapshot] | None = None
        self._feeder = Feeder(self._setup, self._generation, state.get("feeder"))
        counters, kept = self._counters_of(saved), state.get("metrics_bytes", 0)
        self._metrics = Metrics(self._run.logs, self._config, counters, self._seconds(), kept, self._callback)
        self._recorder.drop_gradients_after(counters.training_steps)
        try:
            with (
                contextlib.closing(self._metrics),
                contextlib.closing(make_runner(self._generation, saved)) as self._live,
            ):
                if self._runner.counters.replay_size < 0.9 * counters.replay_size:  # its files were damaged
                    self._feeder.start_again()
                return self._train_and_save()
        except Halted:  # while it was starting
            return "interrupted"
        except StateLostError as error:
            self._restarts += 1
            if self._signals:
                self._recorder.is_idle(wait=True)
                return "interrupted"
            _log.warning("%s Restoring the run from its latest checkpoint.", error)
            return None
        finally:
            self._live = None

    def _train_and_save(self) -> Status:
        signals = self._signals
        try:
            self._save()  # from here on, a resume gets new random streams
            while not (signals or self._solved or self._budget_spent()):
                if self._feed():
                    continue
                if not self._evaluating and self._is_evaluation_due():
                    self._begin_evaluation(is_last=False)
                # A confirmation is likely to end the run, so it gets the cores, unless its envs only wait.
                self._advance(training=not self._confirming or self._config.self_play.env_processes)
            self._take(self._runner.pause())
            self._evaluate_last_weights()
        except Exception, SystemExit:
            if not self._recorder.failed:
                with contextlib.suppress(RunError, OSError):  # the first fault is the one to report
                    self._save()
            raise
        self._metrics.write(self._runner.counters, self._seconds())
        self._save()
        return "solved" if self._solved else "interrupted" if signals else "finished"

    def _feed(self) -> bool:
        """Not during a snapshot, which must hold just the rows that the feeder has counted."""
        if self._snapshot or not (due := self._feeder.next_segment(self._runner.counters.steps)):
            return False
        self._runner.feed(*due)
        return True

    def _evaluate_last_weights(self) -> None:
        if not self._config.env.id:
            return
        if not self._evaluating:  # a run may be resumed with its time already spent
            self._evaluation_deadline = max(self._evaluation_deadline, self._seconds() + self._grace)
        for fresh in (False, True):  # after any evaluation that is under way
            if fresh and not (self._signals or self._solved or self._evaluating):
                self._begin_evaluation(is_last=True)
            while self._evaluating and not self._signals and not self.is_out_of_time():
                self._advance(training=False)

    def _advance(self, training: bool) -> None:
        try:
            self._take(self._runner.advance(training))
        except Halted:
            return  # a stop is due, which the caller sees for itself
        self._metrics.write_if_due(self._runner.counters, self._seconds())
        is_due = time.monotonic() - self._last_save >= self._config.checkpoint.seconds
        if self._recorder.is_idle() and is_due and not self._snapshot:
            self._begin_snapshot()
        if self._snapshot and (snapshot := work_for(_SNAPSHOT_SECONDS, self._snapshot)):
            self._record(snapshot)

    def _budget_spent(self) -> bool:
        steps, minutes = self._config.step_budget, self._config.max_minutes
        return bool(steps and self._runner.counters.steps >= steps) or bool(
            minutes and self._seconds() >= 60 * minutes
        )

    def _is_evaluation_due(self) -> bool:
        """The clock counts only where a slow opponent would let the rating take over the run."""
        allowed = max(_FREE_RATING_SECONDS, _RATING_SHARE * (self._seconds() - self._seconds_at_launch))
        is_dear = self._is_rated and self._config.target_return is None and self._rating_seconds > allowed
        return (
            self._runner.counters.steps >= self._next_evaluation and bool(self._config.env.id) and not is_dear
        )

    def _begin_evaluation(self, is_last: bool) -> None:
        steps = self._runner.counters.steps
        self._runner.evaluate(EvaluationTask(self._best, steps, is_last))
        self._evaluating, self._next_evaluation = True, steps

    def _take(self, events: list[Event]) -> None:
        self._restarts += self._runner.restarts
        self._runner.restarts = 0
        for event in events:
            if isinstance(event, Evaluation):
                self._take_evaluation(event)
            elif isinstance(event, Verdict):
                self._take_verdict(event)
            else:
                self._take_report(event)

    def _take_report(self, report: Report) -> None:
        self._metrics.add(report, self._runner.counters.steps)
        self._profile.add(report)
        if report.gradients:
            self._recorder.write_gradients(report.gradients)
        for notice in report.notices:
            self._console.print(notice)
        for message in report.errors:
            self._env_errors += 1
            self._console.env_failed(message, self._env_errors)

    def _take_evaluation(self, evaluation: Evaluation) -> None:
        self._confirming, counters = evaluation.is_being_confirmed, self._runner.counters
        # Evaluations grow rarer as they lengthen and as the run does, so that they stay a small cost.
        played = sum(score.episodes * score.mean_length for score in evaluation.scores.values())
        played = max(played, _STEPS_FOR_A_RATED_ONE * evaluation.cost)
        if self._config.target_return is not None:  # each is then a chance to stop
            played /= 2
        self._next_evaluation += max(self._config.evaluation.interval, int(played), counters.steps // 20)
        self._recorder.write_evaluated(evaluation)
        self._metrics.write(counters, self._seconds(), evaluation)
        self._console.evaluated(evaluation, self._seconds())

    def _take_verdict(self, verdict: Verdict) -> None:
        before, self._best = self._best, verdict.best
        self._rating_seconds += verdict.seconds
        self._solved, self._evaluating, self._confirming = verdict.solved, not verdict.is_over, False
        if not before or before[1:] != verdict.best[1:] or before.step != verdict.best.step:
            self._recorder.write_best(standing.best_state(verdict.best))
        if verdict.confirmation:
            self._console.confirmed(verdict.confirmation, verdict.solved, self._seconds())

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
            "env_errors": self._env_errors,
            "wall_seconds": self._seconds(),
            "next_evaluation": self._next_evaluation,
            "metrics_bytes": metrics_bytes,
            "feeder": self._feeder.state_dict(),
        }
        return snapshot

    def _record(self, snapshot: Snapshot) -> None:
        self._recorder.write_checkpoint(snapshot, self._summary("running", snapshot))

    def _summary(self, status: Status, snapshot: Snapshot | None = None, error: str | None = None) -> Summary:
        why_unscored = {
            "running": "no evaluation has ended yet",
            "failed": "the run failed before an evaluation ended",
            "finished": "max_minutes, and the time allowed after it, ran out before the evaluation ended",
        }.get(status, "the run was stopped before an evaluation ended")
        if not self._config.env.id:
            why_unscored = "the run has no env; `muzero evaluate RUN_DIR --env ENV` scores it"
        return Summary(
            status=status,
            run_dir=str(self._run.path),
            **self._counters_of(snapshot or self._recorder.saved)._asdict(),
            wall_seconds=round(self._seconds(), 3),
            **standing.summary_fields(self._best, why_unscored),
            error=error,
            signal=int(self._signals[0]) if status == "interrupted" else None,
            restarts=self._restarts,
            env_errors=self._env_errors,
        )

    def _seconds(self) -> float:
        return time.monotonic() - self._started

    def _counters_of(self, saved: Saved | Snapshot | None) -> Counters:
        if not saved:
            return Counters()
        replay = saved.state["replay"]
        return counters_at(self._config, replay["env_steps"], saved.state["learner"]["step"], replay["size"])
