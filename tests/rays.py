"""Helpers for tests that start Ray: it gets a private home, and may reach nothing but loopback."""

import contextlib
import ipaddress
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from muzero.jit.compiling import cache_folder
from tests.helpers import wait_for

RAY = str(Path(sys.executable).with_name("ray"))


def private_environment(home, proxy):
    """`proxy` is a listener that forwards nothing."""
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("RAY_", "NO_PROXY"))
    }
    address = "http://{}:{}".format(*proxy.getsockname())
    environment |= dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], address)
    return environment | {
        "HOME": str(home),
        "NUMBA_CACHE_DIR": str(cache_folder().parent),
        "no_grpc_proxy": "127.0.0.1,localhost",
    }


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


def family_of(process):
    return psutil.Process(process.pid).children(recursive=True)


def actors_of(process, kind):
    def is_one(member):
        with contextlib.suppress(psutil.NoSuchProcess):
            return " ".join(member.cmdline()).startswith(f"ray::{kind}")

    return list(filter(is_one, family_of(process)))


def connections_of(process):
    found = []
    for member in family_of(process):
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray retires idle workers
            found += member.net_connections()
    return found


def off_loopback(connections):
    def is_loopback(address):
        ip = ipaddress.ip_address(address.ip)
        return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback

    return [each for each in connections if not all(map(is_loopback, filter(None, (each.laddr, each.raddr))))]


class Cluster(NamedTuple):
    process: subprocess.Popen
    environment: dict
    address: str
    dashboard: str


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def started(home, *options, port=None, **variables):
    """A cluster's head, started as users do."""
    port, dashboard, agent = port or free_port(), free_port(), free_port()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks which cloud it is on
    with socket.create_server(("127.0.0.1", 0)) as proxy, tempfile.TemporaryDirectory() as short_path:
        environment = private_environment(home, proxy) | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "no_proxy": "127.0.0.1,localhost",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_port()}/",
            "CUDA_VISIBLE_DEVICES": "98,99",  # which no machine has
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": os.urandom(32).hex(),
            **variables,
        }
        command = [RAY, "start", "--head", "--block", *options, '--resources={"TPU": 0}']
        command += [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--dashboard-agent-listen-port={agent}",
        ]
        command += ["--min-worker-port=0", "--max-worker-port=0", f"--temp-dir={short_path}"]
        with (home / "log").open("w") as log:
            process = subprocess.Popen(command, env=environment, cwd=home, stdout=log, stderr=log)
        try:
            wait_for(lambda: agent in [each.laddr.port for each in connections_of(process)], process)
            yield Cluster(process, environment, f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}")
        finally:
            for member in [*family_of(process), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
