"""Each worker as a Ray actor. The driver grants them turns, and sees only their reports."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import Any

import ray

from muzero.jobs import pulse
from muzero.records import Counters, EvaluationTask, Segment, Snapshot, State, Verdict, Weights, Work
from muzero.runs.checkpoints import Saved
from muzero.runtime.ray import actors as ray_actors
from muzero.runtime.ray import embedded
from muzero.runtime.ray.replay_actors import ReplayActor, ShardActor
from muzero.runtime.ray.settling import EVALUATOR, player_name
from muzero.runtime.ray.team import ActorError, Call, Member, Team
from muzero.runtime.runner import Event, StateLostError

_POLL_SECONDS = 0.2
_PROBE_SECONDS = 5
_HALT_SECONDS = 4  # for an actor to hand in what it has played
_LIVES = 1 << 32  # generations within one of the driver's, for replaced actors
_log = logging.getLogger(__name__)


class RayRunner:
    def __init__(self, team: Team, generation: int, saved: Saved | None, first: Weights | None) -> None:
        self._team, self._generation = team, generation * _LIVES
        self.counters, self.restarts, self.steps_under_way = Counters(), 0, 0
        self._members: list[Member] = []
        self._calls: dict[Member, Call] = {}  # the turns under way
        self._task: EvaluationTask | None = None  # the evaluation under way
        self._has_task: Member | None = None  # the evaluator that was given it
        self._lost: set[Member] = set()
        self._learner_state: State | None = saved.state["learner"] if saved else None
        try:
            with pulse.haltable(), self._guarding_state():
                self._start(saved, first)
        except BaseException:
            self.close()
            raise

    def advance(self, training: bool) -> list[Event]:
        embedded.require_alive()
        self._team.placement.check_growth()
        if training:
            with self._guarding_state():
                self._seat_players()
        working = [self._learner, *self._players.values()] if training else []
        for member in working + [self._evaluator] * bool(self._task):
            if member in self._calls:
                continue
            if not member.ready_at:
                self._calls[member] = self._call(member, "__ray_ready__")
            elif member == self._evaluator:
                task, self._has_task = None if self._has_task == member else self._task, member
                self._calls[member] = self._call(member, "turn", task)
            else:
                self._calls[member] = self._call(member, "turn")
        return self._collect(list(self._calls.values()))

    def feed(self, shard: int, segment: Segment) -> None:
        with self._guarding_state():
            self._ask(self._replay, "fed", shard, self._ask(self._shards[shard], "feed", segment))

    def evaluate(self, task: EvaluationTask) -> None:
        self._task, self._has_task = task, None

    def pause(self) -> list[Event]:
        events: list[Event] = []
        with self._guarding_state():
            self._ask(self._replay, "end_training")
        deadline = time.monotonic() + _HALT_SECONDS
        # One that is still starting has played nothing, and is not waited for.
        while calls := [
            call for member, call in self._calls.items() if member != self._evaluator and member.ready_at
        ]:
            events += self._collect(calls)
            for member in self._players.values() if time.monotonic() > deadline else ():
                if self._calls.pop(member, None):  # its env hangs
                    self._team.dismiss(member)
        with self._guarding_state():
            self._ask(self._learner, "flush")
        return events

    def snapshot(self, serial: int) -> Work[Snapshot]:
        if "raylet" in embedded.dead_parts():  # with it, every actor; without the GCS, they still answer
            embedded.require_alive()
        with self._guarding_state():
            # The learner first, so that it is never ahead of the steps that replay holds.
            if self._learner not in self._lost:
                try:
                    self._learner_state = yield from self._awaited(self._learner, "state_dict")
                except ActorError:  # its next turn will fail too, and be dealt with
                    if not self._learner_state:
                        raise
            if self._lost & {self._replay, *self._shards} or not self._learner_state:
                raise StateLostError("There is nothing to save.")
            states, changes = [], []
            for shard in self._shards:  # they hold separate episodes, so need not be cut at one moment
                state, part = yield from self._awaited(shard, "snapshot", serial)
                states.append(state)
                while part:
                    changes.append(part)
                    part = yield from self._awaited(shard, "more_changes")
            replay = yield from self._awaited(self._replay, "state_dict", states)
        return Snapshot({"learner": self._learner_state, "replay": replay}, changes)

    def close(self) -> None:
        for member in [] if embedded.dead_parts() else self._members:
            self._team.dismiss(member)

    def _start(self, saved: Saved | None, first: Weights | None) -> None:
        self._team.placement.begin_anew()
        self._replay = self._hire("replay", ReplayActor, self._team.setup.config.replay_shards, stateful=True)
        own_actors = [
            self._hire(f"replay shard {number}", ShardActor, number, self._replay.actor, seat=seat)
            for number, seat in enumerate(self._team.placement.shards)
        ]
        self._shards = own_actors or [self._replay]
        seats = self._team.placement.learners
        names = ["the learner", *(f"learner {rank}" for rank in range(1, len(seats)))]
        self._learner, *followers = [
            self._hire(
                name, ray_actors.LearnerActor, self._replay.actor, seat=seat, stateful=name == names[0]
            )
            for name, seat in zip(names, seats)
        ]
        self._stateful = [self._replay, *own_actors, *followers, self._learner]
        self._players: dict[int, Member] = {}  # on a shared cluster, some may be waiting for a core
        self._seat_players()
        self._evaluator = self._hire_evaluator()
        if own_actors:
            self._ask(self._replay, "meet", [shard.actor for shard in own_actors])
        if saved:
            self._restore(saved)
        calls = [
            self._call(
                member,
                "start",
                self._learner_state or first,
                rank,
                [] if rank else [f.actor for f in followers],
            )
            for rank, member in enumerate([self._learner, *followers])
        ]
        while calls:  # one that fails would leave the others waiting for it
            self._team.placement.check_growth()
            pulse.beat()
            embedded.require_alive()
            with contextlib.suppress(TimeoutError):
                if notice := self._team.result(calls[0], _POLL_SECONDS):
                    _log.warning(notice)
                calls.pop(0)
            calls = calls[1:] + calls[:1]

    def _restore(self, saved: Saved) -> None:
        state = saved.state["replay"]
        for number, shard in enumerate(self._shards):
            self._ask(shard, "begin_restoring", state["shards"][number])
            for piece, serial in saved.replay_pieces(number):
                pulse.beat()
                self._ask(shard, "restore", piece, serial)
        fills = [self._ask(shard, "end_restoring") for shard in self._shards]
        self._ask(self._replay, "load_state_dict", state, saved.state["learner"]["step"], fills)
        self.counters = self._ask(self._replay, "progress")[0]

    def _hire(self, name: str, kind: type, *arguments: Any, **options: Any) -> Member:
        self._members.append(self._team.hire(name, kind, *arguments, **options))
        return self._members[-1]

    def _seat_players(self) -> None:
        """Move one that shares a core to one that has come free, and start those that have room."""
        placement, config = self._team.placement, self._team.setup.config
        for member in self._players.values() if placement.has_idle_core() else ():
            if member not in self._calls and member.ready_at and placement.is_crowded(member.name):
                self._dismiss(member)
                self._retire(member)
                break
        # A shard with no play would go stale, and an actor-critic may wait for every actor.
        needed = config.replay_shards if config.searches else config.num_actors
        for number in range(config.num_actors) if len(self._players) < config.num_actors else ():
            if number not in self._players:
                if number >= needed and not placement.has_room(placement.players[number]):
                    return
                self._players[number] = self._hire_player(number)

    def _retire(self, player: Member) -> None:
        number = next(number for number, each in self._players.items() if each == player)
        del self._players[number]
        self._generation += 1
        for member in dict.fromkeys([self._shard_of(number), self._replay]):
            self._ask(member, "retire", number, self._generation)

    def _dismiss(self, member: Member) -> None:
        self._team.dismiss(member)
        self._team.placement.vacate(member.name)
        self._members.remove(member)

    def _hire_player(self, number: int) -> Member:
        arguments = self._replay.actor, self._shard_of(number).actor, number, self._generation
        seat = self._team.placement.players[number]
        return self._hire(player_name(number), ray_actors.SelfPlayActor, *arguments, seat=seat)

    def _shard_of(self, player: int) -> Member:
        return self._shards[self._team.setup.config.shard_of(player)]

    def _hire_evaluator(self) -> Member:
        return self._hire(EVALUATOR, ray_actors.EvaluatorActor, self._replay.actor, self._generation)

    def _collect(self, calls: list[Call]) -> list[Event]:
        references = [call.reference for call in calls]
        ray.wait(references, timeout=_POLL_SECONDS)
        embedded.require_alive()
        done = set(ray.wait(references, num_returns=len(references), timeout=0)[0])
        events: list[Event] = []
        training_steps = self.counters.training_steps
        with self._guarding_state():
            for call in calls:
                if call.reference not in done and not self._team.is_overdue(call):
                    continue
                member = self._calls.pop(call.member).member
                try:
                    result = self._team.result(call)
                except ActorError as error:
                    if member == self._learner:
                        raise
                    self._replace(error)
                    continue
                if result is True:  # it has started
                    continue
                if member == self._learner:
                    result, training_steps = result
                elif any(isinstance(each, Verdict) and each.is_over for each in result):
                    self._task = None
                events += result
            # Replay counts batches handed out, some of which are not learned from yet.
            counters, reports, pulses, self.steps_under_way = self._ask(self._replay, "progress")
            for member in self._members if pulses else ():
                self._team.hear(member, pulses.get(member.name, 0))
            self.counters = counters._replace(training_steps=training_steps)
            if len(self._shards) > 1 and self._team.setup.config.profile:
                reports = [self._ask(shard, "report") for shard in self._shards]
        return [*events, *reports]

    def _replace(self, error: ActorError) -> None:
        embedded.require_alive()
        # It may have failed only because these did. The learner owns the weights.
        lost_weights = isinstance(getattr(error.__cause__, "cause", None), ray.exceptions.ObjectLostError)
        for member in dict.fromkeys([self._replay, *self._shards, *[self._learner] * lost_weights]):
            self._ask(member, "__ray_ready__")
        member = error.member
        self._dismiss(member)
        self._team.count_failure(error)
        self._team.placement.look_again(unless_within=1)
        _log.warning("%s Starting it again.", error)
        self.restarts += 1
        if member == self._evaluator:
            self._generation += 1
            self._evaluator = self._hire_evaluator()
        else:
            self._retire(member)

    @contextlib.contextmanager
    def _guarding_state(self) -> Iterator[None]:
        """Turn the failure of an actor that holds state into StateLostError, or a crash loop's end."""
        try:
            yield None
        except ActorError as error:
            embedded.require_alive()
            if self._lost:  # one loss is counted once
                raise StateLostError(str(error)) from error
            self._lost.add(error.member)
            culprit = self._first_to_fail(error)
            self._lost.add(culprit.member)
            self._team.count_failure(culprit)
            raise StateLostError(str(culprit)) from error

    def _first_to_fail(self, error: ActorError) -> ActorError:
        """The learner also fails when an actor that it calls does."""
        if error.member == self._learner and error.member.ready_at:
            try:
                for member in self._stateful[:-1]:
                    self._team.result(self._call(member, "__ray_ready__"), _PROBE_SECONDS)
            except ActorError as earlier:
                return earlier
            except TimeoutError:
                return ActorError(member, "it is silent")
        return error

    def _call(self, member: Member, method: str, *arguments: Any) -> Call:
        return Call(member, getattr(member.actor, method).remote(*arguments))

    def _ask(self, member: Member, method: str, *arguments: Any) -> Any:
        return self._team.result(self._call(member, method, *arguments))

    def _awaited(self, member: Member, method: str, *arguments: Any) -> Work[Any]:
        call = self._call(member, method, *arguments)
        while True:
            with contextlib.suppress(TimeoutError):
                return self._team.result(call, 0.002)
            yield None
