"""Run directories on S3, served by moto on loopback, and storage that fails."""

import errno
import json
import os
import shutil
import threading

import fsspec
import pytest
from moto.server import ThreadedMotoServer

import muzero
from muzero.runtime import remote_dir
from muzero.runtime.checkpoints import Checkpoints
from muzero.runtime.run_dir import claim, locate
from tests.helpers import ROOT, summary, toy, wait_for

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
        fsspec.filesystem("s3").mkdir("runs")
        yield
    server.stop()


@pytest.fixture
def url(server, request):
    return f"s3://runs/{request.node.name}/a run"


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


@pytest.mark.parametrize("pattern", ["0*.json", "state-*", "rows-*", "targets-*", "best-*"])
@pytest.mark.parametrize("damage", ["cut", "flip", "remove"])
def test_a_damaged_checkpoint_falls_back_and_says_so(saved_thrice, tmp_path, caplog, pattern, damage):
    run = shutil.copytree(saved_thrice, tmp_path / "run")
    path = max((run / "checkpoints").glob(pattern))
    content = path.read_bytes()
    path.write_bytes(content[:-9] if damage == "cut" else content[:-1] + bytes([content[-1] ^ 1]))
    if damage == "remove" and path.suffix != ".json":
        path.unlink()
    result = muzero.train(resume=run, max_env_steps=650)
    assert "damaged" in caplog.text and path.name in caplog.text
    assert result.env_steps == result.replay_size == (700 if pattern == "best-*" else 650)
    caplog.clear()
    assert Checkpoints(run).latest() and Checkpoints(run).best() and not caplog.text


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_run_saved_by_the_first_release_goes_on(tmp_path, optimizer):
    run = shutil.copytree(ROOT / "tests/runs" / optimizer, tmp_path / "run")
    before = Checkpoints(run).latest().state["learner"]
    assert muzero.load(run).act([0, 0, 0, 0]) in (0, 1)
    muzero.train(resume=run)  # its budget is spent, so this only opens it and saves it again
    after = Checkpoints(run).latest().state["learner"]["optimizer"]
    for name, moments in before["optimizer"].items():
        for key in moments.keys() - {"step"}:
            assert (after[name][key] == moments[key]).all()
    assert muzero.train(resume=run, max_env_steps=300).replay_size == 300
