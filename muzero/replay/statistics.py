"""What replay as a whole says about the env. A batch is too small to say it, and is not drawn evenly."""

import numpy as np

from muzero.replay.store import Store

_MOST_ROWS = 2000


def reward_pace(store: Store) -> float:
    """How far successive rewards differ: 0 for not at all, and 1 for as far as unrelated ones do."""
    links, capacity = store.links, store.capacity
    stride = (store.next_id - store.oldest_id) // _MOST_ROWS + 1
    slots = np.arange(store.oldest_id, store.next_id, stride) % capacity
    slots = slots[(links.previous[slots] >= 0) & (links.following[slots] >= 0)]
    if not len(slots):
        return 0.0
    rewards = links.reward[np.stack([slots, links.following[slots] % capacity])].astype(np.float64)
    return float(np.square(rewards[1] - rewards[0]).mean() / (2 * rewards.var() + 1e-300))
