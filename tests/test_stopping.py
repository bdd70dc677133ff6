"""Stopping always works and saves, and only a persistent fault ends a run."""

import contextlib
import itertools
import os
import pty
import signal
import subprocess
import sys
import time

import psutil
import pytest

import muzero
from muzero.envs.faults import Faults
from muzero.errors import EnvError
from muzero.runs.checkpoints import Checkpoints
from tests import quirks, toys
from tests.helpers import ROOT, metrics, quirk, summary, toy, wait_for
from tests.rays import alive, family_of

ALONE = ["--num-actors", 0]


def has_logged(path):
    return (path / "metrics.jsonl").exists() and metrics(path)


def stop_and_check(process, path, number=signal.SIGINT, least_steps=1):
    """The limit of a minute only tells a stop from a hang."""
    process.send_signal(number)
    output = process.communicate(timeout=60)[0]
    result = summary(path)
    assert (process.returncode, result["status"]) == (128 + number, "interrupted"), output
    assert "Stopping" in output and "Traceback" not in output
    assert Checkpoints(path).latest().state["replay"]["size"] == result["env_steps"] >= least_steps


@pytest.mark.slow
def test_a_closed_pipe_saves(tmp_path, launch):
    process = launch("--env", toy("Counting"), *ALONE, "--run-dir", tmp_path)
    wait_for(lambda: has_logged(tmp_path), process)
    process.stdout.close()
    assert (process.wait(60), summary(tmp_path)["status"]) == (128 + signal.SIGPIPE, "interrupted")
    assert summary(tmp_path)["replay_size"] >= 500


@pytest.mark.slow
def test_a_closed_terminal_saves(tmp_path):
    window, terminal = pty.openpty()
    program = "import os, sys, muzero.cli; os.login_tty(0); sys.exit(muzero.cli.main())"
    command = [
        sys.executable,
        "-c",
        program,
        "train",
        "--env",
        toy("Counting"),
        *ALONE,
        "--run-dir",
        tmp_path,
    ]
    with subprocess.Popen(list(map(str, command)), stdin=terminal) as process:
        os.close(terminal)
        try:
            wait_for(lambda: os.read(window, 1 << 16) and has_logged(tmp_path), process)
        finally:
            os.close(window)
        assert process.wait(60) in (128 + signal.SIGHUP, 128 + signal.SIGPIPE)
    assert summary(tmp_path)["status"] == "interrupted" and summary(tmp_path)["replay_size"] >= 500


@pytest.mark.slow
@pytest.mark.parametrize(("how", "actors"), [("sleep", 0), ("in C", 0), ("sleep", 1)])
def test_a_hung_step_is_left_behind(tmp_path, start, how, actors):
    kwargs = f"{{folder='{tmp_path}', how='{how}'}}"
    process = start(
        "--env", quirk("Stuck"), "--env.kwargs", kwargs, "--num-actors", actors, "--run-dir", tmp_path
    )
    wait_for((tmp_path / "stuck").exists, process)
    stop_and_check(process, tmp_path, least_steps=100 if actors else 640)


@pytest.mark.slow
@pytest.mark.parametrize("actors", [0, 1])
def test_a_slow_env_shows_progress_and_keeps_it(tmp_path, start, actors):
    """One segment would take 38 seconds, in which an actor must not be taken for hung."""
    options = ["--num-actors", actors, "--cluster.hang-seconds", 3, "--run-dir", tmp_path]
    process = start("--env", quirk("Sluggish"), "--self-play.env-processes", "false", *options)
    while " steps 0," in (line := process.stdout.readline()) or ", updates" not in line:
        assert process.poll() is None
    assert int(line.split()[2].strip(",")) < 128
    time.sleep(5 * actors)
    stop_and_check(process, tmp_path, signal.SIGHUP)
    assert summary(tmp_path)["restarts"] == 0


@pytest.mark.slow
def test_a_long_search_in_an_evaluation_is_stopped(tmp_path, launch):
    options = ["--evaluation.simulations", 100_000, "--max-env-steps", 512, "--run-dir", tmp_path]
    process = launch("--env", "cartpole", *ALONE, *options)
    wait_for(lambda: has_logged(tmp_path), process)
    time.sleep(1)
    stop_and_check(process, tmp_path, least_steps=512)
    assert "stopped before" in summary(tmp_path)["why_no_score"]


@pytest.mark.parametrize(("error", "status"), [(KeyboardInterrupt, "interrupted"), (SystemExit, "failed")])
def test_no_exit_leaves_the_summary_running(tmp_path, error, status):
    def leave(line):
        raise error

    with pytest.raises(error):
        muzero.train(toy("Counting"), run_dir=tmp_path, num_actors=0, callback=leave)
    assert summary(tmp_path)["status"] == status


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["muzero", "ppo"])
def test_rare_errors_cut_an_episode_and_are_counted(tmp_path, capsys, algorithm):
    steps = 2000 if algorithm == "muzero" else 8000
    result = muzero.train(
        quirks.Dropping, run_dir=tmp_path, num_actors=0, max_env_steps=steps, algorithm=algorithm
    )
    output, score = capsys.readouterr().out, result.best_scores[""]
    assert (result.status, result.best_return, score["mean_length"], score["cut"]) == ("finished", 4, 4, 0)
    assert "no carrier" in output and "NaN" in output and "used again" not in output and score["errors"] > 0
    assert (
        result.env_errors
        > sum(line.get("self_play/env_errors", 0) for line in metrics(tmp_path))
        > steps / 100
    )
    assert {line["self_play/length"] for line in metrics(tmp_path) if "self_play/length" in line} == {4}


@pytest.mark.parametrize("steps", [[300, 20, 150, 410], [500]])
def test_only_sporadic_errors_in_long_episodes_are_outlasted(steps):
    faults = Faults(20)
    with pytest.raises(EnvError, match="20 faults") if len(steps) == 1 else contextlib.nullcontext():
        for step in steps * 30:
            faults.note(EnvError("lost"), step)
    assert len(faults.take()) == (19 if len(steps) == 1 else 120)


@pytest.mark.slow
def test_a_hung_step_does_not_outlast_the_time_budget(tmp_path, launch):
    options = ["--env.kwargs", f"{{folder='{tmp_path}', how='in C'}}", "--max-minutes", 0.15]
    process = launch("--env", quirk("Stuck"), *ALONE, *options, "--run-dir", tmp_path)
    wait_for((tmp_path / "stuck").exists, process)
    assert (process.wait(90), summary(tmp_path)["status"]) == (1, "failed")
    assert "hangs" in summary(tmp_path)["error"] and summary(tmp_path)["replay_size"] >= 640


@pytest.mark.slow
def test_a_team_and_a_game_outlive_rare_errors_too(tmp_path):
    calls = iter(range(1, 10**9))

    def failing(method, period):
        def call(*arguments):
            assert next(calls) % period, "a rare failure"
            return method(*arguments)

        return call

    team = type("Team", (toys.Relay,), {"step": failing(toys.Relay.step, 101)})
    game = type("Game", (quirks.Race,), {"apply_action": failing(quirks.Race.apply_action, 9001)})
    for env, steps in [(team, 2000), (game, 9000)]:
        result = muzero.train(env, run_dir=tmp_path / env.__name__, num_actors=0, max_env_steps=steps)
        assert result.status == "finished" and result.env_errors and result.best_return is not None


def test_a_rare_error_while_a_game_is_surveyed_does_not_end_the_run(tmp_path):
    calls = itertools.count()

    def apply_action(self, action):
        assert next(calls) != 500, "a rare failure"
        quirks.Race.apply_action(self, action)

    game = type("Game", (quirks.Race,), {"apply_action": apply_action})
    assert muzero.train(game, run_dir=tmp_path, num_actors=0, max_env_steps=200).status == "finished"
    assert next(calls) > 500


@pytest.mark.slow
def test_an_env_that_allows_one_client_trains_on_ray(tmp_path, start):
    options = ["--self-play.envs", 1, "--num-actors", 1, "--max-env-steps", 1500, "--run-dir", tmp_path]
    process = start("--env", quirk("Licensed"), *options)
    output = process.communicate(timeout=180)[0]
    assert (process.returncode, summary(tmp_path)["best_return"], summary(tmp_path)["env_errors"]) == (
        0,
        4,
        0,
    ), output
    assert muzero.evaluate(tmp_path, 5).mean_return == 4
    with pytest.raises(muzero.InputError, match=r"--self-play\.envs 1, with --num-actors 1"):
        muzero.train(quirk("Licensed"), run_dir=tmp_path / "other", num_actors=0)


def test_evaluation_reuses_a_bounded_number_of_envs(tmp_path):
    settings = {"env.kwargs": {"seats": 99}, "self_play.envs": 3, "target_return": 3}
    assert muzero.train(quirks.Licensed, run_dir=tmp_path, num_actors=0, **settings).status == "solved"
    assert (quirks.Licensed.most_open, quirks.Licensed.open) == (6, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["raylet", "gcs_server"])
def test_the_death_of_the_embedded_ray_is_named(tmp_path, start, name):
    process = start("--env", toy("Counting"), "--num-actors", 1, "--run-dir", tmp_path)
    wait_for(lambda: has_logged(tmp_path), process)
    family = family_of(process)
    next(each for each in family if each.name() == name).kill()
    output = process.communicate(timeout=120)[0]
    assert (process.returncode, summary(tmp_path)["status"]) == (1, "failed"), output
    assert name in summary(tmp_path)["error"] and "SIGKILL" in summary(tmp_path)["error"]
    wait_for(lambda: not alive(family), seconds=30)


@pytest.mark.slow
def test_a_killed_sweep_leaves_no_process(tmp_path):
    command = [sys.executable, "-m", "muzero", "sweep", "--env", toy("Counting"), "--out", str(tmp_path)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL) as sweep:
        try:
            wait_for(lambda: any(map(has_logged, tmp_path.glob("*seed0"))), sweep)
            children = psutil.Process(sweep.pid).children()
        finally:
            sweep.kill()
    wait_for(lambda: not alive(children), seconds=60)
    assert children and [summary(run)["status"] for run in tmp_path.glob("*seed0")] == ["interrupted"]
