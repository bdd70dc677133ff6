"""Thin Ray shells around the workers. They hold the handles, so that data goes from actor to actor.

Each imports its worker when it starts, so that no process loads the others' libraries.
"""

import copy
import importlib
import os
import time
import traceback
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import ray

from muzero.errors import DivergedError, RunError
from muzero.jobs import pulse
from muzero.records import (
    Draw,
    EvaluationTask,
    Job,
    Report,
    State,
    TrainingBatch,
    Weights,
)
from muzero.replay.frames import unpacked
from muzero.runtime.ray.publication import Publisher
from muzero.runtime.ray.replay_actors import MAX_GROUP, Answer
from muzero.runtime.ray.settling import (
    EVALUATOR,
    TURN_SECONDS,
    ActorInit,
    long_lived,
    player_name,
    players_turn_seconds,
    settle_in,
)

if TYPE_CHECKING:
    from muzero.workers.evaluator import Finding

_PULSE_SECONDS = 1.0
_GROUP_SECONDS = 0.15  # batches travel in groups that take about this long to learn from
_GROUP_BYTES = 64 << 20
_JOB_SECONDS = 0.1  # of play, beside which a call to replay costs little
_NICENESS = 5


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


class SelfPlayActor:
    def __init__(self, init: ActorInit, replay: Any, shard: Any, number: int, generation: int) -> None:
        with long_lived():
            (config, _, source), device = settle_in(init)
            _set_priority(is_urgent=config.self_play.env_processes)
            from muzero.workers.self_play import SelfPlay

        self._replay, self._shard, self._generation = replay, shard, generation
        self._worker = SelfPlay(config, source, number, generation, device)
        self._grant: Answer = None
        self._turn_seconds = players_turn_seconds(config)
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
                ray.get(self._shard.trade_play.remote(worker.actor, self._generation, salvaged[0]))
                reports.append(salvaged[1])
        return reports

    def _play(self, reports: list[Report]) -> None:
        worker = self._worker
        deadline = time.monotonic() + self._turn_seconds
        while time.monotonic() < deadline and self._grant is not False:
            delivery, wanted = None, 0
            if job := self._take_job():
                delivery, report = worker.work(job)
                reports.append(report)
                wanted = int(_JOB_SECONDS * job.steps / report.samples["busy"][0])
            self._grant = ray.get(
                self._shard.trade_play.remote(worker.actor, self._generation, delivery, wanted)
            )

    def _take_job(self) -> Job | None:
        """Load its weights, and let go of them, so that Ray's object store holds few versions."""
        if not self._grant:
            return None
        (job, newest), self._grant = self._grant, None
        if newest.training_step > self._worker.weights_step:
            self._worker.load(newest.fetch(with_plan=self._worker.weights_step < 0))
        return job


class _Group(NamedTuple):
    batches: list[TrainingBatch]
    shard: int
    reference: Any  # to the batches as they were sent


class LearnerActor:
    """The first learner takes turns, and hands each group of batches on to the others."""

    def __init__(self, init: ActorInit, replay: Any) -> None:
        with long_lived():
            (self._config, self._spec, _), self._device = settle_in(init)
            _set_priority(is_urgent=not self._config.self_play.env_processes)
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
        self._replay, self._publisher = replay, Publisher()
        self._fetchers = ThreadPoolExecutor(self._config.replay_shards)
        self._coming: deque[Future[_Group]] = deque()
        self._group = 1

    def start(self, state: State | Weights | None, rank: int, followers: list[Any]) -> str:
        """Return anything that the user should be told."""
        from muzero.learning.data_parallel import join_peers
        from muzero.workers.learner import Learner

        def note(key: str, value: bytes | None) -> bytes | None:
            return ray.get(self._replay.note.remote(key, value))

        self._followers, self._shards = followers, ray.get(self._replay.shards.remote())
        if self._config.num_learners > 1:
            self._notes = join_peers(note, ray.util.get_node_ip_address(), rank, self._config)
        self._worker = Learner(self._config, self._spec, state, self._device)
        if not rank:
            self._published = self._replay.publish.remote(self._publisher.put(self._worker.weights()))
            self.flush()
        return self._notice

    def turn(self) -> tuple[list[Report], int]:
        reports = []
        deadline = time.monotonic() + TURN_SECONDS
        while time.monotonic() < deadline:
            batches, shard, arrived = self._coming.popleft().result() if self._coming else _Group([], 0, None)
            while len(self._coming) < self._config.replay_shards:  # each prepares a group meanwhile
                self._coming.append(
                    self._fetchers.submit(
                        _received, self._replay.next_batches.remote(self._group), self._shards
                    )
                )
            if batches:
                for follower in self._followers:
                    follower.follow.remote(arrived)
                priorities, report = self._worker.learn(batches)
                reports.append(report)
                self._group = _group_size(batches, report.samples["busy"][0])
                ray.get(self._published)  # at most one is in flight
                newest = self._publisher.put(self._worker.weights())
                self._published = self._replay.learned.remote(priorities, shard, newest)
        return reports, self._worker.step

    def follow(self, batches: list[TrainingBatch]) -> None:
        try:
            self._worker.learn(list(map(unpacked, batches)))
        except DivergedError:
            pass  # the first learner finds the same, and reports it
        except Exception:
            traceback.print_exc()
            os._exit(1)  # or the others would wait for its gradients

    def flush(self) -> None:
        """Return once replay has the newest weights and priorities."""
        ray.get(self._published)

    def state_dict(self) -> State:
        return self._worker.state_dict()


class EvaluatorActor:
    def __init__(self, init: ActorInit, replay: Any, generation: int) -> None:
        with long_lived():
            setup, _ = settle_in(init)
            _set_priority(is_urgent=False)
            from muzero.workers.evaluator import Evaluator

        self._replay = replay
        self._worker = Evaluator(*setup, generation)

    def turn(self, task: EvaluationTask | None) -> list["Finding"]:  # noqa: UP037  Ray evaluates it
        """Given a task, begin to evaluate the newest weights. Otherwise go on."""
        if task:
            weights = ray.get(self._replay.newest.remote()).fetch()
            self._worker.begin(copy.deepcopy(weights), task)  # it may keep them
        with pulse.listening(_Pulse(self._replay, EVALUATOR)):
            return self._worker.advance(TURN_SECONDS)


def _group_size(batches: list[TrainingBatch], seconds: float) -> int:
    """Given the last group, and how long it took."""
    fields = *batches[0], *(getattr(batches[0], "sequences", None) or ())
    size = sum(getattr(field, "nbytes", 0) for field in fields)
    return min(int(_GROUP_SECONDS * len(batches) / seconds), _GROUP_BYTES // size, MAX_GROUP - 1) + 1


def _received(reference: Any, shards: list[Any]) -> _Group:
    shard, answer = 0, ray.get(reference)
    if isinstance(answer, Draw):
        shard, reference = answer.shard, shards[answer.shard].sample.remote(answer)
        answer = ray.get(reference)
    return _Group(list(map(unpacked, answer or ())), shard, reference)


def _why_unusable(device: str) -> str | None:
    """Ray also counts GPUs that are not CUDA's, or that are too old for this build of torch."""
    if device == "cpu":
        return None
    from muzero.learning import devices

    return devices.why_unusable(device)


def _set_priority(is_urgent: bool) -> None:
    """Where cores are few, the learner goes first, and the rate limiter keeps that fair.

    But envs that wait cannot make up for lost time, so then their actors do.
    """
    if hasattr(os, "nice") and not is_urgent:
        os.nice(_NICENESS)
