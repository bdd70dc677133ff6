"""Grants steps to actors and batches to the learner, at the pace that the algorithm sets.

A batch comes whole from one shard, chosen by its total priority. So each position is as likely to be drawn as
it would be from a single store.
"""

from collections.abc import Sequence

import numpy as np

from muzero.agents import make_limiter
from muzero.config import Config
from muzero.ops import schedules
from muzero.records import Counters, Draw, Fill, Job, State


def counters_at(config: Config, steps: int, updates: int, size: int) -> Counters:
    logged = config.logged_part(steps)
    return Counters(steps - logged, updates, size, logged)


class Pacer:
    def __init__(self, config: Config, updates_ahead: int = 0) -> None:
        """`updates_ahead`: how many updates' worth of steps actors may play before the learner asks."""
        self._config, self._limiter = config, make_limiter(config, updates_ahead)
        self._fills = [Fill()] * config.replay_shards
        self._credits = np.zeros(config.replay_shards)  # the batches that each is owed
        self._steps_before = 0  # that a resumed run began with

    def next_job(self, actor: int, wanted: int = 0) -> Job | None:
        """None while the actor must wait for the learner, and once the step budget is spent.

        An actor that wants more steps than a segment's gets them while the learner is not behind.
        """
        config = self._config
        envs = config.envs_of(actor)
        spare = min(wanted // envs, int(self._limiter.room) // config.total_envs)
        # A segment must leave room in the ring for the positions that it continues from.
        ticks = min(
            max(config.self_play.segment_steps, spare), config.replay.capacity // (4 * config.total_envs)
        )
        self._limiter.release(actor)
        granted = self._limiter.granted
        logged = max(config.logged_part(granted + envs * ticks) - granted, 0)
        steps = self._limiter.reserve(actor, logged or envs * ticks)
        return Job(steps, self._limiter.updates, None, bool(logged)) if steps else None

    def release(self, actor: int) -> None:
        """Let others play the steps that a lost actor was granted."""
        self._limiter.release(actor)

    def delivered(self, actor: int, fill: Fill) -> None:
        """`fill` is that of the actor's shard, with the delivery in it."""
        shard = self._config.shard_of(actor)
        new_steps = fill.steps - self._fills[shard].steps
        self._limiter.deliver(actor, max(new_steps, 0))
        if new_steps >= 0:  # or else a later one has overtaken it
            self._fills[shard] = fill

    def fed(self, shard: int, fill: Fill) -> None:
        """With a dataset's rows. Any steps that `fill` has gained are a delivery's to count."""
        self._fills[shard] = fill._replace(steps=self._fills[shard].steps)

    def next_draw(self, most: int) -> Draw | None:
        """None while the learner must wait for actors."""
        limiter, fills = self._limiter, self._fills
        if not (count := min(most, limiter.updates_due)) or not any(fill.can_sample for fill in fills):
            return None
        limiter.updates += count
        if len(fills) == 1:
            return Draw(0, count, limiter.updates)
        priorities = np.array([fill.priority * fill.can_sample for fill in fills])
        self._credits += count * priorities / priorities.sum()
        shard = int(np.where(priorities > 0, self._credits, -np.inf).argmax())
        self._credits[shard] -= count
        # A shard's importance weights average 1, however its mean priority compares with the others'.
        lift = fills[shard].size / self.counters().replay_size * priorities.sum() / priorities[shard]
        return Draw(
            shard, count, limiter.updates, lift ** schedules.beta(self._config.replay, limiter.updates)
        )

    def learned(self, updates: int) -> None:
        """Once for each group of batches, when the weights made from them can be fetched."""
        self._limiter.learned(updates)

    def counters(self) -> Counters:
        return counters_at(
            self._config, self._limiter.steps, self._limiter.updates, sum(fill.size for fill in self._fills)
        )

    def state_dict(self, shards: Sequence[State]) -> State:
        """With the shards' states. It counts the steps that those hold, whatever has been played since."""
        return self._limiter.state_dict() | {
            "env_steps": self._steps_before + sum(each["steps"] for each in shards),
            "size": sum(each["size"] for each in shards),
            "shards": [{name: value for name, value in each.items() if name != "steps"} for each in shards],
        }

    def load_state_dict(self, state: State, training_step: int, fills: Sequence[Fill]) -> None:
        """If damaged files have left too little to learn from, self-play first makes up for it."""
        self._limiter.load_state_dict(state, training_step)
        self._steps_before, self._fills = state["env_steps"], list(fills)
        missing = min(state["size"], self._config.replay.warmup_steps) - self.counters().replay_size
        if missing > 0:
            self._limiter.put_off_updates(missing)
