"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to stop, and sees that it is obeyed."""

import contextlib
import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from muzero.jobs import pulse

_REPEAT_SECONDS = 1.0  # wrappers such as `timeout` deliver one signal twice
_TICK_SECONDS = 0.25
_NUDGE_SECONDS, _LAST_RESORT_SECONDS = 2.5, 5.0
_UNASKED_LAST_RESORT_SECONDS = 15.0  # when only the time budget has run out
_NUDGE = getattr(signal, "SIGURG", None)  # which programs ignore by default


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

    with _handled(_stop_signals(), note):
        yield caught


class Stoppable(Protocol):
    def is_out_of_time(self) -> bool: ...

    def show_progress(self) -> None: ...

    def acknowledge(self) -> None:
        """Called once, when a stop is asked for."""

    def save_and_conclude(self) -> None:
        """Called from another thread, while the run's own is stuck in haltable work."""


class Watchdog(pulse.Listener):
    """Ends haltable work once a stop is due, in three ways, each for work that the one before cannot reach.

    First its next beat raises Halted. Then a signal raises Halted wherever it is, as in a hung env. If it is
    stuck in C code, or swallows that, the watchdog's thread saves the run and ends the process.
    """

    def __init__(self, run: Stoppable, signals: list[int]) -> None:
        self._run, self._signals = run, signals
        self._is_inside = False
        self._due_since: float | None = None
        self._leaving = threading.Lock()

    def beat(self) -> None:
        if self._is_inside and (self._signals or self._due_since):
            raise pulse.Halted

    @contextlib.contextmanager
    def haltable(self) -> Iterator[None]:
        with self._leaving:
            self._is_inside, self._due_since = True, None
        try:
            yield
        finally:
            with self._leaving:
                self._is_inside = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._can_nudge = _NUDGE is not None and _is_main_thread()
        # Python's own handler writes each signal's number here, even while the main thread is in C code.
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        thread = threading.Thread(target=self._watch, args=(reader,), name="watchdog", daemon=True)
        with contextlib.ExitStack() as cleanup:
            cleanup.enter_context(reader)
            thread.start()
            cleanup.callback(thread.join)
            cleanup.enter_context(writer)
            if _NUDGE and self._can_nudge:
                cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno()))
                cleanup.enter_context(_handled([_NUDGE], self._nudged))
            cleanup.callback(writer.shutdown, socket.SHUT_WR)  # a forked env may hold a copy of it
            with pulse.listening(self):
                yield

    def _watch(self, reader: socket.socket) -> None:
        acknowledged = False
        while True:
            if select.select([reader], [], [], _TICK_SECONDS)[0]:
                if not (numbers := reader.recv(64)):
                    return
                if not self._signals:
                    self._signals += [number for number in numbers if number in _stop_signals()]
            if self._signals and not acknowledged:
                acknowledged = True
                self._run.acknowledge()
            if not self._signals:
                self._run.show_progress()
            with self._leaving:
                self._enforce()

    def _enforce(self) -> None:
        if not (self._is_inside and (self._signals or self._run.is_out_of_time())):
            return
        self._due_since = self._due_since or time.monotonic()
        if self._overdue(_LAST_RESORT_SECONDS if self._signals else _UNASKED_LAST_RESORT_SECONDS):
            try:
                self._run.save_and_conclude()
            finally:
                os._exit(128 + self._signals[0] if self._signals else 1)
        if _NUDGE and self._overdue(_NUDGE_SECONDS):
            signal.pthread_kill(threading.main_thread().ident or 0, _NUDGE)

    def _nudged(self, *_: object) -> None:
        if self._is_inside and self._overdue(_NUDGE_SECONDS) and not self._overdue(_LAST_RESORT_SECONDS):
            raise pulse.Halted

    def _overdue(self, seconds: float) -> bool:
        return self._can_nudge and time.monotonic() > (self._due_since or float("inf")) + seconds


def _stop_signals() -> list[int]:
    hang_up = getattr(signal, "SIGHUP", None)
    is_heeded = hang_up and signal.getsignal(hang_up) != signal.SIG_IGN  # not so under nohup
    return [signal.SIGINT, signal.SIGTERM, *([hang_up] if hang_up and is_heeded else [])]


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def _handled(numbers: list[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers if _is_main_thread()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
