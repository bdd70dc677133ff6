"""Joins a cluster, by Ray's public calls alone, or starts a Ray of the run's own.

Ray reads some switches as it loads, so it is imported only once they are set.
"""

import contextlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from muzero.errors import InputError
from muzero.runtime.ray.embedded import embedded

_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_IGNORE_UNHANDLED_ERRORS": "1",  # one lost actor fails many calls, and is reported once
}


@contextlib.contextmanager
def ray_session(cluster: str | None, shards: int = 1) -> Iterator[None]:
    """A Ray that the caller's program has started is used as it is, and left running."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with mock.patch.dict(os.environ, _ALWAYS), _connected(cluster) if cluster else embedded(shards):
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)  # ray.init has replaced it
        yield


@contextlib.contextmanager
def _connected(address: str) -> Iterator[None]:
    import ray

    # A job brings its own code. Otherwise every node gets this very copy of the package.
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    code = None if in_job else {"py_modules": [str(Path(__file__).parents[2])], "excludes": ["__pycache__"]}
    try:
        try:
            ray.init(address=address, runtime_env=code, logging_level=logging.ERROR)
        except (ConnectionError, RuntimeError) as error:  # the latter, for another version of Ray or Python
            raise InputError(f"Cannot connect to the Ray cluster at {address}: {error}") from None
        yield
    finally:
        ray.shutdown()
