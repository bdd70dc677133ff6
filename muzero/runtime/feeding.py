"""Streams a dataset into replay. One that fits goes in whole, and a larger one follows the run's steps.

It is read here, by the driver, so that no other node needs the file.
"""

from collections.abc import Iterator

import numpy as np

from muzero import datasets
from muzero.datasets.blocks import Dataset, as_rows
from muzero.envs.interface import Interface
from muzero.errors import InputError
from muzero.records import Rows, Segment, State
from muzero.runtime.resolve import Setup

_DATASET = -1  # in place of an actor's number
_BLOCKS_IN_A_SHARD = 16  # at least; a step that begins an episode is two rows
_SHARED_BLOCK_STEPS = 256  # so that even a short log is spread over the shards


class Feeder:
    def __init__(self, setup: Setup, generation: int, state: State | None) -> None:
        self._config, self._spec, self._generation = setup.config, setup.spec, generation
        self._capacities = np.array(setup.config.shard_capacities)
        self._serials, self._loads = np.zeros((2, len(self._capacities)), int)
        self._shard, self._fingerprint = 0, state.get("fingerprint") if state else None
        self.start_again()
        if state:
            self._fed, self._position = state["fed"], state["position"]
            self._fed_steps, self._is_done = state["fed_steps"], state["is_done"]
        if not self._is_done:
            self._opened()  # so that another dataset is refused before any training

    def start_again(self) -> None:
        """For a replay that has lost its rows."""
        self._fed = self._position = self._fed_steps = 0  # the first two are in rows
        self._is_done, self._pieces = not self._config.dataset, self._read()

    def state_dict(self) -> State:
        return {
            "fed": self._fed,
            "fed_steps": self._fed_steps,
            "position": self._position,
            "is_done": self._is_done,
            "fingerprint": self._fingerprint,
        }

    def next_segment(self, steps: int) -> tuple[int, Segment] | None:
        """With its shard. None unless one is due after this many of the run's steps."""
        config, capacity = self._config, self._config.replay.capacity
        # Each row is to be learned from for a while before a later one takes its place.
        lead = capacity / 2 * self._fed_steps / max(self._fed, 1)
        has_room = self._fed < capacity - 2 * capacity // _BLOCKS_IN_A_SHARD or self._fed_steps < steps + lead
        if self._is_done or not has_room or config.logged_part(steps + 1) <= steps:
            return None
        if (rows := next(self._pieces, None)) is None:
            self._is_done = not config.offline or self._position <= capacity
            self._position, self._pieces = 0, self._read()
            return self.next_segment(steps)
        if rows.first[0]:  # an episode stays in one shard
            self._shard = int((self._loads / self._capacities).argmin())
        shard, count = self._shard, len(rows.first)
        segment = Segment(_DATASET, self._generation, self._serials.item(shard), rows)
        self._serials[shard] += 1
        self._loads[shard] += count
        self._fed_steps += count - int(rows.first.sum())
        self._fed, self._position = self._fed + count, self._position + count
        return shard, segment

    def _opened(self) -> Dataset:
        assert self._config.dataset
        dataset = datasets.open_dataset(self._config.dataset)
        found = dataset.fingerprint()
        if self._fingerprint not in (None, found):
            raise InputError(
                f"{self._config.dataset} has changed since this run began to read it. Put the old one back, "
                "or learn from the new one in a run that starts with --init-from."
            )
        self._fingerprint = found
        return dataset

    def _read(self) -> Iterator[Rows]:
        """From `position` on. Each block is split where its first new episode begins."""
        config, skipped = self._config, self._position
        env = Interface.from_json(self._spec.interface).adapter(config.env)
        most = int(self._capacities.min()) // _BLOCKS_IN_A_SHARD
        most = min(most, _SHARED_BLOCK_STEPS) if len(self._capacities) > 1 else most
        for block in datasets.blocks_for(env, self._opened(), most):
            rows = as_rows(block, env, config)
            start, skipped = min(skipped, len(rows.first)), max(skipped - len(rows.first), 0)
            split = max(int(rows.first.argmax()), start)
            for part in (slice(start, split), slice(split, len(rows.first))):
                if part.start < part.stop:
                    yield Rows._make(column[part] for column in rows)
