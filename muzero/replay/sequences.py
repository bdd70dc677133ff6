"""Stretches of stored play for a core to read, with stored memory and a burn-in (Kapturowski et al. 2019).

Stored memory was made by older weights. The steps of the burn-in give the core time to mend it.
"""

import numpy as np

from muzero.records import Array, Sequences
from muzero.replay.store import Store

BURN_IN, SAMPLES = 8, 16  # steps of a sequence: those that are only read, and those that are learned from
_DRAWS_FOR_STARTS = 4096


def lead_up(store: Store, slots: Array) -> Array:
    """Slots [BURN_IN + 1, S] that end at these. An episode's first position fills any room before it."""
    steps = [slots]
    for _ in range(BURN_IN):
        steps.insert(0, store.before(steps[0]))
    return np.stack(steps)


def around(store: Store, anchors: Array, ahead: int, rng: np.random.Generator) -> Array:
    """Slots [BURN_IN + SAMPLES + ahead, S], whose samples begin at the anchors.

    Where an episode ends, another begins. So first moves are sampled as often as any others.
    """
    drawn = store.sample_uniformly(_DRAWS_FOR_STARTS, rng) % store.capacity
    starts = drawn[store.links.previous[drawn] < 0]
    steps = list(lead_up(store, anchors))
    for start in rng.choice(starts if len(starts) else anchors, (SAMPLES - 1 + ahead, len(anchors))):
        following = store.links.following[steps[-1]]
        steps.append(np.where(following < 0, start, following % store.capacity))
    return np.stack(steps)


def read(store: Store, slots: Array) -> Sequences:
    positions, restart = store.positions(slots), np.ones(slots.shape, bool)
    restart[1:] = store.links.previous[slots[1:]] != store.ids_at(slots[:-1])
    return Sequences(positions.observation, positions.past_actions, store.memory[slots], restart)


def cells_of(wanted: Array, slots: Array, origins: Array, ahead: int) -> Array:
    """The cells of `wanted` slots [B, n], each at most `ahead` steps on from its sample's cell, [B]."""
    cells = origins[:, None] + slots.shape[1] * np.arange(ahead + 1)
    steps = (slots.ravel()[cells][:, None] == wanted[..., None]).argmax(-1)
    return np.take_along_axis(cells, steps, 1)
