"""Real Ray, started by the product in a process of its own, with a private home."""

import os
import signal
import subprocess
import sys

import gymnasium as gym
import psutil
import pytest

import muzero
from muzero.runs.checkpoints import Checkpoints
from tests.faults import check_every_step_is_stored_once_and_in_order
from tests.helpers import ROOT, metrics, summary, toy, wait_for
from tests.rays import actors_of, alive, connections_of, family_of, off_loopback, private_environment


def test_eight_actors_solve_cartpole_on_loopback_alone(tmp_path, start, proxy):
    process = start("--env", "cartpole", "--num-actors", 8, "--run-dir", tmp_path)
    wait_for(lambda: (tmp_path / "metrics.jsonl").exists() and len(metrics(tmp_path)) > 1, process)
    family, connections = family_of(process), connections_of(process)
    assert sum(each.status == psutil.CONN_LISTEN for each in connections) >= 12
    assert not off_loopback(connections)
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    wait_for(lambda: not alive(family), seconds=30)
    with pytest.raises(BlockingIOError):
        proxy.accept()

    result, lines = summary(tmp_path), metrics(tmp_path)
    assert result["status"] == "solved" and result["best_scores"][""]["episodes"] == 100
    assert result["training_steps"] == pytest.approx((result["env_steps"] - 512) / 8, abs=50)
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


@pytest.mark.slow
def test_a_run_survives_kill_9_and_a_signal_to_its_group(tmp_path, start):
    process = start(
        "--env", toy("Named"), "--num-actors", 2, "--run-dir", tmp_path, "--checkpoint.seconds", 1
    )
    wait_for(lambda: summary(tmp_path).get("training_steps"), process)
    family = family_of(process)
    process.kill()
    assert len(family) >= 8
    wait_for(lambda: not alive(family), seconds=20)
    killed_at = Checkpoints(tmp_path).latest().state["replay"]["env_steps"]

    process = start("--resume", tmp_path, "--num-actors", 3, "--replay.shards", 3)
    wait_for(lambda: summary(tmp_path)["env_steps"] > killed_at, process)
    os.killpg(process.pid, signal.SIGTERM)
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, summary(tmp_path)["status"]) == (143, "interrupted"), output
    assert "--resume" in output

    check_every_step_is_stored_once_and_in_order(tmp_path)
    assert len(Checkpoints(tmp_path).latest().state["replay"]["shards"]) == 3
    muzero.train(
        resume=tmp_path, num_actors=0, max_env_steps=summary(tmp_path)["env_steps"] + 200, trust=True
    )
    check_every_step_is_stored_once_and_in_order(tmp_path)


@pytest.mark.slow
def test_a_program_trains_twice_from_a_factory_of_its_own(tmp_path, proxy):
    program = f"""
import muzero
from tests import toys

class Mine(toys.Alternating):
    pass

for name in ("ppo", "a3c"):
    run_dir = f"{tmp_path}/{{name}}"
    muzero.train(lambda: Mine(5), algorithm=name, run_dir=run_dir, target_return=5, profile=True)
"""
    environment = private_environment(tmp_path, proxy)
    output = subprocess.check_output(
        [sys.executable, "-c", program], cwd=ROOT, env=environment, text=True, timeout=300
    )
    assert output.count("Bottleneck: ") == 2 and summary(tmp_path / "a3c")["status"] == "solved"
    lines = [line for line in metrics(tmp_path / "ppo") if "learner/loss" in line]
    assert {line["self_play/policy_lag"] for line in lines if "self_play/policy_lag" in line} == {0}


@pytest.mark.slow
def test_a_synchronous_run_outlives_its_actors(tmp_path, start):
    options = ["--algorithm", "a2c", "--num-actors", 2, "--checkpoint.seconds", 0.3]
    process = start("--env", toy("Named"), "--run-dir", tmp_path, *options)
    for restarts, kind in enumerate(["SelfPlayActor", "LearnerActor", None]):
        wait_for(lambda: summary(tmp_path).get("restarts") == restarts, process)  # noqa: B023
        steps = summary(tmp_path)["training_steps"]
        wait_for(lambda: summary(tmp_path)["training_steps"] > steps + 20, process)  # noqa: B023
        if kind:
            actors_of(process, kind)[0].kill()
