import itertools
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import muzero
from muzero.jobs.work import finish
from muzero.runs.checkpoints import Checkpoints, next_serial
from muzero.runtime.local import Devices, LocalRunner
from muzero.runtime.resolve import for_resume
from tests.helpers import metrics, setup_of, summary, toy, wait_for

SMALL = {"num_actors": 0, "replay.capacity": 700, "evaluation.interval": 700}


def saved_state(path):
    saved = Checkpoints(path).latest()
    return saved.state["learner"], saved.state["replay"], [piece for piece, _ in saved.replay_pieces()]


def untimed(path):
    timed = ("second", "busy")
    return [{k: v for k, v in line.items() if not any(word in k for word in timed)} for line in metrics(path)]


@pytest.mark.slow
def test_one_seed_gives_one_result(tmp_path):
    for name, seed in [("a", 1), ("b", 1), ("c", 2)]:
        muzero.train("cartpole", run_dir=tmp_path / name, seed=seed, max_env_steps=1200, **SMALL)
    assert_equal(saved_state(tmp_path / "a"), saved_state(tmp_path / "b"))
    assert untimed(tmp_path / "a") == untimed(tmp_path / "b") != untimed(tmp_path / "c")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cartpole", {}),
        ("cartpole", {"learner.optimizer": "muon"}),
        ("cartpole", {"learner.optimizer": "sgd", "env.stacked_frames": 2}),
        (toy("Lamp"), {"model.latent": 8, "learner.batch_size": 8}),
    ],
)
def test_a_restored_run_makes_the_updates_that_the_original_would(tmp_path, name, settings):
    setup, checkpoints = setup_of(name, self_play={"envs": 32}, **SMALL, **settings), Checkpoints(tmp_path)
    original = LocalRunner(setup, 0, None, Devices())
    saved = None
    for steps in (300, 600, 900, 1200):
        while original.counters.env_steps < steps:
            original.advance(True)
        saved = checkpoints.save(
            setup.config, setup.spec, finish(original.snapshot(next_serial(saved))), saved
        )

    def learn_on(runner):
        played = runner.counters.env_steps
        for _ in range(3):
            runner.advance(True)
        assert runner.counters.env_steps == played
        return finish(runner.snapshot(99)).state, runner._replay.store.tree, runner.counters

    expected, saved = learn_on(original), checkpoints.latest()
    assert_equal(learn_on(LocalRunner(for_resume(saved.config, saved.spec), 1, saved, Devices())), expected)
    assert expected[0]["learner"]["step"] == saved.state["learner"]["step"] + 12


@pytest.mark.slow
def test_a_games_learning_rate_follows_its_budget_when_that_is_raised(tmp_path):
    settings = {"learner.batch_size": 8, "evaluation.opponents": ["random"], "target_return": None}
    settings |= {"learner.schedule": "budget", "learner.learning_rate": 4e-3}
    muzero.train("tictactoe", run_dir=tmp_path, num_actors=0, max_env_steps=4800, **settings)
    muzero.train(resume=tmp_path, max_env_steps=9600, learner={"steps_per_update": 192})
    lines = [line for line in metrics(tmp_path) if "learner/learning_rate" in line]
    before = [line["learner/learning_rate"] for line in lines if line["env_steps"] <= 4800]
    after = [line["learner/learning_rate"] for line in lines if line["env_steps"] > 4800]
    assert before == sorted(before, reverse=True) and after == sorted(after, reverse=True)
    assert after[0] > before[-1] > after[-1] == pytest.approx(4e-4, rel=0.1)


def test_schedules_counters_and_logs_go_on_after_a_resume(tmp_path):
    learner = {"learning_rate": 0.1, "schedule": "exponential", "decay_steps": 100, "steps_per_update": 1}
    settings = {"learner": {**learner, "batch_size": 8}, "replay.warmup_steps": 1, "self_play.envs": 1}
    first = muzero.train(
        toy("Counting"),
        run_dir=tmp_path,
        max_env_steps=102,
        **settings,
        **SMALL,
        **{"self_play.segment_steps": 1},
    )
    assert (first.status, first.env_steps, first.training_steps) == ("finished", 102, 100)
    second = muzero.train(resume=tmp_path, max_env_steps=103)
    assert (second.env_steps, second.training_steps, second.replay_size) == (103, 101, 103)
    assert second.wall_seconds > first.wall_seconds
    assert metrics(tmp_path)[-1]["learner/learning_rate"] == pytest.approx(0.01)
    board = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("replay/size")] == [102, 103]
    names = np.concatenate(
        [piece["observation"][piece["previous"] < 0, 0] for piece in saved_state(tmp_path)[2][:2]]
    )
    assert len(set(names)) == len(names)


@pytest.mark.slow
def test_old_checkpoints_and_their_files_go(tmp_path):
    muzero.train(toy("Counting"), run_dir=tmp_path, max_env_steps=2500, checkpoint={"seconds": 1e-9}, **SMALL)
    folder = tmp_path / "checkpoints"
    assert int(max(folder.glob("0*.json")).stem) > 10
    assert [len(list(folder.glob(pattern))) for pattern in ("0*.json", "state-*", "best-*")] == [3, 3, 1]
    assert len(list(folder.glob("rows-*"))) < 9
    for _ in range(3):  # each kept one is whole
        Checkpoints(tmp_path).latest().verify()
        max(folder.glob("0*.json")).unlink()


@pytest.mark.slow
def test_a_save_cut_short_at_any_point_leaves_a_whole_checkpoint(tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(operation):
        def call(path, *arguments, **options):
            if path.parent.name == "checkpoints" and next(operations) == cut:
                raise Killed
            return operation(path, *arguments, **options)

        return call

    settings = {"checkpoint.keep": 1, "accelerate": False, "evaluation.simulations": 1}  # for many short runs
    muzero.train(toy("Counting"), run_dir=tmp_path / "run", max_env_steps=600, **settings, **SMALL)
    for cut in itertools.count():
        path, operations = shutil.copytree(tmp_path / "run", tmp_path / str(cut)), itertools.count()
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying(Path.replace))
            patch.setattr(Path, "unlink", dying(Path.unlink))
            try:
                muzero.train(resume=path, max_env_steps=630)
                break
            except Killed:
                pass
        assert Checkpoints(path).latest().state["replay"]["env_steps"] in (600, 630)
        result = muzero.train(resume=path, max_env_steps=640)
        assert result.env_steps == 640 and result.replay_size > 550
        assert not list(path.rglob("*.partial"))
    assert cut > 10


def test_kill_9_then_resume(tmp_path, launch):
    options = [
        "--env",
        toy("Counting"),
        "--num-actors",
        0,
        "--run-dir",
        tmp_path,
        "--checkpoint.seconds",
        0.001,
    ]
    for delay in (0, 1, 2):
        before = summary(tmp_path).get("env_steps", 0)
        process = launch(*(["--resume", tmp_path] if delay else options))
        wait_for(lambda: summary(tmp_path).get("env_steps", 0) > before + 300, process)  # noqa: B023
        wait_for(lambda: any(tmp_path.glob("checkpoints/*.partial")), process)
        process.kill()
        process.wait()
    steps = Checkpoints(tmp_path).latest().state["replay"]["env_steps"]
    result = muzero.train(resume=tmp_path, max_env_steps=steps + 100)
    assert result.env_steps == result.replay_size == steps + 100
    logged = [line["env_steps"] for line in metrics(tmp_path)]
    assert logged == sorted(logged)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_prints_a_command_that_resumes(tmp_path, launch, number):
    path = tmp_path / "it's $a run"
    process = launch("--env", toy("Counting"), "--num-actors", 0, "--run-dir", path)
    wait_for(lambda: (path / "metrics.jsonl").exists() and metrics(path), process)
    process.send_signal(number)
    output = process.communicate()[0]
    steps = summary(path)["env_steps"]
    assert (process.returncode, summary(path)["status"]) == (128 + number, "interrupted")
    assert steps >= 500
    command = [*shlex.split(output.split("Resume with: ")[1]), "--max-env-steps", str(steps + 10)]
    subprocess.run(command, check=True, capture_output=True)
    assert summary(path)["replay_size"] == steps + 10


@pytest.mark.slow
def test_a_failed_run_says_why_and_keeps_its_good_steps(tmp_path):
    with pytest.raises(muzero.RunError, match="NaN"):
        muzero.train(toy("Faulty"), run_dir=tmp_path, num_actors=0, evaluation={"interval": 9999})
    assert summary(tmp_path)["status"] == "failed" and "actor 0" in summary(tmp_path)["error"]
    rows = saved_state(tmp_path)[2][0]
    assert len(rows["id"]) > 800 and np.isfinite(rows["observation"]).all()


@pytest.mark.slow
def test_one_process_and_load_need_no_ray(tmp_path):
    program = (
        "import muzero, sys\n"
        f"muzero.train('cartpole', run_dir={str(tmp_path)!r}, num_actors=0, max_minutes=0.001)\n"
        f"print(muzero.load({str(tmp_path)!r}).act([0, 0, 0, 0]), 'ray' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.splitlines()[-1] in ("0 False", "1 False")


@pytest.mark.slow
@pytest.mark.parametrize(("ratio", "updates"), [(32, 20), (4, 160)])
def test_a_new_ratio_holds_from_the_resume_on(tmp_path, ratio, updates):
    settings = {"self_play": {"envs": 1}, "learner": {"batch_size": 4}, **SMALL}
    first = muzero.train(toy("Counting"), run_dir=tmp_path, max_env_steps=1000, **settings)
    second = muzero.train(resume=tmp_path, max_env_steps=1640, learner={"steps_per_update": ratio})
    assert second.training_steps - first.training_steps == pytest.approx(updates, abs=2)


def test_a_run_follows_its_envs_file_to_another_folder(tmp_path):
    (tmp_path / "old").mkdir()
    shutil.copy(Path(__file__).with_name("toys.py"), tmp_path / "old")
    run = tmp_path / "run"
    muzero.train(f"{tmp_path}/old/toys.py:Counting", run_dir=run, max_env_steps=20, **SMALL)
    (tmp_path / "old").rename(tmp_path / "new")
    assert muzero.train(f"{tmp_path}/new/toys.py:Counting", resume=run, max_env_steps=30).replay_size == 30
    assert muzero.evaluate(run, 1).mean_return == 28


def test_editing_an_envs_file_leaves_a_run_under_way_alone(tmp_path):
    path = Path(shutil.copy(Path(__file__).with_name("toys.py"), tmp_path))
    source = setup_of(f"{path}:Counting").source
    path.write_text("half an edit")
    assert source.make().spec.num_actions == 2
    with pytest.raises(muzero.InputError, match="SyntaxError"):
        setup_of(f"{path}:Counting")
