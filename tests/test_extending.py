"""Users' own dynamics, losses and reward bonuses."""

import numpy as np
import pytest

import muzero
from muzero.runs.checkpoints import Checkpoints
from tests.helpers import ROOT, metrics, setup_of, summary, toy
from tests.test_learning import first_value

DYNAMICS, SMOOTHNESS, INVERSE, NOVELTY = (
    f"{ROOT}/examples/extensions.py:{name}"
    for name in ("GatedDynamics", "smoothness", "InverseModel", "Novelty")
)


def trained(path, steps=2500, **settings):
    return muzero.train(toy("Alternating"), run_dir=path, num_actors=0, max_env_steps=steps, **settings)


def logged(path, name):
    return [line[name] for line in metrics(path) if name in line]


@pytest.mark.slow
def test_own_dynamics_and_a_loss_with_a_head_learn_and_stay_fast(tmp_path, capsys):
    result = trained(tmp_path, **{"model.dynamics": DYNAMICS, "learner.extra_losses": [INVERSE]})
    assert result.best_return == muzero.evaluate(tmp_path, 1).mean_return == 3
    assert "plain torch" not in capsys.readouterr().out
    first, *_, last = logged(tmp_path, "learner/extra_inversemodel_loss")
    heads = Checkpoints(tmp_path).latest().state["learner"]["extra_losses"]
    muzero.train(resume=tmp_path)
    np.testing.assert_equal(Checkpoints(tmp_path).latest().state["learner"]["extra_losses"], heads)
    assert last < first / 2 and len(heads) == 2


def test_a_loss_sees_every_step_and_the_run_says_why_it_is_slower(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "def step(unroll):\n    return unroll.training_step + 0 * unroll.latents[2].sum()"
    )
    result = trained(
        tmp_path / "run", 1000, **{"learner.extra_losses": [f"{tmp_path}/mine.py:step", SMOOTHNESS]}
    )
    assert logged(tmp_path / "run", "learner/extra_step_loss") == [(result.training_steps - 1) / 2]
    assert capsys.readouterr().out.count("The learner runs plain torch, since it depends on `now`") == 1


@pytest.mark.slow
def test_dynamics_with_no_fast_form_run_in_torch(tmp_path, capsys):
    (tmp_path / "mine.py").write_text(
        "from torch import nn\nclass Mine(nn.Bilinear):\n"
        "    def __init__(self, n, m): super().__init__(n, m, n)"
    )
    model = {"dynamics": f"{tmp_path}/mine.py:Mine", "latent": 8, "hidden": 16}
    assert trained(tmp_path / "run", model=model).best_return == 3
    assert capsys.readouterr().out.count("Actors run plain torch for `recurrent`") == 1


@pytest.mark.slow
def test_a_bonus_is_learned_from_and_left_out_of_scores(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def bonus(before, actions, after):\n    return 5 * (after - before)[:, 0]"
    )
    result = trained(tmp_path / "run", self_play={"reward_bonus": f"{tmp_path}/mine.py:bonus"})
    assert result.best_return == 3 and max(logged(tmp_path / "run", "self_play/return")) <= 3
    assert first_value(muzero.load(tmp_path / "run", "latest")) == pytest.approx(6 * 2.97, rel=0.1)


def test_code_that_no_longer_fits_its_weights_is_refused(tmp_path):
    source = (ROOT / "examples/extensions.py").read_text()
    (path := tmp_path / "mine.py").write_text(source)
    trained(tmp_path / "run", 1, **{"model.dynamics": f"{path}:GatedDynamics"})
    path.write_text(source.replace("action_size, latent_size)", "action_size, latent_size, bias=False)"))
    for reopen in (muzero.load, lambda run: muzero.train(resume=run)):
        with pytest.raises(muzero.InputError, match=r"do not fit: for dynamics\.network\.cell\.bias"):
            reopen(tmp_path / "run")


@pytest.mark.slow
def test_plain_torch_learns_too(tmp_path):
    assert trained(tmp_path, accelerate=False).best_return == 3


@pytest.mark.slow
def test_the_examples_train_on_ray(tmp_path, start):
    options = ["--model.dynamics", DYNAMICS, "--learner.extra-losses", SMOOTHNESS, INVERSE]
    options += ["--self-play.reward-bonus", NOVELTY, "--num-actors", 1, "--max-env-steps", 2500]
    process = start("--env", toy("Alternating"), *options, "--run-dir", tmp_path)
    output = process.communicate(timeout=200)[0]
    assert (process.returncode, summary(tmp_path)["best_return"]) == (0, 3), output
    assert logged(tmp_path, "learner/extra_smoothness_loss") and logged(tmp_path, "self_play/reward_bonus")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model.dynamics": INVERSE}, "must take the sizes"),
        ({"learner.extra_losses": [DYNAMICS]}, "must take the latent's shape"),
        ({"learner.extra_losses": [SMOOTHNESS], "algorithm": "ppo"}, "not for ppo"),
        ({"self_play.reward_bonus": DYNAMICS}, "TypeError"),
    ],
)
def test_code_that_does_not_fit_is_refused_at_launch(settings, words):
    with pytest.raises(muzero.InputError, match=words):
        setup_of("cartpole", **settings)
