"""A Ray of the run's own, which listens on loopback alone and makes no outbound request.

No public switch does that, so this file, and no other, uses Ray's private parts. It fails closed: a part that
has moved, or a helper process that is not known to be harmless, ends the start.
"""

import contextlib
import functools
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

from muzero.errors import RunError

_OBJECT_STORE_BYTES = 1 << 30  # only weights, batches in flight and checkpoint pieces pass through
_BYTES_FOR_A_SHARD = 256 << 20
_KNOWN_PROCESSES = ("gcs_server", "raylet", "log_monitor", "reaper")
_running: list[Any] = []  # its node


def dead_parts() -> dict[str, int]:
    """The exit status of each process that an embedded Ray cannot do without, if it has ended.

    Left to find that out, Ray would end this process on the spot, with nothing saved or said.
    """
    ended = [each for node in _running for each in node.dead_processes()]
    return {name: process.returncode for name, process in ended if name in ("raylet", "gcs_server")}


def require_alive() -> None:
    for name, status in dead_parts().items():
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        raise RunError(f"Ray's {name} {how}. Resume the run to go on from its latest checkpoint.")


@contextlib.contextmanager
def embedded(shards: int) -> Iterator[None]:
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # bind loopback, and discover no address
    os.environ.setdefault("RAY_worker_niceness", "0")  # at 15, any other program starves the learner
    # Small models' weights and batches then travel within calls, and not by way of the object store.
    os.environ.setdefault("RAY_max_direct_call_object_size", str(1 << 20))
    os.environ.setdefault("RAY_enable_metrics_collection", "0")  # no dashboard shows them
    os.environ.setdefault("RAY_AUTH_MODE", "token")  # not the default in every version
    import ray
    from ray._private import node, ray_constants, services, worker

    start_known = functools.partial(_start_if_known, services.start_ray_process)

    with _detached_processes():
        try:
            with (
                # The API server asks cloud metadata addresses where it runs, whatever the options say.
                mock.patch.object(node.Node, "start_api_server"),
                mock.patch.object(node.Node, "start_monitor"),  # the autoscaler's
                mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # if Ray was imported earlier
                mock.patch.object(services, "start_ray_process", start_known),
            ):
                ray.init(
                    address="local",
                    include_dashboard=False,
                    resources={"TPU": 0},  # looking for TPUs asks a metadata address too
                    object_store_memory=max(_OBJECT_STORE_BYTES, shards * _BYTES_FOR_A_SHARD),
                    logging_level=logging.ERROR,
                )
            _running.append(worker._global_node)
            yield
        finally:
            _running.clear()
            # All that matters is saved by now, and a graceful end would only wait a second.
            at_once = functools.partialmethod(_kill_at_once, node.Node.kill_all_processes)
            with mock.patch.object(node.Node, "kill_all_processes", at_once):
                ray.shutdown()


def _start_if_known(start: Any, command: list[str], process_type: str, **options: Any) -> Any:
    if process_type not in _KNOWN_PROCESSES:
        raise RunError(
            f"This version of Ray starts a '{process_type}', which may reach the network. Install a "
            "version that muzero allows, or pass --num-actors 0."
        )
    return start(command, process_type, **options)


def _kill_at_once(node: Any, kill_all: Any, **options: Any) -> None:
    kill_all(
        node, **options | {"allow_graceful": sys.platform != "linux"}
    )  # on Linux the sweeper ends the rest


@contextlib.contextmanager
def _detached_processes() -> Iterator[None]:
    """Give Ray's processes sessions of their own, and end those when the driver ends in any way.

    They then miss a signal sent to the driver's whole group, so the driver can still save. Left to
    themselves, Ray's agents would outlive a killed driver by a minute.
    """
    if sys.platform != "linux":  # elsewhere Ray's own clean-up needs them in one group
        yield
        return
    from ray._private import services

    sweep = ["sh", "-c", "groups=$(cat); kill -9 $groups"]  # cat returns when the driver's pipe closes
    with subprocess.Popen(
        sweep, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0, start_new_session=True
    ) as sweeper:
        popen = services.ConsolePopen

        def detach(*arguments: Any, **options: Any) -> Any:
            process = popen(*arguments, **options, start_new_session=True)
            assert sweeper.stdin
            sweeper.stdin.write(b"-%d\n" % process.pid)
            return process

        with mock.patch.object(services, "ConsolePopen", detach):
            yield
