"""Run directories on S3, served by moto on loopback, and storage that fails."""

import errno
import json
import os
import shutil
import threading
from unittest import mock

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer
from numpy.testing import assert_array_equal

import muzero
from muzero.runs import remote_dir
from muzero.runs.checkpoints import Checkpoints
from muzero.runs.claiming import claim
from muzero.runs.run_dir import locate
from muzero.runtime.local import Devices, LocalRunner
from muzero.runtime.resolve import for_resume
from tests.helpers import metrics, summary, toy, wait_for

SMALL = {"num_actors": 0, "learner.batch_size": 8}


@pytest.fixture(scope="module")
def server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()  # a worker may come back to this module
        fsspec.filesystem("s3").makedirs("runs", exist_ok=True)
        yield
    server.stop()


@pytest.fixture
def url(server, request):
    return f"s3://runs/{request.node.name}/a run"


@pytest.mark.slow
def test_a_run_on_s3_is_killed_resumed_and_loaded(url, launch, monkeypatch, tmp_path):
    monkeypatch.setattr(remote_dir, "BEAT_SECONDS", 0.2)
    path, options = locate(url), ["--num-actors", 0, "--checkpoint.seconds", 0.2]
    process = launch("--env", toy("Counting"), "--run-dir", url, *options, cwd=tmp_path)
    wait_for(lambda: summary(path).get("env_steps", 0) > 1500, process)
    process.kill()
    process.wait()
    steps = Checkpoints(path).latest().state["replay"]["env_steps"]
    result = muzero.train(resume=url, max_env_steps=steps + 600)
    assert (result.run_dir, result.replay_size) == (url, steps + 600)
    logged = [json.loads(line)["env_steps"] for line in (path / "metrics.jsonl").read_text().splitlines()]
    assert logged == sorted(logged) and logged[0] < 1000 and logged[-1] == steps + 600
    assert len(list(path.glob("tensorboard/*"))) == 2 and len(list(path.glob("checkpoints/0*.json"))) == 3
    assert muzero.evaluate(url, 1).mean_return == 28
    assert not list(tmp_path.iterdir())
    with pytest.raises(muzero.InputError, match="already holds a run"):
        muzero.train("cartpole", run_dir=url, **SMALL)


def test_a_url_has_one_writer(url, monkeypatch):
    monkeypatch.setattr(remote_dir, "BEAT_SECONDS", 0.5)
    with claim(locate(url), new=True) as run:
        with pytest.raises(muzero.InputError, match="in use"):
            muzero.train("cartpole", run_dir=url, **SMALL)
        monkeypatch.setattr(remote_dir, "BEAT_SECONDS", 1000)
        threading.Event().wait(1)  # for its last beat
        (run.path / ".lock").write_text("another")
        with pytest.raises(muzero.RunError, match="taken over"):
            run.confirm()


@pytest.mark.parametrize(
    ("name", "words"), [("s3://no-such-bucket/a", "bucket does not exist"), ("sthree://runs/a", "sthree")]
)
def test_a_bad_url_is_refused(server, name, words):
    with pytest.raises(muzero.InputError, match=words):
        muzero.train("cartpole", run_dir=name, **SMALL)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rows-", "state-", "0"])
def test_a_failed_upload_leaves_the_last_checkpoint_whole(url, monkeypatch, name):
    muzero.train(toy("Counting"), run_dir=url, max_env_steps=600, checkpoint={"keep": 1}, **SMALL)
    files = locate(url).fs
    upload = files.pipe_file

    def failing(path, content):
        if f"checkpoints/{name}" in path and "4." in path:
            raise ConnectionResetError("the link is down")
        upload(path, content)

    with (
        monkeypatch.context() as patch,
        pytest.raises(muzero.RunError, match=r"Cannot write .* link is down"),
    ):
        patch.setattr(files, "pipe_file", failing)
        muzero.train(resume=url, max_env_steps=700)
    assert (summary(locate(url))["status"], summary(locate(url))["env_steps"]) == ("failed", 600)
    assert muzero.train(resume=url, max_env_steps=650).replay_size == 650


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    muzero.train(toy("Counting"), run_dir=tmp_path, max_env_steps=600, checkpoint={"keep": 1}, **SMALL)

    def full(descriptor):
        if os.fstat(descriptor).st_size > 100_000 and any(tmp_path.glob("checkpoints/rows-*4.*")):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(muzero.RunError, match="No space left"):
        patch.setattr(os, "fsync", full)
        muzero.train(resume=tmp_path, max_env_steps=700)
    assert not list(tmp_path.glob("checkpoints/*04.*"))
    assert muzero.train(resume=tmp_path, max_env_steps=650).replay_size == 650


@pytest.fixture(scope="module")
def saved_thrice(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    muzero.train(toy("Counting"), run_dir=path, max_env_steps=600, **SMALL)
    muzero.train(resume=path, max_env_steps=700)
    return path


def damaged(path, damage):
    content = path.read_bytes()
    path.write_bytes(content[:-9] if damage == "cut" else content[:-1] + bytes([content[-1] ^ 1]))
    if damage == "remove" and path.suffix != ".json":
        path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["0*.json", "state-*", "best-*"])
@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_a_damaged_checkpoint_falls_back_and_says_so(saved_thrice, tmp_path, caplog, pattern, damage):
    run = shutil.copytree(saved_thrice, tmp_path / "run")
    damaged(path := max((run / "checkpoints").glob(pattern)), damage)
    result = muzero.train(resume=run, max_env_steps=650)
    assert "damaged" in caplog.text and path.name in caplog.text
    assert result.env_steps == result.replay_size == (700 if pattern == "best-*" else 650)
    caplog.clear()
    assert Checkpoints(run).latest() and Checkpoints(run).best() and not caplog.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "damage", "kept"),
    [("rows-*2.*", "cut", 100), ("rows-*4.*", "flip", 600), ("rows-*", "remove", 0), ("targets-*", "cut", 0)],
)
def test_damaged_replay_costs_only_itself(saved_thrice, tmp_path, caplog, pattern, damage, kept):
    run, before = shutil.copytree(saved_thrice, tmp_path / "run"), summary(saved_thrice)
    for path in (paths := list(run.glob(f"checkpoints/{pattern}"))):
        damaged(path, damage)
    result = muzero.train(resume=run)
    assert (result.env_steps, result.training_steps, result.replay_size) == (
        700,
        before["training_steps"],
        kept,
    )
    assert all(f"{path.name} " in caplog.text for path in paths) and "Going on without" in caplog.text
    caplog.clear()
    result = muzero.train(resume=run, max_env_steps=1700)
    assert result.replay_size == kept + 1000 and result.training_steps > before["training_steps"] + 40
    assert not caplog.text
    saved = Checkpoints(run).latest()
    store = LocalRunner(for_resume(saved.config, saved.spec), 9, saved, Devices())._replay.store
    moves = np.flatnonzero(store.priority)
    assert_array_equal(store.observation[store.links.following[moves]], store.observation[moves] + [0, 1])


@pytest.mark.slow
def test_old_files_go_in_spite_of_a_damaged_manifest(saved_thrice, tmp_path):
    run = shutil.copytree(saved_thrice, tmp_path / "run")
    min(run.glob("checkpoints/weights-*.json")).write_text("")
    assert len(Checkpoints(run).history()) == 1
    muzero.train(resume=run, max_env_steps=900, checkpoint={"seconds": 1e-9})
    assert len(list(run.glob("checkpoints/state-*"))) == 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["metrics.jsonl", "summary.json", "config.toml"])
@pytest.mark.parametrize("damage", ["cut", "remove"])
def test_a_damaged_log_or_setting_file_stops_nothing(saved_thrice, tmp_path, name, damage):
    run = shutil.copytree(saved_thrice, tmp_path / "run")
    (run / name).unlink() if damage == "remove" else (run / name).write_bytes((run / name).read_bytes()[:-9])
    assert "Return 28 in 7 moves" in muzero.write_report(run).read_text()
    if (name, damage) == ("config.toml", "cut"):  # which may be the user's own slip, and is not passed over
        with pytest.raises(muzero.InputError, match="Correct it, or delete it"):
            muzero.train(resume=run)
        return
    assert muzero.train(resume=run, max_env_steps=1300).replay_size == metrics(run)[-1]["replay_size"] == 1300


def test_a_key_for_one_prefix_is_enough(url, monkeypatch):
    files = locate(url).fs
    for name in ("mkdir", "makedirs", "_mkdir", "_makedirs"):
        monkeypatch.setattr(files, name, mock.Mock(side_effect=PermissionError("Access Denied")))
    settings = {"algorithm": "a2c", "record_gradients": True, "max_env_steps": 600}
    assert muzero.train(toy("Counting"), run_dir=url, **settings, **SMALL).status == "finished"
