"""Turns batches into weights."""

import time

from muzero.agents import make_trainer
from muzero.config import Config
from muzero.ops.sampling import Stream, make_rng
from muzero.records import Batch, EnvSpec, Priorities, Report, State


class Learner:
    def __init__(self, config: Config, spec: EnvSpec, state: State | None = None) -> None:
        self._trainer = make_trainer(config, spec, make_rng(config.seed, Stream.LEARNER))
        if state:
            self._trainer.load_state_dict(state)
        self.weights = self._trainer.weights
        self.state_dict = self._trainer.state_dict

    @property
    def step(self) -> int:
        return self._trainer.step

    def learn(self, batches: list[Batch]) -> tuple[list[Priorities], Report]:
        started = time.perf_counter()
        report, updates = Report("learner"), []
        for batch in batches:
            priorities, metrics = self._trainer.update(batch)
            updates.append(priorities)
            report.add(**metrics)
        report.add(busy=time.perf_counter() - started)
        return updates, report
