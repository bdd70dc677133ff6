"""Chooses where a run's workers live: in this process, on a Ray of its own, or on a cluster."""

import contextlib
import functools
import os
import socket
from collections.abc import Iterator

from muzero.errors import InputError
from muzero.records import Weights
from muzero.runtime import machine
from muzero.runtime.guest import torch_as_found
from muzero.runtime.resolve import Setup
from muzero.runtime.runner import MakeRunner
from muzero.runtime.sizes import refuse_too_large

_CONNECT_SECONDS = 5


@contextlib.contextmanager
def cluster_cores(address: str | None) -> Iterator[int | None]:
    """Those that are free, if there is a cluster to join. It stays joined for `hosted`."""
    if not (cluster := _cluster_address(address)):
        yield None
        return
    from muzero.runtime.ray.start import ray_session

    with ray_session(cluster):
        from muzero.runtime.ray.nodes import free

        yield int(free("CPU"))


@contextlib.contextmanager
def hosted(setup: Setup, address: str | None, first: Weights | None = None) -> Iterator[MakeRunner]:
    """Raises InputError if the run does not fit there. `first` are the weights that a new run begins with."""
    config = setup.config
    if address not in (None, "local") and not config.num_actors:
        raise InputError("--address conflicts with --num-actors 0, which runs without Ray.")
    cluster = _cluster_address(address) if config.num_actors else None
    if not cluster:
        refuse_too_large(config, setup.spec, machine.memory(), config.num_actors)
    if not config.num_actors:
        from muzero.runtime.local import LocalRunner, local_devices

        devices = local_devices(config)
        with torch_as_found():
            yield functools.partial(LocalRunner, setup, devices=devices, first=first)
        return
    from muzero.runtime.ray.start import ray_session

    with ray_session(cluster, config.replay_shards):
        from muzero.runtime.ray.placement import Placement
        from muzero.runtime.ray.runner import RayRunner
        from muzero.runtime.ray.team import Team

        with contextlib.closing(Placement(config, setup.spec, bool(cluster))) as placement:
            yield functools.partial(RayRunner, Team(setup, placement), first=first)


def _cluster_address(asked: str | None) -> str | None:
    inherited = os.environ.get("RAY_ADDRESS", "")
    # An HTTP address there is meant for `ray job`. Inside a job it is the cluster's own.
    address = asked or ("" if inherited.startswith("http") else inherited)
    if address in ("", "local", "auto"):
        return "auto" if address == "auto" else None
    host, _, port = address.rpartition(":")
    if "://" in address or not (host and port.isdecimal() and int(port) < 1 << 16):
        raise InputError(
            f"The Ray address must be auto, local or the head's HOST:PORT, not '{address}'. "
            "From outside a cluster, use `ray job submit`."
        )
    try:  # Ray would try for minutes
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise InputError(f"No Ray cluster answers at {address}: {error.strerror or error}.") from None
    return address
