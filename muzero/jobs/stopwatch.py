"""Where a worker's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any


class Stopwatch:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._seconds: dict[str, float] = defaultdict(float)
        self._charged = 0.0

    def attach(self, owner: object, **parts: str) -> None:
        """Charge the time of each named method to a part, but for that of timed calls within it."""
        for method, part in parts.items() if self._enabled else ():
            setattr(owner, method, self._timed(part, getattr(owner, method)))

    def read(self) -> dict[str, float]:
        """Seconds by part since the last reading."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds

    def _timed(self, part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            started, before = time.perf_counter(), self._charged
            try:
                return function(*arguments)
            finally:
                own = time.perf_counter() - started - (self._charged - before)
                self._seconds[f"time/{part}"] += own
                self._charged += own

        return call


OFF = Stopwatch(False)
