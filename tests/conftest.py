import socket

import pytest

from tests import helpers
from tests.rays import private_environment


@pytest.fixture
def launch():
    with helpers.launcher() as start:
        yield start


@pytest.fixture
def proxy():
    """A listener that every HTTP client is pointed at. It forwards nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
def start(launch, proxy, tmp_path_factory):
    """Starts launch.py for a run on a Ray of its own."""
    environment = private_environment(tmp_path_factory.mktemp("home"), proxy)
    return lambda *arguments: launch(*arguments, env=environment, start_new_session=True)
