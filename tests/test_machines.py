"""Machines other than this one, with the probes that would find them patched."""

import gc
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

import muzero
from muzero.accel import cuda
from muzero.config.layers import make_layer
from muzero.jit import compiling as jit
from muzero.learning import data_parallel as peers
from muzero.learning import devices
from muzero.runtime import machine
from muzero.runtime.local import local_devices
from muzero.runtime.resolve import for_new_run
from tests.helpers import ROOT, config_of, setup_of, toy

SHORT = {"num_actors": 0, "max_env_steps": 700}


@pytest.mark.slow
def test_apple_silicon_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert muzero.train(toy("Counting"), run_dir=tmp_path, **SHORT).training_steps > 0


@pytest.fixture
def counted_gpu(monkeypatch):
    """One that torch counts, and cannot run a kernel on."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_an_unusable_gpu_is_passed_over_with_a_word(tmp_path, counted_gpu, caplog):
    assert muzero.train(toy("Counting"), run_dir=tmp_path, **SHORT).training_steps > 0
    assert "The GPU cannot be used" in caplog.text and "runs on the CPU" in caplog.text


@pytest.mark.parametrize(
    "request_", [{"learner.device": "cuda"}, {"learner.gpus": 1}, {"self_play.device_ids": [0]}]
)
def test_an_unusable_gpu_that_was_asked_for_is_refused(tmp_path, counted_gpu, request_):
    with pytest.raises(muzero.InputError, match="GPU 0, which cannot be used"):
        muzero.train(toy("Counting"), run_dir=tmp_path, **SHORT, **request_)


def test_a_gpu_that_runs_the_kernel_is_taken(counted_gpu, monkeypatch):
    assert devices.why_unusable("cpu") is None
    monkeypatch.setattr(devices, "why_unusable", lambda _: None)
    assert local_devices(config_of()) == ("cuda:0", "cpu")


def test_nothing_is_collected_during_a_graphs_capture():
    collecting = []
    with mock.patch.multiple(
        torch.cuda, CUDAGraph=mock.DEFAULT, graph=mock.DEFAULT, current_stream=mock.DEFAULT
    ):
        graphed = cuda.Graphed(lambda: collecting.append(gc.isenabled()))
        for _ in range(4):
            graphed()
    assert collecting == [True, True, False] and gc.isenabled()


def test_the_learners_store_answers_nccls_heartbeat():
    notes = {"there": b""}
    store = peers._Notes(lambda key, value: notes.get(key))
    prefixed = torch.distributed.PrefixStore("a", store)  # which calls it from C++
    notes["a/there"] = b"1"
    assert prefixed.check(["there"]) and not prefixed.check(["there", "missing"])


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/one",
            {
                "pod/cpu.max": "50000 100000",
                "pod/one/cpu.max": "max 100000",
                "pod/one/memory.max": "1073741824",
            },
        ),
        (
            "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a",
            {
                "cpu/cpu.cfs_quota_us": "100000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "1073741824",
            },
        ),
    ],
)
def test_a_containers_limits_are_read(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    assert (machine.cores(), machine.memory()) == (1, 1 << 30)
    with pytest.raises(muzero.InputError, match=r"the machine has 1\.0"):
        muzero.train("cartpole", run_dir=tmp_path / "run", num_actors=0, replay={"capacity": 30_000_000})


@pytest.mark.parametrize(
    ("cores", "env", "settings", "expected"),
    [
        (1, "cartpole", {}, (2, 16, 8, 1)),
        (6, "cartpole", {}, (3, 16, 8, 1)),
        (8, "cartpole", {}, (5, 16, 8, 3)),
        (64, "cartpole", {}, (16, 16, 8, 7)),
        (2, "cartpole", {"num_actors": 8}, (8, 16, 8, 1)),
        (64, "cartpole", {"num_actors": 0}, (0, 16, 8, 1)),
        (64, "cartpole", {"self_play.reanalyse": 0}, (8, 16, 8, 0)),
        (64, "cartpole", {"self_play.actor_temperatures": [1, 1, 0.5]}, (3, 16, 8, 1)),
        (64, "cartpole", {"self_play.gpus": 0.25}, (8, 16, 8, 1)),
        (64, "pendulum", {}, (8, 4, 2, 0)),
        (64, "connect4", {}, (16, 384, 192, 0)),
        (64, "connect4", {"max_env_steps": 50_000}, (16, 96, 48, 3)),
        (64, "openspiel:kuhn_poker", {}, (8, 96, 48, 0)),
    ],
)
def test_defaults_follow_the_cores(tmp_path, monkeypatch, cores, env, settings, expected):
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "none")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    config = setup_of(env, has_actors=True, **settings).config
    play = config.self_play
    assert (config.num_actors, play.envs, config.learner.steps_per_update, play.reanalyse) == expected


def test_a_run_that_inherits_more_play_gets_the_budget_for_it():
    first = for_new_run(make_layer({"env": "connect4"}), cores=16).config
    inherited = {"init_from": "first", "learner.steps_per_update": first.learner.steps_per_update}
    assert setup_of("connect4", **inherited).config.max_env_steps == first.max_env_steps == 8_000_000


def test_a_read_only_cache_is_still_used(monkeypatch):
    compiled = jit.cache_folder()
    monkeypatch.setattr(
        jit.tempfile, "TemporaryFile", mock.Mock(side_effect=OSError("Read-only file system"))
    )
    copy = jit.cache_folder.__wrapped__()
    assert copy != compiled and copy.name == compiled.name and any(copy.glob("*.nbc"))


def test_the_cache_is_keyed_on_every_constant_that_kernels_hold():
    names = {path.name for path in jit.baked_in(Path(muzero.__file__).parent)}
    assert {"plan.py", "records.py", "simd.py", "rules.py"} <= names and "driver.py" not in names


@pytest.mark.slow
def test_the_vector_kernels_are_right_on_a_cpu_with_no_avx():
    tests = ["tests/test_networks.py", "tests/test_numerics.py", "tests/test_learner.py"]
    command = [sys.executable, "-m", "pytest", "-n0", *tests, "-k", "not several_learners"]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
