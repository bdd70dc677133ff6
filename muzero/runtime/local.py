"""All workers in one process, taking turns in an order that depends on no clock."""

from muzero.records import Counters, ReplayChanges, State
from muzero.runtime.checkpoints import Saved
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import Event
from muzero.workers.evaluator import Evaluator
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay

_UPDATES_PER_TURN = 4
_EVALUATION_SECONDS = 0.25


class LocalRunner:
    def __init__(self, setup: Setup, generation: int, saved: Saved | None) -> None:
        config, spec, source = setup
        self._learner = Learner(config, spec, saved.state["learner"] if saved else None)
        self._replay = Replay(config, spec)
        if saved:
            self._replay.load_state_dict(saved.state["replay"], self._learner.step)
            for piece, serial in saved.replay_pieces():
                self._replay.journal.restore(piece, serial)
        self._actor = SelfPlay(config, source, 0, generation)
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
            self._replay.update_priorities(priorities)
            return [report]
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

    def snapshot(self, serial: int) -> tuple[State, ReplayChanges]:
        replay, changes = self._replay.snapshot(serial)
        return {"learner": self._learner.state_dict(), "replay": replay}, changes

    def close(self) -> None:
        self._actor.close()
