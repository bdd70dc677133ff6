"""Where a worker's time goes."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class Stopwatch:
    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled
        self._seconds: dict[str, float] = defaultdict(float)
        self._charged = 0.0

    def timed(self, part: str, function: Function) -> Function:
        """The function, charging its time to `part`, but for that of timed calls within it."""
        if not self._enabled:
            return function

        def call(*arguments: Any) -> Any:
            started, before = time.perf_counter(), self._charged
            try:
                return function(*arguments)
            finally:
                own = time.perf_counter() - started - (self._charged - before)
                self._seconds[f"time/{part}"] += own
                self._charged += own

        return cast(Function, call)

    def read(self) -> dict[str, float]:
        """Seconds by part since the last reading."""
        seconds, self._seconds = self._seconds, defaultdict(float)
        return seconds


OFF = Stopwatch(False)
