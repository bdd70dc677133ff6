"""Turns batches into weights."""

import math
import time
from typing import Any

import numpy as np

from muzero.agents import make_trainer
from muzero.config import Config
from muzero.errors import DivergedError
from muzero.ops.sampling import Stream, make_rng
from muzero.records import Batch, EnvSpec, Priorities, Report, State, Weights


class Learner:
    def __init__(
        self, config: Config, spec: EnvSpec, state: State | None = None, device: str = "cpu"
    ) -> None:
        self._trainer = make_trainer(config, spec, make_rng(config.seed, Stream.LEARNER), device)
        if state:
            self._trainer.load_state_dict(state)
        self._diverged = False

    @property
    def step(self) -> int:
        return self._trainer.step

    def learn(self, batches: list[Batch]) -> tuple[list[Priorities], Report]:
        started = time.perf_counter()
        report, updates = Report("learner"), []
        for priorities, metrics in self._trainer.update(batches):
            self._require_finite("loss", [priorities.error, *metrics.values()])
            updates.append(priorities)
            report.add(**metrics)
        report.add(busy=time.perf_counter() - started)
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
