"""Each worker as a Ray actor. The driver grants them turns, and sees only their reports."""

from muzero.runtime.ray_start import embedded_ray  # isort: skip

import contextlib
from collections.abc import Iterator
from typing import Any

import ray

from muzero.errors import InputError, RunError
from muzero.records import Counters, ReplayChanges, State
from muzero.runtime import ray_actors
from muzero.runtime.checkpoints import Saved
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import Event
from muzero.workers.storage import Storage

_POLL_SECONDS = 0.2


class RayRunner:
    def __init__(self, setup: Setup, generation: int, saved: Saved | None) -> None:
        self.counters = Counters()
        self._names: dict[Any, str] = {}
        self._pending: dict[Any, Any] = {}  # calls under way, each with its actor
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(embedded_ray())
            cleanup.callback(lambda: [ray.kill(actor) for actor in self._names])
            self._start_actors(setup, generation, saved)
            self.close = cleanup.pop_all().close

    def _start_actors(self, setup: Setup, generation: int, saved: Saved | None) -> None:
        config, spec, source = setup
        gpus = int(config.learner.device != "cpu" and ray.cluster_resources().get("GPU", 0) >= 1)
        self._replay = replay = self._spawn("replay", ray_actors.ReplayActor, config, spec)
        storage = self._spawn("storage", Storage)
        state = saved.state["learner"] if saved else None
        self._learner = self._spawn(
            "learner", ray_actors.LearnerActor, replay, storage, config, spec, state, gpus=gpus
        )
        self._players = [
            self._spawn(
                f"actor {n}", ray_actors.SelfPlayActor, replay, storage, config, source, n, generation
            )
            for n in range(config.num_actors)
        ]
        self._evaluator = self._spawn(
            "evaluator", ray_actors.EvaluatorActor, storage, config, spec, source, generation
        )
        if saved:
            self._get(
                replay, replay.load_state_dict.remote(saved.state["replay"], saved.state["learner"]["step"])
            )
            for piece, serial in saved.replay_pieces():
                self._get(replay, replay.restore.remote(piece, serial))
            self.counters = self._get(replay, replay.counters.remote())
        self._get(self._learner, self._learner.flush.remote())

    def advance(self, training: bool) -> list[Event]:
        for actor in [self._learner, *self._players] if training else []:
            if actor not in self._pending.values():
                self._pending[actor.turn.remote()] = actor
        return self._collect(ray.wait(list(self._pending), timeout=_POLL_SECONDS)[0])

    def evaluate(self) -> None:
        self._pending[self._evaluator.evaluate.remote()] = self._evaluator

    def pause(self) -> list[Event]:
        events = self._collect([call for call, actor in self._pending.items() if actor != self._evaluator])
        self._get(self._learner, self._learner.flush.remote())
        return events

    def snapshot(self, serial: int) -> tuple[State, ReplayChanges]:
        # The learner first, so that it is never ahead of the steps that replay holds.
        learner = self._get(self._learner, self._learner.state_dict.remote())
        replay, changes = self._get(self._replay, self._replay.snapshot.remote(serial))
        return {"learner": learner, "replay": replay}, changes

    def _spawn(self, name: str, kind: type, *arguments: Any, gpus: int = 0) -> Any:
        # They reserve no CPU: eight actors must be placed on two cores.
        actor: Any = ray.remote(kind).options(num_cpus=0, num_gpus=gpus).remote(*arguments)
        self._names[actor] = name
        return actor

    def _collect(self, calls: list[Any]) -> list[Event]:
        events: list[Event] = []
        training_steps = self.counters.training_steps
        for call in calls:
            actor = self._pending.pop(call)
            result = self._get(actor, call)
            if actor == self._learner:
                result, training_steps = result
            events += [result] if actor == self._evaluator else result
        if calls:  # replay counts batches handed out, some of which are not learned from yet
            counters = self._get(self._replay, self._replay.counters.remote())
            self.counters = counters._replace(training_steps=training_steps)
        return events

    def _get(self, actor: Any, call: Any) -> Any:
        with _as_run_error(self._names[actor]):
            return ray.get(call)


@contextlib.contextmanager
def _as_run_error(name: str) -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, RunError | InputError):
            raise RunError(str(cause)) from error
        raise RunError(f"The {name} failed: {error}") from error
