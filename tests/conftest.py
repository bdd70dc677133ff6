import gc
import os
import signal
import socket

import pytest
import torch

import muzero
from tests import helpers
from tests.rays import private_environment

if not os.environ.get("MUZERO_TEST_GPUS"):  # or results would depend on the machine's
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def own_secret(tmp_path_factory):
    """Runs are signed with a secret of the tests' own."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session", autouse=True)
def sparing_the_cores():
    torch.set_num_threads(1)  # more would spin, while another worker's test has their core
    gc.freeze()  # what the test modules imported need not be walked again


@pytest.fixture(scope="session", autouse=True)
def hearing_hangups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, the runs that tests start would ignore it


@pytest.fixture(autouse=True)
def seeded_torch():
    torch.manual_seed(0)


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


@pytest.fixture(scope="session")
def cartpole(tmp_path_factory):
    """A short run, which tests must not change."""
    path = tmp_path_factory.mktemp("cartpole")
    muzero.train("cartpole", run_dir=path, num_actors=0, max_env_steps=4000)
    return path


@pytest.fixture(scope="session")
def tictactoe(tmp_path_factory):
    path = tmp_path_factory.mktemp("tictactoe")
    settings = {"opponents": ["random", "mcts:10"], "interval": 5000, "simulations": 20}
    muzero.train(
        "tictactoe", run_dir=path, num_actors=0, max_env_steps=18_000, target_return=None, evaluation=settings
    )
    return path
