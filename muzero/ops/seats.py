"""Rewards and values from one player's view or another's: see records.py. Players are arrays [...]."""

from typing import Any

import numpy as np

from muzero.records import LOGITS, Array


def seen_by(values: Array, owner: Array, viewer: Array | int) -> Array:
    """`values` are [...] or [..., seats], from the owner's view."""
    if values.ndim == owner.ndim:
        return np.where(owner == viewer, values, -values)
    seats = values.shape[-1]
    return np.take_along_axis(values, (np.arange(seats) + (viewer - owner)[..., None]) % seats, -1)


def by_seat(outputs: Any, actions: int, seats: int) -> Any:
    """A view of a model's outputs, array or tensor: [..., REWARD or DISCOUNT or VALUE, seats]."""
    first = LOGITS + actions
    return outputs[..., first : first + 3 * seats].reshape(*outputs.shape[:-1], 3, seats)


def own(values: Array) -> Array:
    """[N], from [N] or [N, seats]."""
    return values if values.ndim == 1 else values[:, 0]
