"""Thin Ray shells around the workers. They hold the handles, so that data goes from actor to actor.

Each imports its worker when it starts, so that no process loads the others' libraries.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

import ray

from muzero.config import Config
from muzero.records import (
    Batch,
    Counters,
    Delivery,
    EnvSpec,
    Evaluation,
    Job,
    Priorities,
    ReplayChanges,
    Report,
    State,
)

Granted = TypeVar("Granted")

TURN_SECONDS = 0.5  # a looping actor answers the driver about this often
_GROUP_SECONDS = 0.04  # batches travel in groups that take about this long to learn from
_MAX_GROUP = 8
_NICENESS = 5  # where cores are few, the learner goes first; the rate limiter keeps that fair


class ReplayActor:
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        from muzero.workers.replay import Replay

        self._replay = Replay(config, spec, updates_ahead=_MAX_GROUP)
        self._changed = asyncio.Condition()

    async def trade_play(self, actor: int, delivery: Delivery | None) -> Job | None:
        if delivery:
            self._replay.deliver(delivery)
        return await self._when_granted(lambda: self._replay.next_job(actor))

    async def trade_learning(self, updates: list[Priorities], most: int) -> list[Batch] | None:
        self._replay.update_priorities(updates)
        return await self._when_granted(lambda: self._replay.next_batches(most))

    async def update_priorities(self, updates: list[Priorities]) -> None:
        self._replay.update_priorities(updates)

    async def counters(self) -> Counters:
        return self._replay.counters()

    async def snapshot(self, serial: int) -> tuple[State, ReplayChanges]:
        return self._replay.snapshot(serial)

    async def load_state_dict(self, state: State, training_step: int) -> None:
        self._replay.load_state_dict(state, training_step)

    async def restore(self, piece: State, serial: int) -> None:
        self._replay.journal.restore(piece, serial)

    async def _when_granted(self, request: Callable[[], Granted]) -> Granted | None:
        """Wait for the rate limiter, for at most a turn."""
        async with self._changed:
            self._changed.notify_all()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TURN_SECONDS):
                    granted = await self._changed.wait_for(request)
                    self._changed.notify_all()
                    return granted
        return None


class SelfPlayActor:
    def __init__(self, replay: Any, storage: Any, *arguments: Any) -> None:
        _yield_to_learner()
        from muzero.workers.self_play import SelfPlay

        self._replay, self._storage = replay, storage
        self._worker = SelfPlay(*arguments)
        self._job: Job | None = None

    def turn(self) -> list[Report]:
        worker, reports = self._worker, []
        deadline = time.monotonic() + TURN_SECONDS
        while time.monotonic() < deadline:
            delivery = None
            if self._job:
                if self._job.training_step > worker.weights_step:
                    worker.load(ray.get(self._storage.fetch.remote(worker.weights_step)))
                delivery, report = worker.work(self._job)
                reports.append(report)
            self._job = ray.get(self._replay.trade_play.remote(worker.actor, delivery))
        return reports


class LearnerActor:
    def __init__(self, replay: Any, storage: Any, *arguments: Any) -> None:
        from muzero.workers.learner import Learner

        self._replay, self._storage = replay, storage
        self._worker = Learner(*arguments)
        self._published = storage.publish.remote(self._worker.weights())
        self._coming: Any = None
        self._priorities: list[Priorities] = []
        self._group = 1

    def turn(self) -> tuple[list[Report], int]:
        reports = []
        deadline = time.monotonic() + TURN_SECONDS
        while time.monotonic() < deadline:
            batches = ray.get(self._coming) if self._coming else None
            # Replay prepares the next group while this one is learned from.
            self._coming = self._replay.trade_learning.remote(self._priorities, self._group)
            self._priorities = []
            if batches:
                self._priorities, report = self._worker.learn(batches)
                reports.append(report)
                self._group = min(
                    int(_GROUP_SECONDS * len(batches) / report.samples["busy"][0]) + 1, _MAX_GROUP
                )
                ray.get(self._published)  # at most one is in flight
                self._published = self._storage.publish.remote(self._worker.weights())
        return reports, self._worker.step

    def flush(self) -> None:
        """Return once storage has the newest weights, and replay the newest priorities."""
        if self._priorities:
            ray.get(self._replay.update_priorities.remote(self._priorities))
            self._priorities = []
        ray.get(self._published)

    def state_dict(self) -> State:
        return self._worker.state_dict()


class EvaluatorActor:
    def __init__(self, storage: Any, *arguments: Any) -> None:
        _yield_to_learner()
        from muzero.workers.evaluator import Evaluator

        self._storage = storage
        self._worker = Evaluator(*arguments)

    def evaluate(self) -> Evaluation | None:
        self._worker.begin(ray.get(self._storage.fetch.remote()))
        return self._worker.advance(float("inf"))


def _yield_to_learner() -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
