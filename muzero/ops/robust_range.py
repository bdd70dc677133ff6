"""The range in which to draw scores."""

from collections.abc import Sequence

import numpy as np

_EARLY = 1 / 3  # of a curve
_GAP = 4  # times the range of the rest


def without_early_outliers(curves: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The lowest and the highest, but for early values that lie so far out that the rest would look flat."""
    early = np.concatenate([curve[: int(_EARLY * len(curve))] for curve in curves])
    later = np.concatenate([curve[int(_EARLY * len(curve)) :] for curve in curves])
    low, high = float(later.min()), float(later.max())
    for value in sorted(early.tolist(), key=lambda value: max(later.min() - value, value - later.max())):
        if high == low or max(low - value, value - high) <= _GAP * (high - low):
            low, high = min(low, value), max(high, value)
    return low, high
