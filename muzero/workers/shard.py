"""One part of replay: the play of some of the actors, and batches from it. Most runs have only one."""

from collections.abc import Iterator

import numpy as np

from muzero.agents import make_memory
from muzero.config import Config
from muzero.jobs.stopwatch import Stopwatch
from muzero.ops.sampling import Stream, make_rng
from muzero.records import (
    Batch,
    Delivery,
    Draw,
    EnvSpec,
    Fill,
    Job,
    Priorities,
    ReplayChanges,
    Report,
    Segment,
    State,
    TrainingBatch,
)
from muzero.replay import sum_tree
from muzero.replay.journal import Journal

_LOGGED_REANALYSIS = 4  # times as much as for a step that is played, since a dataset comes with no targets


class Shard:
    def __init__(self, config: Config, spec: EnvSpec, number: int = 0, packs_frames: bool = False) -> None:
        """With `packs_frames`, its batches are for sending: see replay/frames.py."""
        own = config.replay.model_copy(update={"capacity": config.shard_capacities[number]})
        self.memory = make_memory(config.model_copy(update={"replay": own}), spec, packs_frames)
        self.store, self._number = self.memory.store, number
        self.journal = Journal(self.store)
        self._rng = make_rng(config.seed, Stream.REPLAY, *[number] * bool(number))
        self._steps = 0  # since this shard was made
        self._watch = watch = Stopwatch(config.profile)
        watch.attach(self.memory, add="inserting", write_back="inserting")
        watch.attach(self.memory, sample="sampling", request_reanalysis="sampling")
        watch.attach(self.store, update_priorities="priorities")

    @property
    def fill(self) -> Fill:
        return Fill(self._steps, self.store.size, sum_tree.total(self.store.tree), self.memory.can_sample)

    def add(self, delivery: Delivery) -> bool:
        """False if it was there already."""
        if delivery.segment:
            if self.store.has(delivery.segment):
                return False
            self.memory.add(delivery.segment)
        self._steps += delivery.steps
        if delivery.reanalysis:
            self.memory.write_back(delivery.reanalysis)
        return True

    def feed(self, segment: Segment) -> Fill:
        """A dataset's rows."""
        self.memory.add(segment)
        return self.fill

    def with_reanalysis(self, job: Job) -> Job:
        if not job.training_step:
            return job
        steps = job.steps * (_LOGGED_REANALYSIS if job.is_logged else 1)
        return job._replace(reanalysis=self.memory.request_reanalysis(steps, self._rng))

    def sample(self, draw: Draw) -> list[TrainingBatch]:
        batches = [self.memory.sample(draw.training_step, self._rng) for _ in range(draw.batches)]
        for batch in batches:
            if isinstance(batch, Batch):
                batch.weight[:] *= draw.weight
        return batches

    def prioritise(self, updates: list[Priorities]) -> None:
        self.store.update_priorities(*map(np.concatenate, zip(*updates)))

    def report(self) -> Report:
        report = Report("replay")
        report.add(**self._watch.read())
        return report

    def changes(self, serial: int) -> tuple[State, Iterator[ReplayChanges]]:
        """Its state, and then its rows. The first part must be drawn before the shard changes again."""
        store = self.store
        state = {
            "steps": self._steps,
            "size": store.size,
            "next_id": store.next_id,
            "capacity": store.capacity,
        }
        parts = (part._replace(shard=self._number) for part in self.journal.changes(serial))
        return state | {"rng": self._rng.bit_generator.state}, parts

    def begin_restoring(self, state: State) -> None:
        """The store's contents follow, through the journal."""
        self.store.next_id, self._rng.bit_generator.state = state["next_id"], state["rng"]

    def end_restoring(self) -> Fill:
        self.journal.drop_incomplete()
        return self.fill
