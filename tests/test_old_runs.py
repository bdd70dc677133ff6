"""Runs that released versions saved open and go on, whole."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import muzero
from muzero.runs.checkpoints import Checkpoints
from tests.helpers import ROOT, summary
from tests.old_envs import play

RUNS = ROOT / "tests/runs"


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_run_saved_by_the_first_release_goes_on(tmp_path, optimizer):
    run = shutil.copytree(RUNS / "format-1" / optimizer, tmp_path / "run")
    before = Checkpoints(run).latest().state["learner"]
    assert muzero.load(run).act([0, 0, 0, 0]) in (0, 1)
    muzero.train(resume=run)  # its budget is spent, so this only opens it and saves it again
    after = Checkpoints(run).latest().state["learner"]["optimizer"]
    for name, moments in before["optimizer"].items():
        for key in moments.keys() - {"step"}:
            assert (after[name][key] == moments[key]).all()
    assert muzero.train(resume=run, max_env_steps=300).replay_size == 300


@pytest.mark.parametrize("name", sorted(path.name for path in (RUNS / "format-2").iterdir()))
def test_a_run_of_format_2_keeps_its_model_and_preprocessing(tmp_path, name):
    """values.json has what `play` gave on the version that saved the run."""
    run = shutil.copytree(RUNS / "format-2" / name, tmp_path / "run")
    before, old, values = (
        Checkpoints(run).latest(),
        summary(run),
        json.loads((run / "values.json").read_text()),
    )
    assert_allclose(play(muzero.load(run, "latest", trust=True)), values, rtol=1e-3, atol=1e-4)
    assert "none (its only score also chose its weights" in muzero.write_report(run).read_text()

    result = muzero.train(resume=run, trust=True)
    assert_equal(Checkpoints(run).latest().state["learner"], before.state["learner"])
    assert (result.replay_size, len(result.best_interval)) == (old["replay_size"], 2)
    assert_allclose(play(muzero.load(run, "latest")), values, rtol=1e-3, atol=1e-4)  # now signed

    result = muzero.train(resume=run, max_env_steps=old["env_steps"] + 100)
    assert result.training_steps > old["training_steps"] and np.isfinite(result.best_return)
    assert Checkpoints(run).latest().spec.max_episode_steps == before.spec.max_episode_steps
    assert not before.config.searches or result.replay_size == old["replay_size"] + 100
