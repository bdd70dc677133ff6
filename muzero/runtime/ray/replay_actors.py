"""Replay on Ray. One actor keeps the pace. It holds the only shard too, or else each shard has an actor.

Self-play talks to its own shard, which asks the pacer for the next job. The learner asks it for each draw.
"""

from collections import Counter
from typing import Any, Literal, NamedTuple

from muzero.jobs.heap import keep_freed_memory
from muzero.records import (
    Counters,
    Delivery,
    Draw,
    Fill,
    Job,
    Priorities,
    ReplayChanges,
    Report,
    Segment,
    State,
    TrainingBatch,
)
from muzero.runtime.ray.publication import Publication
from muzero.runtime.ray.settling import (
    EVALUATOR,
    TURN_SECONDS,
    ActorInit,
    long_lived,
    player_name,
    players_turn_seconds,
    settle_in,
)
from muzero.runtime.ray.waiting_room import WaitingRoom

MAX_GROUP = 16  # batches that travel together


class Grant(NamedTuple):
    job: Job
    newest: Publication


type Answer = Grant | Literal[False] | None  # False: there will be no more jobs. None: ask again


class ShardActor:
    def __init__(self, init: ActorInit, number: int | None, pacer: Any = None) -> None:
        with long_lived():
            (self._config, spec, _), _ = settle_in(init)
            from muzero.workers.shard import Shard

        keep_freed_memory()
        if number is not None:
            self._shard = Shard(self._config, spec, number, packs_frames=True)
        self._pacer_actor = pacer
        self._generations: dict[int, int] = {}  # of the actors that have been replaced

    async def trade_play(
        self, actor: int, generation: int, delivery: Delivery | None, wanted: int = 0
    ) -> Answer:
        is_new = delivery and self._is_current(actor, generation) and self._shard.add(delivery)
        grant = await self._ask_for_job(actor, generation, self._shard.fill if is_new else None, wanted)
        return grant and grant._replace(job=self._shard.with_reanalysis(grant.job))

    async def retire(self, actor: int, next_generation: int) -> None:
        self._generations[actor] = next_generation

    async def feed(self, segment: Segment) -> Fill:
        return self._shard.feed(segment)

    async def sample(self, draw: Draw) -> list[TrainingBatch]:
        return self._shard.sample(draw)

    async def prioritise(self, updates: list[Priorities]) -> None:
        self._shard.prioritise(updates)

    async def report(self) -> Report:
        return self._shard.report()

    async def snapshot(self, serial: int) -> tuple[State, ReplayChanges]:
        state, self._changes = self._shard.changes(serial)
        return state, next(self._changes)

    async def more_changes(self) -> ReplayChanges | None:
        return next(self._changes, None)

    async def begin_restoring(self, state: State) -> None:
        self._shard.begin_restoring(state)

    async def restore(self, piece: State, serial: int) -> None:
        self._shard.journal.restore(piece, serial)

    async def end_restoring(self) -> Fill:
        return self._shard.end_restoring()

    async def _ask_for_job(self, *arguments: Any) -> Answer:
        return await self._pacer_actor.next_job.remote(*arguments)

    def _is_current(self, actor: int, generation: int) -> bool:
        """One that was only cut off may come back."""
        return generation >= self._generations.get(actor, 0)


class ReplayActor(ShardActor):
    def __init__(self, init: ActorInit, shards: int = 1) -> None:
        super().__init__(init, 0 if shards == 1 else None)
        from muzero.workers.pacer import Pacer

        self._pacer = Pacer(self._config, updates_ahead=MAX_GROUP * shards)
        self._shards: list[Any] = []  # with actors of their own
        self._learner = WaitingRoom(TURN_SECONDS)
        self._players = WaitingRoom(players_turn_seconds(self._config), in_order=self._config.searches)
        self._notes: dict[str, bytes] = {}
        self._pulses: Counter[str] = Counter()
        self._under_way: dict[str, int] = {}
        self._has_ended = False

    async def meet(self, shards: list[Any]) -> None:
        self._shards = shards

    async def next_job(self, actor: int, generation: int, fill: Fill | None, wanted: int) -> Answer:
        self._under_way.pop(player_name(actor), None)
        if fill:
            self._pacer.delivered(actor, fill)
        self._serve()  # those that have waited come first

        def request() -> Job | Literal[False] | None:
            is_wanted = self._is_current(actor, generation) and not self._has_ended
            return is_wanted and self._pacer.next_job(actor, wanted)

        job = await self._players.wait_for(request)
        return job and Grant(job, self._newest)

    async def retire(self, actor: int, next_generation: int) -> None:
        await super().retire(actor, next_generation)
        self._under_way.pop(player_name(actor), None)
        self._pacer.release(actor)
        self._serve()

    async def fed(self, shard: int, fill: Fill) -> None:
        self._pacer.fed(shard, fill)
        self._serve()

    async def next_batches(self, most: int) -> list[TrainingBatch] | Draw | None:
        """The learner takes a Draw to its shard. Ray would keep what this actor asked for."""
        draw = await self._learner.wait_for(lambda: self._pacer.next_draw(most))
        self._serve()
        return self._shard.sample(draw) if draw and not self._shards else draw

    async def shards(self) -> list[Any]:
        return self._shards

    async def learned(self, updates: list[Priorities], shard: int, newest: Publication) -> None:
        self._newest = newest
        self._pacer.learned(len(updates))
        if self._shards:
            self._shards[shard].prioritise.remote(updates)
        else:
            self._shard.prioritise(updates)
        self._serve()

    async def publish(self, first: Publication) -> None:
        self._newest = first

    async def newest(self) -> Publication:
        return self._newest

    async def note(self, key: str, value: bytes | None) -> bytes | None:
        """Learners find each other by leaving notes here."""
        if value is not None:
            self._notes[key] = value
        return self._notes.get(key)

    async def hear(self, name: str, steps_under_way: int) -> bool:
        """Whether that actor is to halt."""
        self._pulses[name] += 1
        self._under_way[name] = steps_under_way
        return self._has_ended and name != EVALUATOR

    async def end_training(self) -> None:
        self._has_ended = True
        self._serve()

    async def progress(self) -> tuple[Counters, list[Report], dict[str, int], int]:
        """Also how often each actor has been heard from within its turns, and the steps that those hold."""
        reports = [] if self._shards else [self._shard.report()]
        return self._pacer.counters(), reports, self._pulses, sum(self._under_way.values())

    async def state_dict(self, shards: list[State]) -> State:
        return self._pacer.state_dict(shards)

    async def load_state_dict(self, state: State, training_step: int, fills: list[Fill]) -> None:
        self._pacer.load_state_dict(state, training_step, fills)

    async def _ask_for_job(self, *arguments: Any) -> Answer:
        return await self.next_job(*arguments)

    def _serve(self) -> None:
        self._learner.serve()
        self._players.serve()
