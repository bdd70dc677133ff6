"""Rewards and values from one player's view or another's: see records.py. Players are arrays [...]."""

import numpy as np

from muzero.records import Array


def seen_by(values: Array, owner: Array, viewer: Array | int) -> Array:
    """`values` are [...] or [..., seats], from the owner's view."""
    if values.ndim == owner.ndim:
        return np.where(owner == viewer, values, -values)
    seats = values.shape[-1]
    return np.take_along_axis(values, (np.arange(seats) + (viewer - owner)[..., None]) % seats, -1)


def own(values: Array) -> Array:
    """[N], from [N] or [N, seats]."""
    return values if values.ndim == 1 else values[:, 0]
