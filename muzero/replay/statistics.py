"""What replay as a whole says about the env. A batch is too small to say it, and is not drawn evenly."""

import numpy as np
from numba import types

from muzero.jit.compiling import kernel
from muzero.replay.store import LINKS, Links, Store

_MOST_ROWS = 100_000  # the newest. Each is read, since one rare reward may outweigh all the rest


@kernel(LINKS, types.int64, types.int64)
def _reward_pace(links: Links, first_id: int, next_id: int) -> float:
    capacity = len(links.reward)
    origin = np.float64(links.reward[(next_id - 1) % capacity])  # or a large offset would drown the variance
    count, jumps, total, squares = 0, 0.0, 0.0, 0.0
    for row in range(first_id, next_id):
        slot = row % capacity
        if links.previous[slot] >= 0 and links.following[slot] >= 0:
            one, other = links.reward[slot] - origin, links.reward[links.following[slot] % capacity] - origin
            count, jumps = count + 1, jumps + (other - one) ** 2
            total, squares = total + one + other, squares + one**2 + other**2
    spread = squares - total**2 / max(2 * count, 1)
    return jumps / spread if spread > 0 else 0.0


def reward_pace(store: Store) -> float:
    """How far successive rewards differ: 0 for not at all, and 1 for as far as unrelated ones do."""
    return _reward_pace(store.links, max(store.oldest_id, store.next_id - _MOST_ROWS), store.next_id)
