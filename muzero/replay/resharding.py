"""Deals a checkpoint's episodes out to other shards. Each stays whole, and rows keep their order of age."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from muzero.records import Array, State

_BYTES_AT_ONCE = 1 << 27


class Resharding:
    def __init__(
        self,
        shards: Sequence[State],
        rows: Iterable[tuple[int, State]],
        capacities: Sequence[int],
        history: int,
    ) -> None:
        """`shards` are the saved states, and `rows` their pieces of rows, each with its shard's number."""
        self._capacities = capacities
        self._ends = np.array([each["next_id"] for each in shards])
        self._counts = np.minimum(self._ends, [each["capacity"] for each in shards])
        total = int(self._counts.sum())
        previous = np.full(total, -1)  # rows are numbered by `_places`
        for shard, piece in rows:
            places = self._places(shard, piece["id"])
            previous[places[places >= 0]] = self._places(shard, piece["previous"])[places >= 0]
        by_age = np.argsort(
            np.concatenate([np.arange(count) / max(count, 1) for count in self._counts]), kind="stable"
        )
        self._shard = _dealt(_first_rows(previous), by_age, capacities)
        self._id = np.zeros(total, np.int64)
        self.next_ids = np.bincount(self._shard, minlength=len(capacities)).tolist()
        for shard, count in enumerate(self.next_ids):
            self._id[by_age[self._shard[by_age] == shard]] = np.arange(count)
        self._previous = np.where(previous < 0, -1, self._id[previous])
        # As in eviction: a row that does not fit takes those with it whose stacked history it is part of.
        self._is_lost = self._id < np.subtract(self.next_ids, capacities)[self._shard]
        for _ in range(history - 1):
            self._is_lost |= self._is_lost[previous] & (previous >= 0)
        self._can_be_sampled = np.zeros(total, bool)

    def pieces(self, saved: Iterable[tuple[int, State]]) -> Iterator[tuple[int, State]]:
        """From the saved pieces, in the order that they are restored in, to a few for each new shard."""
        waiting, size = defaultdict[int, list[State]](list), 0
        for _, alike in itertools.groupby(saved, lambda each: set(each[1])):
            for shard, piece in alike:
                for new, part in self._split(shard, piece):
                    waiting[new].append(part)
                if (size := size + sum(column.nbytes for column in piece.values())) > _BYTES_AT_ONCE:
                    size = 0
                    yield from _joined(waiting)
            yield from _joined(waiting)

    def _split(self, shard: int, piece: State) -> Iterator[tuple[int, State]]:
        places = self._places(shard, piece["id"])
        piece, places = {name: column[places >= 0] for name, column in piece.items()}, places[places >= 0]
        piece["id"] = self._id[places]
        if "priority" in piece:
            piece["priority"] = piece["priority"] * ~self._is_lost[places]
            self._can_be_sampled[places] = piece["priority"] > 0
        else:
            piece["previous"] = self._previous[places]
        for new in np.unique(self._shard[places]).tolist():
            yield new, {name: column[self._shard[places] == new] for name, column in piece.items()}

    def sizes(self) -> list[int]:
        """Once every piece has been split."""
        return np.bincount(self._shard[self._can_be_sampled], minlength=len(self._capacities)).tolist()

    def _places(self, shard: int, ids: Array) -> Array:
        """Among all the rows that were still stored; -1 for any other."""
        within = ids - (self._ends[shard] - self._counts[shard])
        return np.where(within >= 0, self._counts[:shard].sum() + within, -1)


def _joined(waiting: dict[int, list[State]]) -> Iterator[tuple[int, State]]:
    """This empties `waiting`. Of an id's targets, the last are kept."""
    while waiting:
        shard, parts = waiting.popitem()
        columns = {name: np.concatenate([part[name] for part in parts])[::-1] for name in parts[0]}
        last = np.unique(columns["id"], return_index=True)[1]
        yield shard, {name: column[last] for name, column in columns.items()}


def _first_rows(previous: Array) -> Array:
    """Of each row's episode, by pointer doubling."""
    first = np.where(previous < 0, np.arange(len(previous)), previous)
    while ((further := first[first]) != first).any():
        first = further
    return first


def _dealt(first_rows: Array, by_age: Array, capacities: Sequence[int]) -> Array:
    """Each row's new shard. Episodes go, oldest first, to the one that is least full."""
    lengths, shards = np.bincount(first_rows, minlength=len(first_rows)), np.zeros(len(first_rows), np.int64)
    fullness = [(0.0, shard) for shard in range(len(capacities))]
    starts = by_age[lengths[by_age] > 0]
    for start, length in zip(starts.tolist(), lengths[starts].tolist()):
        share, shards[start] = least = fullness[0]
        heapq.heapreplace(fullness, (share + length / capacities[least[1]], least[1]))
    return shards[first_rows]
