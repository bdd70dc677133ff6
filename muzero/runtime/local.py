"""All workers in one process, taking turns in an order that depends on no clock."""

import contextlib
import logging
from typing import NamedTuple

from muzero.config import Config
from muzero.errors import DivergedError, InputError
from muzero.jobs import pulse
from muzero.records import Counters, EvaluationTask, Segment, Snapshot, Verdict, Weights, Work
from muzero.runs.checkpoints import Saved
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import Event
from muzero.workers.evaluator import Evaluator
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay

_UPDATES_PER_TURN = 4
_EVALUATION_SECONDS = 0.25
_log = logging.getLogger(__name__)


class Devices(NamedTuple):
    learner: str = "cpu"
    self_play: str = "cpu"


def local_devices(config: Config) -> Devices:
    import torch

    from muzero.learning import devices

    learner, self_play, count = config.learner, config.self_play, torch.cuda.device_count()
    asked = {
        "learner": learner.device_ids or ((0,) if learner.device == "cuda" or learner.gpus else ()),
        "self_play": self_play.device_ids or ((0,) if self_play.gpus else ()),
    }
    chosen = {role: f"cuda:{ids[0]}" for role, ids in asked.items() if ids}
    for role, device in chosen.items():
        number = asked[role][0]
        reason = f"torch finds {count} GPUs" if number >= count else devices.why_unusable(device)
        if reason:
            raise InputError(f"The {role} settings ask for GPU {number}, which cannot be used: {reason}.")
    if "learner" not in chosen and learner.device == "auto" and count:
        if reason := devices.why_unusable("cuda:0"):
            _log.warning(devices.fallback_notice(reason))
        else:
            chosen["learner"] = "cuda:0"
    return Devices(**chosen)


class LocalRunner:
    restarts = 0

    def __init__(
        self,
        setup: Setup,
        generation: int,
        saved: Saved | None,
        devices: Devices,
        first: Weights | None = None,
    ) -> None:
        config, spec, source = setup
        self._learner = Learner(config, spec, saved.state["learner"] if saved else first, devices.learner)
        self._learner_state = self._learner.state_dict()
        self._replay = Replay(config, spec)
        if saved:
            state = saved.state["replay"]
            self._replay.begin_restoring(state["shards"][0])
            for piece, serial in saved.replay_pieces():
                self._replay.journal.restore(piece, serial)
            self._replay.pacer.load_state_dict(state, self._learner.step, [self._replay.end_restoring()])
        with pulse.haltable():
            self._actor = SelfPlay(config, source, 0, generation, devices.self_play)
        self._evaluator = Evaluator(config, spec, source, generation)
        self._evaluating = False

    @property
    def counters(self) -> Counters:
        return self._replay.counters()

    @property
    def steps_under_way(self) -> int:
        return self._actor.steps_under_way

    def advance(self, training: bool) -> list[Event]:
        if self._evaluating:
            with pulse.haltable():
                findings = self._evaluator.advance(_EVALUATION_SECONDS)
            self._evaluating = not any(isinstance(each, Verdict) and each.is_over for each in findings)
            return findings
        if batches := self._replay.next_batches(_UPDATES_PER_TURN):
            priorities, report = self._learner.learn(batches)
            self._replay.learned(priorities)
            return [report, self._replay.report()]
        job = self._replay.next_job(0)
        assert job, "with no update due, and steps left to play, there is always a job"
        if self._actor.weights_step < self._learner.step:
            self._actor.load(self._learner.weights())
        with pulse.haltable():
            delivery, report = self._actor.work(job)
        self._replay.deliver(delivery)
        return [report]

    def feed(self, shard: int, segment: Segment) -> None:
        self._replay.pacer.fed(shard, self._replay.feed(segment))

    def evaluate(self, task: EvaluationTask) -> None:
        self._evaluator.begin(self._learner.weights(), task)
        self._evaluating = True

    def pause(self) -> list[Event]:
        if not (salvaged := self._actor.salvage()):
            return []
        self._replay.deliver(salvaged[0])
        return [salvaged[1]]

    def snapshot(self, serial: int) -> Work[Snapshot]:
        with contextlib.suppress(DivergedError):
            self._learner_state = self._learner.state_dict()
        shard, parts = self._replay.changes(serial)
        replay = self._replay.pacer.state_dict([shard])
        snapshot = Snapshot({"learner": self._learner_state, "replay": replay}, [])
        for part in parts:
            snapshot.changes.append(part)
            yield None
        return snapshot

    def close(self) -> None:
        with contextlib.suppress(pulse.Halted), pulse.haltable():
            self._actor.close()
            self._evaluator.close()
