"""Where the bins of a categorical reward or value lie."""

import numpy as np

from muzero.records import Array

EPSILON = 1e-3
_SPAN = 30.0  # bins are spaced as the transform spaces [-30, 30]: six times denser at 0 than at the ends


def squash(x: Array) -> Array:
    """sign(x) (sqrt(|x| + 1) - 1) + eps x, in a form that does not cancel near 0."""
    return x / (np.sqrt(np.abs(x) + 1) + 1) + EPSILON * x


def unsquash(y: Array) -> Array:
    # u = sqrt(|x| + 1) - 1 solves eps u^2 + (1 + 2 eps) u = |y|.
    slope = 1 + 2 * EPSILON
    u = 2 * np.abs(y) / (slope + np.sqrt(slope**2 + 4 * EPSILON * np.abs(y)))
    return np.sign(y) * u * (u + 2)


def unit_bins(count: int) -> Array:
    """Rising bin centres from -1 to 1."""
    return (unsquash(np.linspace(-1, 1, count) * squash(np.array(_SPAN))) / _SPAN).astype(np.float32)
