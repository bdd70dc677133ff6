"""What the driver needs from whatever runs the workers."""

from collections.abc import Callable
from typing import Protocol

from muzero.errors import RunError
from muzero.records import Counters, Evaluation, EvaluationTask, Report, Segment, Snapshot, Verdict, Work
from muzero.runs.checkpoints import Saved

Event = Report | Evaluation | Verdict


class StateLostError(RunError):
    """A worker that holds state has failed. A new runner can go on from a checkpoint."""


class Runner(Protocol):
    restarts: int

    @property
    def counters(self) -> Counters: ...

    @property
    def steps_under_way(self) -> int:
        """Played, but not yet in replay."""

    def advance(self, training: bool) -> list[Event]:
        """Let the workers go on for a moment; without `training`, only an evaluation. May raise Halted."""

    def feed(self, shard: int, segment: Segment) -> None:
        """Return once replay has these rows of a dataset."""

    def evaluate(self, task: EvaluationTask) -> None:
        """Begin to evaluate the newest weights."""

    def pause(self) -> list[Event]:
        """End training. Return once every step played is in replay and no update is under way."""

    def snapshot(self, serial: int) -> Work[Snapshot]:
        """Training may go on meanwhile. A learner that has failed gives the state it last gave."""

    def close(self) -> None: ...


MakeRunner = Callable[[int, Saved | None], Runner]  # from the generation, and where to go on from
