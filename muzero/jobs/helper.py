"""A second thread, for work whose result is needed only later."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor


class Helper:
    """Work that it has not begun when the result is needed is taken back, so a busy machine delays little."""

    def __init__(self, on_start: Callable[[], object] | None = None) -> None:
        self._thread = ThreadPoolExecutor(1, "helper", on_start)

    def start[Result](self, work: Callable[[], Result]) -> Callable[[], Result]:
        """Return what gives the result. Call that once."""
        future = self._thread.submit(work)
        return lambda: work() if future.cancel() else future.result()
