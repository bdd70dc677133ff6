"""All workers in one process, taking turns in an order that depends on no clock."""

import contextlib
from typing import NamedTuple

from muzero.config import Config
from muzero.errors import DivergedError, InputError
from muzero.records import Counters, Snapshot, Weights, Work
from muzero.runtime.checkpoints import Saved
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import Event
from muzero.workers.evaluator import Evaluator
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay

_UPDATES_PER_TURN = 4
_EVALUATION_SECONDS = 0.25


class Devices(NamedTuple):
    learner: str = "cpu"
    self_play: str = "cpu"


def local_devices(config: Config) -> Devices:
    import torch

    learner, self_play, count = config.learner, config.self_play, torch.cuda.device_count()
    on_gpu = learner.device == "cuda" or learner.gpus or (learner.device == "auto" and count)
    ids = {
        "learner": learner.device_ids or ((0,) if on_gpu else ()),
        "self_play": self_play.device_ids or ((0,) if self_play.gpus else ()),
    }
    for role, wanted in ids.items():
        if wanted and wanted[0] >= count:
            raise InputError(f"The {role} settings ask for GPU {wanted[0]}, but torch finds {count} GPUs.")
    return Devices(*(f"cuda:{wanted[0]}" if wanted else "cpu" for wanted in ids.values()))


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
            self._replay.load_state_dict(saved.state["replay"], self._learner.step)
            for piece, serial in saved.replay_pieces():
                self._replay.journal.restore(piece, serial)
        self._actor = SelfPlay(config, source, 0, generation, devices.self_play)
        self._evaluator = Evaluator(config, spec, source, generation)
        self._evaluating = False

    @property
    def counters(self) -> Counters:
        return self._replay.counters()

    def advance(self, training: bool) -> list[Event]:
        if self._evaluating:
            evaluation = self._evaluator.advance(_EVALUATION_SECONDS)
            self._evaluating = evaluation is None
            return [evaluation] if evaluation else []
        if batches := self._replay.next_batches(_UPDATES_PER_TURN):
            priorities, report = self._learner.learn(batches)
            self._replay.learned(priorities)
            return [report, self._replay.report()]
        job = self._replay.next_job(0)
        assert job, "with no update due, and steps left to play, there is always a job"
        if self._actor.weights_step < self._learner.step:
            self._actor.load(self._learner.weights())
        delivery, report = self._actor.work(job)
        self._replay.deliver(delivery)
        return [report]

    def evaluate(self) -> None:
        self._evaluator.begin(self._learner.weights())
        self._evaluating = True

    def pause(self) -> list[Event]:
        return []

    def snapshot(self, serial: int) -> Work[Snapshot]:
        with contextlib.suppress(DivergedError):
            self._learner_state = self._learner.state_dict()
        replay, parts = self._replay.snapshot(serial)
        snapshot = Snapshot({"learner": self._learner_state, "replay": replay}, [])
        for part in parts:
            snapshot.changes.append(part)
            yield None
        return snapshot

    def close(self) -> None:
        self._actor.close()
