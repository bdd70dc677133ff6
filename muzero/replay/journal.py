"""Saving a store in pieces whose size follows what is new.

Rows never change, so each is saved once. Policies, values and priorities do: each save holds those
that changed, and as many of the longest-unsaved again, which lets old pieces be dropped. These are
gathered a stretch of the ring at a time, and the store may go on changing in between.
"""

import math
from collections.abc import Iterator

import numpy as np

from muzero.records import Array, ReplayChanges
from muzero.replay import sum_tree
from muzero.replay.store import UNSAVED, Store


class Journal:
    def __init__(self, store: Store, stretch: int = 1 << 16) -> None:
        self._store, self._stretch = store, stretch
        self._saved_until = 0
        self._restored: Array | None = None  # bool [2, capacity] whether a slot has its row, and its targets
        links = store.links
        self._fixed = {
            "observation": store.observation,
            "legal": store.legal,
            "action": store.action,
            "seed": store.seed,
            **({"memory": store.memory} if store.memory.size else {}),
            **{
                name: column for name, column in links._asdict().items() if name not in ("following", "value")
            },
        }
        self._changing = {"policy": store.policy, "value": links.value, "priority": store.priority}
        if len(store.values):
            self._fixed["rewards"], self._changing["values"] = store.rewards.T, store.values.T

    def changes(self, serial: int) -> Iterator[ReplayChanges]:
        """What checkpoint `serial` must add to the ones before it, in parts."""
        store = self._store
        start, end = store.oldest_id, store.next_id
        new_ids, self._saved_until = np.arange(max(self._saved_until, start), end), end
        share_changed = np.count_nonzero(store.saved_in == UNSAVED) / max(end - start, 1)
        for first in range(start, max(end, 1), self._stretch):  # the oldest first: they are soonest lost
            ids = np.arange(max(first, store.oldest_id), min(first + self._stretch, end))
            slots = ids % store.capacity
            # A move made since this checkpoint began is not in its rows, so its targets wait too.
            settled = store.links.following[slots] < end
            ids, slots = ids[settled], slots[settled]
            saved_in = store.saved_in[slots]
            count = np.count_nonzero(saved_in == UNSAVED) + math.ceil(share_changed * len(ids))
            chosen = np.sort(np.argsort(saved_in, kind="stable")[:count])
            store.saved_in[slots[chosen]] = saved_in[chosen] = serial
            rows, targets = self._read(self._fixed, new_ids), self._read(self._changing, ids[chosen])
            yield ReplayChanges(rows, targets, start, end, int(saved_in.min(initial=serial)))
            new_ids = new_ids[:0]

    def restore(self, piece: dict[str, Array], serial: int) -> None:
        """Take in one saved piece: all the rows first, then the targets, oldest first.

        The store's `next_id` must be set already.
        """
        store = self._store
        self._saved_until = store.next_id
        if self._restored is None:
            self._restored = np.zeros((2, store.capacity), bool)
        live = piece["id"] >= store.oldest_id
        ids, slots = piece["id"][live], piece["id"][live] % store.capacity
        self._restored[int("priority" in piece), slots] = True
        if "priority" in piece:
            store.size += int(
                np.count_nonzero(piece["priority"][live]) - np.count_nonzero(store.priority[slots])
            )
            sum_tree.assign_many(store.tree, slots, piece["priority"][live])
            store.saved_in[slots] = serial
        else:
            previous = piece["previous"][live]
            linked = previous >= store.oldest_id
            store.links.following[slots] = -1
            store.links.following[previous[linked] % store.capacity] = ids[linked]
        for name, column in (self._changing if "priority" in piece else self._fixed).items():
            # Format 1 has no seeds. Format 2 has no memory, which only a search would read here.
            column[slots] = piece[name][live] if name in piece else -1

    def drop_incomplete(self) -> None:
        """After the last piece: cut episodes wherever a damaged file has taken a row or its targets."""
        store, links = self._store, self._store.links
        self._saved_until, ids = store.next_id, np.arange(store.oldest_id, store.next_id)
        has_row, has_targets = (
            np.zeros((2, store.capacity), bool) if self._restored is None else self._restored
        )
        self._restored, slots = None, ids % store.capacity
        lost = slots[~has_row[slots]]
        links.following[lost], links.previous[lost], store.seed[lost] = -1, -1, -1
        links.following[slots[~has_targets[slots]]] = -1
        previous = links.previous[slots]
        links.previous[slots[(previous >= store.oldest_id) & ~has_row[previous % store.capacity]]] = -1
        unusable = slots[(links.following[slots] < 0) & (store.priority[slots] > 0)]
        sum_tree.assign_many(store.tree, unusable, np.zeros(len(unusable)))
        store.size -= len(unusable)

    def _read(self, columns: dict[str, Array], ids: Array) -> dict[str, Array]:
        slots = ids % self._store.capacity
        return {"id": ids, **{name: column[slots] for name, column in columns.items()}}
