"""Signs of life from long work, such as slow envs and deep searches, and a way to end it early.

The work calls `beat` now and then. Whoever runs it listens, and may raise Halted to end it.
"""

import contextlib
import threading
from collections.abc import Iterator


class Halted(BaseException):
    """Not an Exception, so that an env's own error handling lets it through."""


class Listener:
    def beat(self) -> None:
        return

    def haltable(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()


class _Current(threading.local):
    listener = Listener()


_current = _Current()


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    before, _current.listener = _current.listener, listener
    try:
        yield
    finally:
        _current.listener = before


def beat() -> None:
    _current.listener.beat()


def haltable() -> contextlib.AbstractContextManager[None]:
    """Marks work that touches nothing which a checkpoint holds, so that it may be ended at any point."""
    return _current.listener.haltable()
