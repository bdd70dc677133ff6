"""Thin Ray shells around the workers. They hold the handles, so that data goes from actor to actor.

Each imports its worker when it starts, so that no process loads the others' libraries.
"""

import asyncio
import contextlib
import gc
import importlib
import os
import pickle
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import ray

from muzero.errors import DivergedError, RunError
from muzero.jobs import pulse
from muzero.jobs.heap import keep_freed_memory
from muzero.records import (
    Counters,
    Delivery,
    EvaluationTask,
    Job,
    Priorities,
    ReplayChanges,
    Report,
    State,
    TrainingBatch,
    Weights,
)
from muzero.usercode.shipping import UserCode, adopt_user_code
from muzero.workers.storage import Storage

if TYPE_CHECKING:
    from muzero.runtime.resolve import Setup
    from muzero.workers.evaluator import Finding

ActorInit = tuple[str | None, UserCode, bytes]  # a GPU named by the user, their code, and the pickled Setup

EVALUATOR = "the evaluator"
TURN_SECONDS = 0.5  # a looping actor answers the driver about this often
_PULSE_SECONDS = 1.0
_GROUP_SECONDS = 0.04  # batches travel in groups that take about this long to learn from
_MAX_GROUP = 8
_JOB_SECONDS = 0.1  # of play, beside which a call to replay costs little
_NICENESS = 5  # where cores are few, the learner goes first; the rate limiter keeps that fair


class _Pulse(pulse.Listener):
    """During a long turn, tells replay that the actor is alive, and hears whether training has ended."""

    def __init__(self, replay: Any, name: str, steps: Callable[[], int] = int) -> None:
        self._replay, self._name, self._steps = replay, name, steps
        self._due, self._is_halted = time.monotonic() + _PULSE_SECONDS, False

    def beat(self) -> None:
        if time.monotonic() > self._due and not self._is_halted:
            self._is_halted = ray.get(self._replay.hear.remote(self._name, self._steps()))
            self._due = time.monotonic() + _PULSE_SECONDS
        if self._is_halted:
            raise pulse.Halted


class ReplayActor:
    def __init__(self, init: ActorInit) -> None:
        with _long_lived():
            (config, spec, _), _ = _settle_in(init)
            from muzero.workers.replay import Replay

        keep_freed_memory()
        self._replay = Replay(config, spec, updates_ahead=_MAX_GROUP)
        self._changed = asyncio.Condition()
        self._generations: dict[int, int] = {}  # of the actors that have been replaced
        self._pulses: Counter[str] = Counter()
        self._under_way: dict[str, int] = {}
        self._has_ended = False

    async def trade_play(
        self, actor: int, generation: int, delivery: Delivery | None, wanted: int = 0
    ) -> Job | None:
        def is_current() -> bool:  # one that was only cut off may come back
            return generation >= self._generations.get(actor, 0)

        self._under_way.pop(player_name(actor), None)
        if delivery and is_current():
            self._replay.deliver(delivery)
        return await self._when_granted(
            lambda: self._replay.next_job(actor, wanted) if is_current() else None
        )

    async def retire(self, actor: int, next_generation: int) -> None:
        self._generations[actor] = next_generation
        self._under_way.pop(player_name(actor), None)
        self._replay.release(actor)

    async def next_batches(self, most: int) -> list[TrainingBatch] | None:
        return await self._when_granted(lambda: self._replay.next_batches(most))

    async def learned(self, updates: list[Priorities], published: None = None) -> None:
        """Ray makes this call only once `published`, storage's answer, is there."""
        self._replay.learned(updates)
        async with self._changed:
            self._changed.notify_all()

    async def hear(self, name: str, steps_under_way: int) -> bool:
        """Whether that actor is to halt."""
        self._pulses[name] += 1
        self._under_way[name] = steps_under_way
        return self._has_ended and name != EVALUATOR

    async def end_training(self) -> None:
        self._has_ended = True

    async def progress(self) -> tuple[Counters, Report, dict[str, int], int]:
        """Also how often each actor has been heard from within its turns, and the steps that those hold."""
        return self._replay.counters(), self._replay.report(), self._pulses, sum(self._under_way.values())

    async def snapshot(self, serial: int) -> tuple[State, ReplayChanges]:
        state, self._changes = self._replay.snapshot(serial)
        return state, next(self._changes)

    async def more_changes(self) -> ReplayChanges | None:
        return next(self._changes, None)

    async def load_state_dict(self, state: State, training_step: int) -> None:
        self._replay.load_state_dict(state, training_step)

    async def restore(self, piece: State, serial: int) -> None:
        self._replay.journal.restore(piece, serial)

    async def finish_restoring(self) -> None:
        self._replay.finish_restoring()

    async def _when_granted[Granted](self, request: Callable[[], Granted]) -> Granted | None:
        """Wait for the rate limiter, for at most a turn."""
        async with self._changed:
            self._changed.notify_all()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(TURN_SECONDS):
                    granted = await self._changed.wait_for(request)
                    self._changed.notify_all()
                    return granted
        return None


class StorageActor(Storage):
    def __init__(self, init: ActorInit) -> None:
        _take_gpu(None)
        super().__init__()
        self._notes: dict[str, bytes] = {}

    def publish(self, weights: Weights) -> None:
        super().publish(weights)
        self._pickled: bytes | None = None

    def fetch_pickled(self, newer_than: int) -> bytes:
        """Pickled once for all actors. One that has had weights before has their plan too."""
        if not (weights := self.fetch(newer_than)) or newer_than < 0:
            return pickle.dumps(weights)
        self._pickled = self._pickled or pickle.dumps(weights._replace(plan=None))
        return self._pickled

    def note(self, key: str, value: bytes | None) -> bytes | None:
        """Learners find each other by leaving notes here."""
        if value is not None:
            self._notes[key] = value
        return self._notes.get(key)


class SelfPlayActor:
    def __init__(self, init: ActorInit, replay: Any, storage: Any, number: int, generation: int) -> None:
        _yield_to_learner()
        with _long_lived():
            (config, _, source), device = _settle_in(init)
            from muzero.workers.self_play import SelfPlay

        self._replay, self._storage, self._generation = replay, storage, generation
        self._worker = SelfPlay(config, source, number, generation, device)
        self._job: Job | None = None
        if reason := _why_unusable(device):
            raise RunError(f"The self_play settings ask for a GPU, which cannot be used: {reason}")

    def turn(self) -> list[Report]:
        worker, reports = self._worker, list[Report]()
        try:
            with pulse.listening(
                _Pulse(self._replay, player_name(worker.actor), lambda: worker.steps_under_way)
            ):
                self._play(reports)
        except pulse.Halted:
            if salvaged := worker.salvage():
                ray.get(self._replay.trade_play.remote(worker.actor, self._generation, salvaged[0]))
                reports.append(salvaged[1])
        return reports

    def _play(self, reports: list[Report]) -> None:
        worker = self._worker
        deadline = time.monotonic() + TURN_SECONDS
        while time.monotonic() < deadline:
            delivery, wanted = None, 0
            if self._job:
                if self._job.training_step > worker.weights_step:
                    worker.load(
                        pickle.loads(ray.get(self._storage.fetch_pickled.remote(worker.weights_step)))
                    )
                delivery, report = worker.work(self._job)
                reports.append(report)
                wanted = int(_JOB_SECONDS * self._job.steps / report.samples["busy"][0])
            self._job = ray.get(
                self._replay.trade_play.remote(worker.actor, self._generation, delivery, wanted)
            )


class LearnerActor:
    """The first learner takes turns, and hands each group of batches on to the others."""

    def __init__(self, init: ActorInit, replay: Any, storage: Any) -> None:
        with _long_lived():
            (self._config, self._spec, _), self._device = _settle_in(init)
            importlib.import_module("muzero.agents.training")  # and so torch, while the others start
        settings, self._notice = self._config.learner, ""
        if reason := _why_unusable(self._device):
            if (
                settings.device == "cuda"
                or settings.gpus
                or settings.device_ids
                or settings.backend == "nccl"
            ):
                raise RunError(f"The learner settings ask for a GPU, which cannot be used: {reason}")
            from muzero.learning.devices import fallback_notice

            self._device, self._notice = "cpu", fallback_notice(reason)
        self._replay, self._storage = replay, storage
        self._coming: Any = None
        self._group = 1

    def start(self, state: State | Weights | None, rank: int, followers: list[Any]) -> str:
        """Return anything that the user should be told."""
        from muzero.learning.data_parallel import join_peers
        from muzero.workers.learner import Learner

        def note(key: str, value: bytes | None) -> bytes | None:
            return ray.get(self._storage.note.remote(key, value))

        self._followers = followers
        if self._config.num_learners > 1:
            self._notes = join_peers(note, ray.util.get_node_ip_address(), rank, self._config)
        self._worker = Learner(self._config, self._spec, state, self._device)
        if not rank:
            self._published = self._storage.publish.remote(self._worker.weights())
            self.flush()
        return self._notice

    def turn(self) -> tuple[list[Report], int]:
        reports = []
        deadline = time.monotonic() + TURN_SECONDS
        while time.monotonic() < deadline:
            arrived, batches = self._coming, ray.get(self._coming) if self._coming else None
            # Replay prepares the next group while this one is learned from.
            self._coming = self._replay.next_batches.remote(self._group)
            if batches:
                for follower in self._followers:
                    follower.follow.remote(arrived)
                priorities, report = self._worker.learn(batches)
                reports.append(report)
                self._group = min(
                    int(_GROUP_SECONDS * len(batches) / report.samples["busy"][0]) + 1, _MAX_GROUP
                )
                ray.get(self._published)  # at most one is in flight
                stored = self._storage.publish.remote(self._worker.weights())
                self._published = self._replay.learned.remote(priorities, stored)
        return reports, self._worker.step

    def follow(self, batches: list[TrainingBatch]) -> None:
        try:
            self._worker.learn(batches)
        except DivergedError:
            pass  # the first learner finds the same, and reports it
        except Exception:
            traceback.print_exc()
            os._exit(1)  # or the others would wait for its gradients

    def flush(self) -> None:
        """Return once storage has the newest weights, and replay the newest priorities."""
        ray.get(self._published)

    def state_dict(self) -> State:
        return self._worker.state_dict()


class EvaluatorActor:
    def __init__(self, init: ActorInit, replay: Any, storage: Any, generation: int) -> None:
        with _long_lived():
            setup, _ = _settle_in(init)
            from muzero.workers.evaluator import Evaluator

        self._replay, self._storage = replay, storage
        self._worker = Evaluator(*setup, generation)

    def turn(self, task: EvaluationTask | None) -> list["Finding"]:  # noqa: UP037  Ray evaluates it
        """Given a task, begin to evaluate the newest weights. Otherwise go on."""
        if task:
            self._worker.begin(ray.get(self._storage.fetch.remote()), task)
        with pulse.listening(_Pulse(self._replay, EVALUATOR)):
            return self._worker.advance(TURN_SECONDS)


@contextlib.contextmanager
def _long_lived() -> Iterator[None]:
    """For imports. Collecting among what they make takes a fifth of an actor's start, and frees nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _settle_in(init: ActorInit) -> tuple[Setup, str]:
    """Return the run's setup, and the torch device that is this actor's to use."""
    named_gpu, code, setup = init
    device = _take_gpu(named_gpu)
    adopt_user_code(code)
    return pickle.loads(setup), device


def _take_gpu(named_gpu: str | None) -> str:
    """Hide every GPU but this actor's own, which Ray does not do for an actor that has none."""
    mine = named_gpu or ",".join(map(str, ray.get_gpu_ids()))
    os.environ["CUDA_VISIBLE_DEVICES"] = mine
    return "cuda" if mine else "cpu"


def _why_unusable(device: str) -> str | None:
    """Ray also counts GPUs that are not CUDA's, or that are too old for this build of torch."""
    if device == "cpu":
        return None
    from muzero.learning import devices

    return devices.why_unusable(device)


def player_name(number: int) -> str:
    return f"actor {number}"


def _yield_to_learner() -> None:
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
