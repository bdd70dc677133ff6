import signal

import numpy as np
import pytest

from muzero.runs.checkpoints import Checkpoints
from tests import faults
from tests.helpers import summary, toy, wait_for
from tests.rays import actors_of, connections_of, off_loopback


@pytest.mark.slow
def test_a_run_outlives_a_kill_of_each_kind(tmp_path, start):
    faults.endure(start, tmp_path, kills=6, seed=0, shards=2)


@pytest.mark.slow
def test_actors_that_hang_are_replaced(tmp_path, start):
    options = ["--num-actors", 1, "--checkpoint.seconds", 0.3, "--cluster.hang-seconds", 4]
    process = start("--env", toy("Named"), "--run-dir", tmp_path, *options)
    wait_for(lambda: summary(tmp_path).get("training_steps"), process)
    for restarts, kind in enumerate(["SelfPlayActor", "ReplayActor"], 1):
        actors_of(process, kind)[0].send_signal(signal.SIGSTOP)
        wait_for(lambda: summary(tmp_path)["restarts"] >= restarts, process)  # noqa: B023
        steps = summary(tmp_path)["env_steps"]
        wait_for(lambda: summary(tmp_path)["env_steps"] > steps + 1000, process)  # noqa: B023
    process.terminate()
    output = process.communicate(timeout=120)[0]
    assert "Actor 0 failed: it was silent" in output and "Replay failed: it" in output
    faults.check_every_step_is_stored_once_and_in_order(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("nan", "step 60 of its episode). That is 48 faults with no whole episode between. It has failed 3"),
        ("exit", "process died"),
    ],
)
def test_a_crash_loop_ends_the_run_with_its_cause(tmp_path, start, fault, words):
    options = ["--num-actors", 1, "--evaluation.interval", 9999, "--cluster.max-restarts", 2]
    process = start(
        "--env", toy("Faulty"), "--env.kwargs", f"{{fault='{fault}'}}", "--run-dir", tmp_path, *options
    )
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 1
    assert words in output.splitlines()[-1] and "Traceback" not in output
    assert summary(tmp_path)["status"] == "failed" and summary(tmp_path)["replay_size"] > 2400


@pytest.mark.slow
@pytest.mark.parametrize("actors", [0, 1])
def test_a_run_that_diverges_saves_nothing_that_is_not_finite(tmp_path, start, actors):
    options = ["--learner.learning-rate", 1e30, "--checkpoint.seconds", 0.01, "--cluster.max-restarts", 1]
    process = start("--env", "cartpole", "--num-actors", actors, "--run-dir", tmp_path, *options)
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 1 and "not finite" in summary(tmp_path)["error"], output
    state = Checkpoints(tmp_path).latest().state
    assert state["replay"]["env_steps"] >= 512
    assert all(np.isfinite(array).all() for array in state["learner"]["model"].values())


@pytest.mark.slow
def test_several_learners_stay_on_loopback_and_outlive_one_of_them(tmp_path, start):
    options = ["--num-actors", 1, "--num-learners", 2, "--checkpoint.seconds", 0.3]
    process = start("--env", toy("Named"), "--run-dir", tmp_path, *options)
    wait_for(lambda: summary(tmp_path).get("training_steps"), process)
    assert not off_loopback(connections_of(process))
    while not (followers := actors_of(process, "LearnerActor.follow")):
        assert process.poll() is None
    followers[0].kill()
    wait_for(lambda: summary(tmp_path)["restarts"], process)
    steps = summary(tmp_path)["training_steps"]
    wait_for(lambda: summary(tmp_path)["training_steps"] > steps + 50, process)
