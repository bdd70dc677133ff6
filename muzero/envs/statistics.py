"""The numbers in an env's `info`, over an episode."""

import math
from typing import Any

import numpy as np

_MOST_KEYS = 32
_NUMBERS = (int, float, np.integer, np.floating, np.bool_)


class InfoStatistics:
    def __init__(self) -> None:
        self._keys: set[Any] = set()  # an env may put an order's number in a key, so only the first are kept
        self._sums: dict[Any, float] = {}
        self._last: dict[Any, float] = {}

    def add(self, info: dict[Any, Any]) -> None:
        for key, value in info.items():
            if isinstance(value, _NUMBERS) and (key in self._keys or len(self._keys) < _MOST_KEYS):
                self._keys.add(key)
                if math.isfinite(number := float(value)):
                    self._sums[key], self._last[key] = self._sums.get(key, 0.0) + number, number

    def clear(self) -> None:
        self._sums, self._last = {}, {}

    def metrics(self) -> dict[str, float]:
        return {
            f"info/{str(key).replace('/', '_')}_{kind}": number
            for kind, numbers in [("sum", self._sums), ("last", self._last)]
            for key, number in numbers.items()
        }
