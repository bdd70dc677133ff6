"""Averages workers' reports into metrics.jsonl and TensorBoard. docs/metrics.md explains each one."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from muzero.config import Config
from muzero.config.layers import UNSET, as_layer
from muzero.records import Array, Counters, Evaluation, Report

_MIN_INTERVAL = 500  # env steps; lines follow steps, not the clock, so that a seed repeats them
_PER_ACTOR = {"return", "length", "root_value", "temperature", "policy_lag"}
_SCORE_FIELDS = ("mean_return", "episodes", "mean_length", "cut", "wins", "draws", "losses")


Callback = Callable[[dict[str, float]], object]  # takes each line of metrics.jsonl


class Metrics:
    def __init__(
        self,
        run_dir: Path,
        config: Config,
        counters: Counters,
        seconds: float,
        keep_bytes: int,
        callback: Callback | None,
    ) -> None:
        """Lines past `keep_bytes` tell of work that no checkpoint kept, and are dropped."""
        self._config, self._callback = config, callback
        self._lines = (run_dir / "metrics.jsonl").open("a+b")
        self._lines.seek(0)
        whole_lines = self._lines.read(keep_bytes).rfind(b"\n") + 1  # the file itself may have been cut
        self._lines.seek(self._lines.truncate(whole_lines))
        self._board = EventFileWriter(str(run_dir / "tensorboard"), flush_secs=10)
        restart = event_pb2.SessionLog(status=event_pb2.SessionLog.START)  # hides those steps there too
        self._board.add_event(
            event_pb2.Event(wall_time=time.time(), step=counters.steps + 1, session_log=restart)
        )
        settings = {key: _as_hyperparameter(value) for key, value in as_layer(config).values.items()}
        self._to_board(hparams_pb(settings).value, counters.steps)
        self._samples: dict[str, list[float]] = defaultdict(list)
        self._histograms_due: dict[str, int] = defaultdict(int)
        self._last = counters, seconds
        self.latest: dict[str, float] = {}

    def add(self, report: Report, env_steps: int) -> None:
        for tag, (counts, edges) in report.histograms.items():
            if env_steps >= self._histograms_due[tag]:
                self._histograms_due[tag] = env_steps + max(_MIN_INTERVAL, env_steps // 100)
                self._to_board(
                    [summary_pb2.Summary.Value(tag=tag, histo=_histogram(counts, edges))], env_steps
                )
        if report.errors:
            self._samples[f"{report.role}/env_errors"].append(len(report.errors))
        for name, values in report.samples.items():
            self._samples[f"{report.role}/{name}"] += values
            if self._config.num_actors > 1 and report.actor is not None and name in {*_PER_ACTOR, "steps"}:
                self._samples[f"actor_{report.actor}/{name}"] += values

    def write_if_due(self, counters: Counters, seconds: float) -> None:
        if counters.steps - self._last[0].steps >= max(_MIN_INTERVAL, counters.steps // 100):
            self.write(counters, seconds)

    def write(self, counters: Counters, seconds: float, evaluation: Evaluation | None = None) -> None:
        values = _evaluation_values(evaluation) if evaluation else self._averages(counters, seconds)
        if not values:
            return
        self.latest |= values
        line = {**counters._asdict(), "wall_seconds": round(seconds, 3), **values}
        if not self._config.dataset:
            del line["logged_steps"]
        self._lines.write(json.dumps(line).encode() + b"\n")
        self._lines.flush()
        scalars = [summary_pb2.Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()]
        self._to_board(scalars, counters.steps)
        if self._callback:
            self._callback(line)

    def flush(self) -> int:
        """Return the size of metrics.jsonl."""
        self._board.flush()
        return self._lines.tell()

    def close(self) -> None:
        self._board.close()
        self._lines.close()

    def _to_board(self, values: list[Any], env_steps: int) -> None:
        summary = summary_pb2.Summary(value=values)
        self._board.add_event(event_pb2.Event(wall_time=time.time(), step=env_steps, summary=summary))

    def _averages(self, counters: Counters, seconds: float) -> dict[str, float]:
        (before, then), self._last = self._last, (counters, seconds)
        samples, self._samples = self._samples, defaultdict(list)
        if not samples:
            return {}
        elapsed, values = max(seconds - then, 1e-9), {}
        for name, numbers in samples.items():
            if name.endswith("/steps"):
                values[f"{name}_per_second"] = sum(numbers) / elapsed
            elif name.endswith("/env_errors"):
                values[name] = sum(numbers)
            elif name.endswith("/busy") or "/time/" in name:
                workers = self._config.self_play_workers if name.startswith("self_play") else 1
                values[name] = sum(numbers) / elapsed / workers
            else:
                values[name] = statistics.fmean(numbers)
        values["learner/updates_per_second"] = (counters.training_steps - before.training_steps) / elapsed
        values["replay/size"] = counters.replay_size
        if self._config.searches:
            samples_used = counters.training_steps * self._config.learner.batch_size
            values["replay/ratio"] = samples_used / max(counters.steps, 1)
        return values


def _as_hyperparameter(value: Any) -> Any:
    if value is None:
        return UNSET
    return value if isinstance(value, int | float | str) else json.dumps(value, default=str)


def _histogram(counts: Array, edges: Array) -> Any:
    centres = (edges[1:] + edges[:-1]) / 2
    return summary_pb2.HistogramProto(
        min=edges[0],
        max=edges[-1],
        num=counts.sum(),
        sum=counts @ centres,
        sum_squares=counts @ centres**2,
        bucket_limit=edges.tolist(),
        bucket=[0, *counts.tolist()],
    )


def _evaluation_values(evaluation: Evaluation) -> dict[str, float]:
    values = {
        "evaluation/mean_return": evaluation.mean_return,
        "evaluation/training_step": evaluation.weights.training_step,
    }
    if rating := evaluation.rating:
        values |= {
            "evaluation/elo": rating.elo,
            "evaluation/elo_low": rating.low,
            "evaluation/elo_high": rating.high,
        }
        values |= {f"evaluation/{name}/elo": elo for name, elo in (evaluation.opponents_elo or {}).items()}
    for opponent, score in evaluation.scores.items():
        values |= {f"evaluation/baseline/{name}": mean for name, mean in (score.baselines or {}).items()}
        for field in _SCORE_FIELDS:
            if (value := getattr(score, field)) is not None:
                values["/".join(filter(None, ["evaluation", opponent, field]))] = value
    return values
