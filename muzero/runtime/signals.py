"""Turns Ctrl-C and SIGTERM into a request to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_REPEAT_SECONDS = 1.0  # wrappers such as `timeout` deliver one signal twice


@contextlib.contextmanager
def caught_signals() -> Iterator[list[int]]:
    """The list gains each signal's number. A later Ctrl-C stops at once, without saving."""
    caught: list[int] = []
    times: list[float] = []

    def note(number: int, _: object) -> None:
        if times and number == signal.SIGINT and time.monotonic() > times[0] + _REPEAT_SECONDS:
            raise KeyboardInterrupt
        caught.append(number)
        times.append(time.monotonic())

    numbers = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
