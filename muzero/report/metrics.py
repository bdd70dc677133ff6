"""Averages workers' reports into metrics.jsonl and TensorBoard. docs/metrics.md explains each one."""

import json
import statistics
import time
from collections import defaultdict
from pathlib import Path

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from muzero.config import Config
from muzero.records import Counters, Evaluation, Report

_MIN_INTERVAL = 500  # env steps; lines follow steps, not the clock, so that a seed repeats them
_PER_ACTOR = {"return", "length", "root_value", "temperature", "policy_lag"}
_SCORE_FIELDS = ("mean_return", "episodes", "mean_length", "wins", "draws", "losses")


class Metrics:
    def __init__(
        self, run_dir: Path, config: Config, counters: Counters, seconds: float, keep_bytes: int
    ) -> None:
        """Lines past `keep_bytes` tell of work that no checkpoint kept, and are dropped."""
        self._config = config
        self._lines = (run_dir / "metrics.jsonl").open("ab")
        self._lines.seek(self._lines.truncate(min(keep_bytes, self._lines.tell())))
        self._board = EventFileWriter(str(run_dir / "tensorboard"), flush_secs=10)
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # hides those steps there too
        self._board.add_event(
            event_pb2.Event(wall_time=time.time(), step=counters.env_steps + 1, session_log=restart)
        )
        self._samples: dict[str, list[float]] = defaultdict(list)
        self._last = counters, seconds
        self.latest: dict[str, float] = {}

    def add(self, report: Report) -> None:
        for name, values in report.samples.items():
            self._samples[f"{report.role}/{name}"] += values
            if self._config.num_actors > 1 and report.actor is not None and name in {*_PER_ACTOR, "steps"}:
                self._samples[f"actor_{report.actor}/{name}"] += values

    def write_if_due(self, counters: Counters, seconds: float) -> None:
        if counters.env_steps - self._last[0].env_steps >= max(_MIN_INTERVAL, counters.env_steps // 100):
            self.write(counters, seconds)

    def write(self, counters: Counters, seconds: float, evaluation: Evaluation | None = None) -> None:
        values = _evaluation_values(evaluation) if evaluation else self._averages(counters, seconds)
        if not values:
            return
        self.latest |= values
        line = {**counters._asdict(), "wall_seconds": round(seconds, 3), **values}
        self._lines.write(json.dumps(line).encode() + b"\n")
        self._lines.flush()
        scalars = [summary_pb2.Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        summary = summary_pb2.Summary(value=scalars)
        self._board.add_event(
            event_pb2.Event(wall_time=time.time(), step=counters.env_steps, summary=summary)
        )

    def flush(self) -> int:
        """Return the size of metrics.jsonl."""
        self._board.flush()
        return self._lines.tell()

    def close(self) -> None:
        self._board.close()
        self._lines.close()

    def _averages(self, counters: Counters, seconds: float) -> dict[str, float]:
        (before, then), self._last = self._last, (counters, seconds)
        samples, self._samples = self._samples, defaultdict(list)
        if not samples:
            return {}
        elapsed, values = max(seconds - then, 1e-9), {}
        for name, numbers in samples.items():
            if name.endswith("/steps"):
                values[f"{name}_per_second"] = sum(numbers) / elapsed
            elif name.endswith("/busy"):
                workers = self._config.self_play_workers if name.startswith("self_play") else 1
                values[name] = sum(numbers) / elapsed / workers
            else:
                values[name] = statistics.fmean(numbers)
        values["learner/updates_per_second"] = (counters.training_steps - before.training_steps) / elapsed
        values["replay/size"] = counters.replay_size
        values["replay/ratio"] = (
            counters.training_steps * self._config.learner.batch_size / max(counters.env_steps, 1)
        )
        return values


def _evaluation_values(evaluation: Evaluation) -> dict[str, float]:
    values = {
        "evaluation/mean_return": evaluation.mean_return,
        "evaluation/training_step": evaluation.weights.training_step,
    }
    for opponent, score in evaluation.scores.items():
        for field in _SCORE_FIELDS:
            if (value := getattr(score, field)) is not None:
                values["/".join(filter(None, ["evaluation", opponent, field]))] = value
    return values
