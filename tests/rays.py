"""Helpers for tests that start Ray: it gets a private home, and may reach nothing but loopback."""

import contextlib
import ipaddress
import os

import psutil

from muzero.jit.compiling import cache_folder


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
