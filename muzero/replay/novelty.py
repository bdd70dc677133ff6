"""A bonus for reaching rare observations, for as long as the env has hardly paid anything.

It is counted afresh from replay and never stored. So it does not go stale, and leaves no trace once it ends.
"""

import zlib

import numpy as np

from muzero.replay.store import Links, Store

_ENOUGH_REWARDS = 20
_RECOUNT_SHARE = 0.02  # of replay's rows are new, when it is counted again


class Novelty:
    def __init__(self, store: Store, weight: float) -> None:
        self._store, self._weight = store, weight
        self._hashes, self._episodes = np.zeros((2, store.capacity), np.int64)
        self._bonus = np.zeros(store.capacity, np.float32)
        self._counted = 0  # the next id, as of the last count
        self._is_over = not weight

    def links(self) -> Links:
        """Replay's links, with the bonus in their rewards."""
        store = self._store
        if not self._is_over and store.next_id - self._counted > _RECOUNT_SHARE * store.size:
            self._count()
        if self._is_over:
            return store.links
        return store.links._replace(reward=store.links.reward + self._bonus)

    def _count(self) -> None:
        """An episode's first sight of an observation earns 1 / sqrt(the episodes that saw it), as in NovelD
        (Zhang et al. 2021), so standing still earns nothing. The mean is taken off, so no end is shunned.
        """
        store, links = self._store, self._store.links
        paid = np.abs(links.reward[links.reward != 0])
        self._is_over = len(paid) >= _ENOUGH_REWARDS
        if self._is_over:
            return
        for row in range(max(self._counted, store.oldest_id), store.next_id):
            slot = row % store.capacity
            before = links.previous.item(slot)
            self._episodes[slot] = (
                self._episodes[before % store.capacity] if before >= store.oldest_id else row
            )
            self._hashes[slot] = zlib.crc32(store.observation[slot])
        self._counted = store.next_id
        slots = np.arange(store.oldest_id, store.next_id) % store.capacity
        firsts = slots[np.unique(self._episodes[slots] << 32 | self._hashes[slots], return_index=True)[1]]
        _, kinds, counts = np.unique(self._hashes[firsts], return_inverse=True, return_counts=True)
        self._bonus[:] = 0
        self._bonus[firsts] = counts[kinds] ** -0.5
        self._bonus -= self._bonus[slots].mean()
        # It is in the units of the rewards found, and gives way to them.
        self._bonus *= self._weight * (paid.mean() if len(paid) else 1) / (1 + len(paid))
