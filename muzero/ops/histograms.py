"""Summaries of many numbers, small enough to send with a report."""

import numpy as np

from muzero.records import Array

_BINS = 40


def histograms(group: str, arrays: dict[str, Array]) -> dict[str, tuple[Array, Array]]:
    return {
        f"{group}/{name}": np.histogram(array.astype(np.float64), _BINS) for name, array in arrays.items()
    }
