"""Real Ray, started by the product in a process of its own, with a private home."""

import contextlib
import ipaddress
import os
import signal
import socket

import gymnasium as gym
import numpy as np
import psutil
import pytest

import muzero
from muzero.ops.jit import cache_folder
from muzero.runtime.checkpoints import Checkpoints
from tests.helpers import metrics, summary, toy, wait_for


@pytest.fixture
def proxy():
    """A listener that every HTTP client is pointed at. It forwards nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


@pytest.fixture
def start(launch, proxy, tmp_path_factory):
    address = "http://{}:{}".format(*proxy.getsockname())
    environment = {
        name: value for name, value in os.environ.items() if not name.upper().startswith(("RAY_", "NO_PROXY"))
    }
    environment |= dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], address)
    environment |= {
        "HOME": str(tmp_path_factory.mktemp("home")),
        "NUMBA_CACHE_DIR": str(cache_folder().parent),
    }
    environment["no_grpc_proxy"] = "127.0.0.1,localhost"
    return lambda *arguments: launch(*arguments, env=environment, start_new_session=True)


def alive(processes):
    def running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(running, processes))


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def test_eight_actors_solve_cartpole_on_loopback_alone(tmp_path, start, proxy):
    process = start("--env", "cartpole", "--num-actors", 8, "--run-dir", tmp_path)
    wait_for(lambda: (tmp_path / "metrics.jsonl").exists() and len(metrics(tmp_path)) > 1, process)
    family = psutil.Process(process.pid).children(recursive=True)
    connections = []
    for member in family:
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray retires idle workers
            connections += member.net_connections()
    assert sum(each.status == psutil.CONN_LISTEN for each in connections) >= 12
    assert all(is_loopback(end) for each in connections for end in (each.laddr, each.raddr) if end)
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    wait_for(lambda: not alive(family), seconds=30)
    with pytest.raises(BlockingIOError):
        proxy.accept()

    result, lines = summary(tmp_path), metrics(tmp_path)
    assert result["status"] == "solved" and result["best_scores"][""]["episodes"] == 100
    assert result["training_steps"] == pytest.approx((result["env_steps"] - 512) / 12, abs=50)
    logged = set().union(*lines)
    for name in ("return", "length", "root_value", "policy_lag", "steps_per_second"):
        assert {f"self_play/{name}", *(f"actor_{n}/{name}" for n in range(8))} <= logged
    assert {"learner/value_loss", "learner/consistency_loss", "replay/ratio"} <= logged

    agent, env, total = muzero.load(tmp_path), gym.make("CartPole-v1"), 0
    for seed in range(10):
        agent.reset()
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, done = total + reward, terminated or truncated
    assert total / 10 > 400


def test_a_run_survives_kill_9_and_a_signal_to_its_group(tmp_path, start):
    process = start(
        "--env", toy("Counting"), "--num-actors", 2, "--run-dir", tmp_path, "--checkpoint.seconds", 1
    )
    wait_for(lambda: summary(tmp_path).get("training_steps"), process)
    family = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert len(family) >= 8
    wait_for(lambda: not alive(family), seconds=20)
    killed_at = Checkpoints(tmp_path).open("latest").state["replay"]["env_steps"]

    process = start("--resume", tmp_path, "--num-actors", 3)
    wait_for(lambda: summary(tmp_path)["env_steps"] > killed_at, process)
    os.killpg(process.pid, signal.SIGTERM)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, summary(tmp_path)["status"]) == (143, "interrupted"), output
    assert "--resume" in output

    pieces = [
        piece for piece, _ in Checkpoints(tmp_path).open("latest").replay_pieces() if "previous" in piece
    ]
    frames, previous = (
        np.concatenate([piece[name] for piece in pieces]) for name in ("observation", "previous")
    )
    moved = previous >= 0
    assert moved.sum() == summary(tmp_path)["env_steps"] == summary(tmp_path)["replay_size"]
    np.testing.assert_array_equal(frames[moved], frames[previous[moved]] + [0, 1])


def test_an_actors_env_fault_ends_the_run_with_its_cause(tmp_path, start):
    process = start(
        "--env", toy("Faulty"), "--num-actors", 1, "--run-dir", tmp_path, "--evaluation.interval", 9999
    )
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 1
    assert "actor 0, env 0, step 60" in output and "Traceback" not in output
    assert summary(tmp_path)["status"] == "failed" and summary(tmp_path)["replay_size"] > 800
