"""Starts an embedded Ray that listens on loopback alone and makes no outbound request.

Import this before anything else imports Ray, which reads some switches as it loads.
"""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterator
from unittest import mock

os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # bind loopback, and discover no address
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"

import ray
from ray._private import node, ray_constants, services

_OBJECT_STORE_BYTES = 1 << 30  # only batches in flight and checkpoint pieces pass through


@contextlib.contextmanager
def embedded_ray() -> Iterator[None]:
    """A Ray that the caller's program has started is used as it is, and left running."""
    if ray.is_initialized():
        yield
        return
    # In a session of their own, Ray's processes miss signals sent to the driver's whole group, so
    # the driver can still save. Linux ends them when the driver dies; elsewhere that takes the group.
    popen = functools.partial(services.ConsolePopen, start_new_session=sys.platform == "linux")
    try:
        with (
            # The API server asks cloud metadata addresses where it runs, whatever the options say.
            mock.patch.object(node.Node, "start_api_server"),
            mock.patch.object(node.Node, "start_monitor"),  # the autoscaler's
            mock.patch.object(services, "ConsolePopen", popen),
            mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # if Ray was imported earlier
            mock.patch("ray._private.utils.set_sigterm_handler"),  # the driver has its own
        ):
            ray.init(
                address="local",
                include_dashboard=False,
                resources={"TPU": 0},  # looking for TPUs asks a metadata address too
                object_store_memory=_OBJECT_STORE_BYTES,
                logging_level=logging.ERROR,
            )
        yield
    finally:
        ray.shutdown()
