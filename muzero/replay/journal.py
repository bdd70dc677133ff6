"""Saving a store in pieces whose size follows what is new.

Rows never change, so each is saved once. Policies, values and priorities do: each save holds those
that changed, and as many of the longest-unsaved again, which lets old pieces be dropped.
"""

import numpy as np

from muzero.records import Array, ReplayChanges
from muzero.replay import sum_tree
from muzero.replay.store import UNSAVED, Store


class Journal:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._saved_until = 0
        links = store.links
        self._fixed = {
            "observation": store.observation,
            "legal": store.legal,
            **{
                name: column for name, column in links._asdict().items() if name not in ("following", "value")
            },
        }
        self._changing = {"policy": store.policy, "value": links.value, "priority": store.priority}

    def changes(self, serial: int) -> ReplayChanges:
        """What checkpoint `serial` must add to the ones before it."""
        store = self._store
        new_ids = np.arange(max(self._saved_until, store.oldest_id), store.next_id)
        self._saved_until = store.next_id
        saved_in = store.saved_in[: store.next_id]
        count = min(2 * int(np.count_nonzero(saved_in == UNSAVED)), len(saved_in))
        slots = np.argpartition(saved_in, count - 1)[:count] if count else np.empty(0, np.int64)
        saved_in[slots] = serial
        return ReplayChanges(
            rows=self._read(self._fixed, new_ids),
            targets=self._read(self._changing, np.sort(store.ids_at(slots))),
            oldest_id=store.oldest_id,
            next_id=store.next_id,
            oldest_targets=int(saved_in.min(initial=serial)),
        )

    def restore(self, piece: dict[str, Array], serial: int) -> None:
        """Take in one saved piece: all the rows first, then the targets, oldest first.

        The store's `next_id` must be set already.
        """
        store = self._store
        self._saved_until = store.next_id
        live = piece["id"] >= store.oldest_id
        ids, slots = piece["id"][live], piece["id"][live] % store.capacity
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
            column[slots] = piece[name][live]

    def _read(self, columns: dict[str, Array], ids: Array) -> dict[str, Array]:
        slots = ids % self._store.capacity
        return {"id": ids, **{name: column[slots] for name, column in columns.items()}}
