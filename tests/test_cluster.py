"""A one-node cluster with two logical GPUs, started as users do, but kept to loopback."""

import shutil
import subprocess
from pathlib import Path

import pytest

from muzero.runtime.ray.gpus import fits
from tests.helpers import ROOT, metrics, summary, toy, wait_for
from tests.rays import RAY, actors_of, connections_of, off_loopback, started

MAZE = """
from pathlib import Path
from toys import Counting

class Maze(Counting):
    def __init__(self):
        super().__init__(int(Path(__file__).with_name("length.txt").read_text()))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with started(tmp_path_factory.mktemp("home"), "--num-gpus=2", "--num-cpus=7") as running:
        yield running


@pytest.fixture
def join(cluster, launch):
    def start(*arguments, **options):
        return launch("--address", cluster.address, *arguments, env=cluster.environment, **options)

    return start


@pytest.mark.slow
def test_a_job_runs_an_env_file_in_a_durable_place_and_resumes(cluster, tmp_path):
    for name in ("muzero", "configs"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("launch.py", "tests/toys.py"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "maze.py").write_text(MAZE)
    (tmp_path / "length.txt").write_text("4")

    def submit(*arguments):
        command = [RAY, "job", "submit", "--address", cluster.dashboard, "--working-dir", ".", "--"]
        command += ["python", "launch.py", "--env", "maze.py:Maze", *map(str, arguments)]
        result = subprocess.run(
            command, cwd=tmp_path, env=cluster.environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    output = submit("--num-actors", 2, "--max-env-steps", 1000)
    (run,) = Path(cluster.environment["HOME"]).glob("muzero-jobs/runs/maze-py-Maze-*")
    assert str(run) in output and summary(run)["best_return"] == 10
    (tmp_path / "notes.txt").write_text("so that the next job has another folder")
    submit("--num-actors", 3, "--max-env-steps", 4000, "--resume")
    assert summary(run)["replay_size"] == 4000 and "actor_2/return" in set().union(*metrics(run))
    assert not off_loopback(connections_of(cluster.process))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ["", ""]),
        ("--learner.gpus 0.5 --self-play.gpus 0.75", None),
        ("--self-play.gpus 0.5", "one other"),
        ("--self-play.device-ids 1 0", ["98", "99"]),
    ],
)
def test_actors_see_only_the_gpus_they_are_given(cluster, join, tmp_path, options, expected):
    env = ["--env", toy("Watching"), "--env.kwargs", f"{{folder='{tmp_path}'}}", "--evaluation.interval", 1e9]
    process = join(*env, "--num-actors", 2, "--run-dir", tmp_path / "run", *options.split())
    if expected is None:  # two GPUs in all, but no way to fit the shares
        output = process.communicate(timeout=60)[0]
        assert process.returncode == 2 and not (tmp_path / "run").exists()
        assert (
            "0.5 GPU for each of 1 learner and 0.75 GPU for each of 2 self-play actors; Ray has 2" in output
        )
        return
    wait_for(lambda: len(list(tmp_path.glob("gpus-*"))) == 3, process)
    seen = sorted(
        (tmp_path / f"gpus-{each.pid}").read_text() for each in actors_of(cluster.process, "SelfPlay")
    )
    assert seen in ([["98", "98"], ["99", "99"]] if expected == "one other" else [expected])
    process.terminate()
    assert process.wait(120) == 143


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "--learner.device-ids 1", "--self-play.gpus 0.5"])
def test_an_unusable_gpu_is_passed_over_unless_it_was_asked_for(join, tmp_path, options):
    short = ["--num-actors", 1, "--max-env-steps", 600, "--cluster.max-restarts", 0, "--run-dir", tmp_path]
    process = join("--env", toy("Counting"), *short, *options.split())
    output = process.communicate(timeout=120)[0]
    words = "ask for a GPU, which cannot be used" if options else "so the learner runs on the CPU"
    assert process.returncode == bool(options) and words in output


@pytest.mark.slow
def test_the_plan_follows_the_clusters_cores(join, tmp_path):
    process = join(
        "--env", "cartpole", "--max-env-steps", 1000, "--learner.device", "cpu", "--run-dir", tmp_path
    )
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0 and "The run has 7 cores" in output, output
    assert "Plan: 16 envs on 4 actors" in output and "search 3 stored positions again" in output


@pytest.mark.slow
def test_a_cluster_that_may_grow_gets_a_stated_wait(join, tmp_path):
    options = ["--num-learners", 3, "--learner.gpus", 1, "--cluster.wait-seconds", 2]
    process = join("--env", "cartpole", "--num-actors", 1, "--run-dir", tmp_path, *options)
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert "Waiting up to 2 seconds" in output and "3 learners; Ray has 2 GPUs" in summary(tmp_path)["error"]


@pytest.mark.parametrize(
    ("shares", "nodes", "expected"),
    [([1, 0.5, 0.5], [2], True), ([0.6] * 3, [2], False), ([0.25] * 8, [1, 1], True), ([0, 0], [0], True)],
)
def test_shares_are_not_split_across_gpus(shares, nodes, expected):
    assert fits(shares, nodes) == expected
