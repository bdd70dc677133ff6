"""Replay in one piece: a shard with the pacer beside it."""

from muzero.config import Config
from muzero.records import Counters, Delivery, EnvSpec, Job, Priorities, TrainingBatch
from muzero.workers.pacer import Pacer
from muzero.workers.shard import Shard


class Replay(Shard):
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self.pacer = Pacer(config)

    def next_job(self, actor: int, wanted: int = 0) -> Job | None:
        job = self.pacer.next_job(actor, wanted)
        return job and self.with_reanalysis(job)

    def deliver(self, delivery: Delivery) -> None:
        if self.add(delivery):
            self.pacer.delivered(delivery.segment.actor if delivery.segment else 0, self.fill)

    def next_batches(self, most: int) -> list[TrainingBatch]:
        draw = self.pacer.next_draw(most)
        return self.sample(draw) if draw else []

    def counters(self) -> Counters:
        return self.pacer.counters()

    def learned(self, updates: list[Priorities]) -> None:
        self.pacer.learned(len(updates))
        self.prioritise(updates)
