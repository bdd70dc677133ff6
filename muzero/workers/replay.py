"""Takes segments in and hands batches out, at the pace that the algorithm sets."""

from collections.abc import Iterator

import numpy as np

from muzero.agents import make_limiter, make_memory
from muzero.config import Config
from muzero.jobs.stopwatch import Stopwatch
from muzero.ops.sampling import Stream, make_rng
from muzero.records import (
    Counters,
    Delivery,
    EnvSpec,
    Job,
    Priorities,
    ReplayChanges,
    Report,
    State,
    TrainingBatch,
)
from muzero.replay.journal import Journal


class Replay:
    def __init__(self, config: Config, spec: EnvSpec, updates_ahead: int = 0) -> None:
        """`updates_ahead`: how many updates' worth of steps actors may play before the learner asks."""
        self._config = config
        self.memory = make_memory(config, spec)
        self.store = self.memory.store
        self.journal = Journal(self.store)
        self._rng = make_rng(config.seed, Stream.REPLAY)
        self._limiter = make_limiter(config, updates_ahead)
        self._watch = watch = Stopwatch(config.profile)
        watch.attach(self.memory, add="inserting", write_back="inserting")
        watch.attach(self.memory, sample="sampling", request_reanalysis="sampling")
        watch.attach(self.store, update_priorities="priorities")

    def next_job(self, actor: int, wanted: int = 0) -> Job | None:
        """None while the actor must wait for the learner, and once the step budget is spent.

        An actor that wants more steps than a segment's gets them while the learner is not behind.
        """
        config = self._config
        envs = config.envs_of(actor)
        spare = min(wanted // envs, int(self._limiter.room) // config.total_envs)
        # A segment must leave room in the ring for the positions that it continues from.
        ticks = min(
            max(config.self_play.segment_steps, spare), config.replay.capacity // (4 * config.total_envs)
        )
        steps = self._limiter.reserve(actor, envs * ticks)
        if not steps:
            return None
        reanalysis = self.memory.request_reanalysis(steps, self._rng) if self._limiter.updates else None
        return Job(steps, self._limiter.updates, reanalysis)

    def release(self, actor: int) -> None:
        """Let others play the steps that a lost actor was granted."""
        self._limiter.release(actor)

    def deliver(self, delivery: Delivery) -> None:
        segment = delivery.segment
        if self.store.has(segment):
            return
        self.memory.add(segment)
        self._limiter.deliver(segment.actor, delivery.steps)
        if delivery.reanalysis:
            self.memory.write_back(delivery.reanalysis)

    def next_batches(self, most: int) -> list[TrainingBatch]:
        """Empty while the learner must wait for actors."""
        limiter = self._limiter
        count = min(most, limiter.updates_due) if self.memory.can_sample else 0
        limiter.updates += count
        return [self.memory.sample(limiter.updates, self._rng) for _ in range(count)]

    def learned(self, updates: list[Priorities]) -> None:
        """Once for each group of batches, when the weights made from them can be fetched."""
        self._limiter.learned(len(updates))
        self.store.update_priorities(*map(np.concatenate, zip(*updates)))

    def report(self) -> Report:
        report = Report("replay")
        report.add(**self._watch.read())
        return report

    def counters(self) -> Counters:
        return Counters(self._limiter.steps, self._limiter.updates, self.store.size)

    def snapshot(self, serial: int) -> tuple[State, Iterator[ReplayChanges]]:
        """The first part of the changes must be drawn before replay changes again."""
        state = {
            **self._limiter.state_dict(),
            "size": self.store.size,
            "next_id": self.store.next_id,
            "rng": self._rng.bit_generator.state,
        }
        return state, self.journal.changes(serial)

    def load_state_dict(self, state: State, training_step: int) -> None:
        """The store's contents follow, through the journal."""
        self._limiter.load_state_dict(state, training_step)
        self.store.next_id = state["next_id"]
        self._rng.bit_generator.state = state["rng"]
        self._saved_size = state["size"]

    def finish_restoring(self) -> None:
        """If damaged files have left too little to learn from, self-play first makes up for it."""
        self.journal.drop_incomplete()
        if (missing := min(self._saved_size, self._config.replay.warmup_steps) - self.store.size) > 0:
            self._limiter.put_off_updates(missing)
