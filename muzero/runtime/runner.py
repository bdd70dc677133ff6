"""What the driver needs from whatever runs the workers."""

from typing import Protocol

from muzero.records import Counters, Evaluation, ReplayChanges, Report, State

Event = Report | Evaluation


class Runner(Protocol):
    @property
    def counters(self) -> Counters: ...

    def advance(self, training: bool) -> list[Event]:
        """Let the workers go on for a moment. Without `training`, only an evaluation does."""

    def evaluate(self) -> None:
        """Begin to evaluate the newest weights."""

    def pause(self) -> list[Event]:
        """Wait until every step played is in replay and no update is under way."""

    def snapshot(self, serial: int) -> tuple[State, ReplayChanges]:
        """The states of the learner and of replay, under those names."""

    def close(self) -> None: ...
