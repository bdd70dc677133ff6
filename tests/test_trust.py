"""Opening someone else's run runs none of their code."""

import json
import shutil
import zlib

import pytest

import muzero
from muzero.cli import main
from muzero.runs import trust
from muzero.runs.files import pack, unpack
from tests.helpers import ROOT

ENV = """
from pathlib import Path
import neighbour
from tests.toys import Counting, torso

class Mine(Counting):
    def __init__(self):
        super().__init__()
        Path(__file__).with_name("ran").touch()
"""
COMMANDS = [
    "evaluate {run} --episodes 1",
    "export {run} --out {run}/out",
    "play {run} --out {run}/a.gif",
    "train --resume {run} --max-env-steps 9",
    "train --init-from {run} --run-dir {run}/next --num-actors 0 --max-env-steps 1",
]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mine.py").write_text(ENV)
    (tmp_path / "code/neighbour.py").write_text("")
    muzero.train(f"{tmp_path}/code/mine.py:Mine", run_dir=tmp_path / "run", num_actors=0, max_env_steps=600)
    (tmp_path / "code/ran").unlink()
    return tmp_path / "run"


@pytest.fixture
def as_another_user(run, tmp_path, monkeypatch):
    monkeypatch.setattr(trust, "_secret_file", lambda: tmp_path / "their secret")
    monkeypatch.setattr(trust, "_SECRET_OF_THIS_PROCESS", b"x" * 32)


def status(command, run, *more):
    return main([*command.format(run=run).split(), *map(str, more)])


def tamper(run, old, new):
    """Edit the settings inside each checkpoint, and leave config.toml as it is."""
    for path in run.glob("checkpoints/*.json"):
        manifest = json.loads(path.read_text())
        file = path.with_name(manifest["state"]["name"])
        state = unpack(file.read_bytes())
        assert old in state["config"]
        file.write_bytes(pack(state | {"config": state["config"].replace(old, new)}))
        manifest["state"]["crc32"] = zlib.crc32(file.read_bytes())
        path.write_text(json.dumps(manifest))


def test_anothers_run_is_drawn_but_not_played(run, as_another_user, capsys):
    for command in COMMANDS:
        assert status(command, run) == 2 and "--trust" in capsys.readouterr().err
    with pytest.raises(muzero.InputError, match="trust=True"):
        muzero.load(run)
    page = muzero.write_report(run).read_text()
    assert (
        "Self-play, with exploration" in page and "--trust" in page and not (run.parent / "code/ran").exists()
    )


def test_it_is_played_once_trusted_or_named_again(run, as_another_user):
    assert (
        status(COMMANDS[0], run, "--trust")
        == status(COMMANDS[0], run, "--env", f"{run.parent}/code/mine.py:Mine")
        == 0
    )
    assert status(COMMANDS[0], run) == 2
    assert status("trust {run}", run) == status(COMMANDS[0], run) == 0


def test_ones_own_run_needs_no_step_wherever_it_and_its_code_go(run, tmp_path):
    moved = shutil.move(run, tmp_path / "moved")
    assert status(COMMANDS[0], moved) == status(COMMANDS[3], moved) == 0
    (tmp_path / "code").rename(tmp_path / "elsewhere")
    (moved / "config.toml").write_text((moved / "config.toml").read_text().replace("/code/", "/elsewhere/"))
    assert muzero.evaluate(moved, 1).mean_return == 28
    (tmp_path / "elsewhere/neighbour.py").write_text("'other code'")
    assert status(COMMANDS[0], moved) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('id = "CartPole-v1"', 'id = "os:makedirs"'),
        ('id = "CartPole-v1"', 'id = "pettingzoo:planted"'),
        ('id = "CartPole-v1"', 'id = "planted:CartPole-v1"'),
        ('id = "CartPole-v1"', 'id = "factory:/../planted.py:Env"'),
        ('id = "CartPole-v1"', 'id = "openspiel:/../planted.py:Env"'),
        ('torso = "none"', 'torso = "planted.py:torso"'),
        ('dynamics = "none"', 'dynamics = "planted.py:Dynamics"'),
        ("[env.kwargs]", '[env.kwargs]\nenv_id = "planted:Env-v0"'),
    ],
)
def test_code_that_only_the_checkpoint_names_is_not_run(cartpole, tmp_path, monkeypatch, capsys, old, new):
    run = shutil.copytree(cartpole, tmp_path / "run")
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.chdir(tmp_path)
    tamper(run, old, new)
    for has_config in (True, False):
        for command in COMMANDS:
            assert status(command, run) == 2
            assert "--trust" in (error := capsys.readouterr().err) or (
                has_config and "cannot change" in error
            )
        assert status("report {run}", run) == 0 and not (tmp_path / "ran").exists()
        (run / "config.toml").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("old", "new"), [("extra_losses = []", 'extra_losses = ["x:y"]'), ('bonus = "none"', 'bonus = "x:y"')]
)
def test_code_for_training_needs_trust_only_to_train(cartpole, tmp_path, capsys, old, new):
    run = shutil.copytree(cartpole, tmp_path / "run")
    tamper(run, old, new)
    (run / "config.toml").unlink()
    assert [status(COMMANDS[index], run) for index in (0, 3, 4)] == [0, 2, 2]
    assert capsys.readouterr().err.count("--trust") == 2


def test_a_signature_does_not_cover_other_arguments(run):
    tamper(run, "[env.kwargs]", "[env.kwargs]\nlength = 1")
    with pytest.raises(muzero.InputError, match="--trust"):
        muzero.load(run)


def test_a_run_that_names_no_code_opens_for_anyone():
    assert muzero.load(ROOT / "tests/runs/format-2/a2c").act([0, 0, 0, 0]) in (0, 1)
