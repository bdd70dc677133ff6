"""Turns batches into weights."""

import math
import time
from typing import Any

import numpy as np

from muzero.agents import make_trainer
from muzero.config import Config
from muzero.errors import DivergedError
from muzero.jobs.stopwatch import Stopwatch
from muzero.ops.histograms import histograms
from muzero.ops.sampling import Stream, make_rng
from muzero.records import EnvSpec, Priorities, Report, State, TrainingBatch, Weights

_HISTOGRAM_INTERVAL = 100


class Learner:
    def __init__(
        self, config: Config, spec: EnvSpec, state: State | Weights | None = None, device: str = "cpu"
    ) -> None:
        """From a checkpoint's state, from another run's weights, or afresh."""
        self._trainer = make_trainer(config, spec, make_rng(config.seed, Stream.LEARNER), device)
        if isinstance(state, Weights):
            self._trainer.start_from(state.arrays)
        elif state:
            self._trainer.load_state_dict(state)
        self._diverged = False
        self._next_histograms = 0 if config.debug else math.inf
        self._watch = Stopwatch(config.profile)
        self._watch.attach(self._trainer, update="network", prepare="targets", weights="publishing")

    @property
    def step(self) -> int:
        return self._trainer.step

    def learn(self, batches: list[TrainingBatch]) -> tuple[list[Priorities], Report]:
        started = time.perf_counter()
        report, updates = Report("learner"), []
        for priorities, metrics in self._trainer.update(batches):
            self._require_finite("loss", [priorities.error, *metrics.values()])
            updates.append(priorities)
            report.add(**metrics)
        report.notices, self._trainer.notices = self._trainer.notices, []
        report.gradients, self._trainer.recorded = self._trainer.recorded, {}
        if self.step >= self._next_histograms:
            self._next_histograms = self.step + _HISTOGRAM_INTERVAL
            gradients, arrays = self._trainer.gradients(), self.weights().arrays
            weights = {name: arrays[name] for name in gradients if name in arrays}
            report.histograms = histograms("weights", weights) | histograms("gradients", gradients)
        report.add(busy=time.perf_counter() - started, **self._watch.read())
        return updates, report

    def weights(self) -> Weights:
        weights = self._trainer.weights()
        self._require_finite("model", weights.arrays)
        return weights

    def state_dict(self) -> State:
        state = self._trainer.state_dict()
        self._require_finite("model", state)
        return state

    def _require_finite(self, what: str, numbers: Any) -> None:
        """Once anything was not, this learner gives out nothing more."""
        self._diverged = self._diverged or not _is_finite(numbers)
        if self._diverged:
            raise DivergedError(
                f"The {what} is not finite at training step {self.step}. Lower learner.learning_rate."
            )


def _is_finite(numbers: Any) -> bool:
    if isinstance(numbers, dict | list):
        return all(map(_is_finite, numbers.values() if isinstance(numbers, dict) else numbers))
    return bool(np.isfinite(numbers).all() if isinstance(numbers, np.ndarray) else math.isfinite(numbers))
