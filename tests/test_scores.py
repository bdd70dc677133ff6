"""Every score shown is true."""

import json
import shutil
import statistics

import gymnasium as gym
import numpy as np
import pytest

import muzero
from muzero.cli import main
from muzero.envs import protocol
from muzero.ops.intervals import winsorised_mean
from muzero.records import Best, EvaluationTask, SearchResult, Verdict, Weights
from muzero.workers import evaluator
from tests import quirks
from tests.helpers import metrics, quirk, setup_of, summary

SHORT = {"num_actors": 0, "max_env_steps": 16, "evaluation.episodes": 3, "search.simulations": 1}


@pytest.mark.slow
def test_an_env_that_ends_by_itself_is_never_cut(tmp_path):
    result = muzero.train(
        quirk("Year"), run_dir=tmp_path, **SHORT | {"max_env_steps": 2600}, self_play={"envs": 1}
    )
    score = muzero.evaluate(tmp_path, 2)
    returns = [line[key] for line in metrics(tmp_path) for key in line if key.endswith("return")]
    assert [result.best_return, score.mean_return, *returns] == pytest.approx([9.5] * (2 + len(returns)))
    assert (score.cut, score.mean_length) == (0, 2500) and "self_play/return" in set().union(
        *metrics(tmp_path)
    )


def test_a_limit_that_counts_other_steps_cuts_nothing(tmp_path):
    class Halves(gym.Wrapper):
        """Two decisions for each step of the env."""

        moves = 0

        def step(self, action):
            self.moves += 1
            return (
                (np.zeros(2, np.float32), 0.0, False, False, {}) if self.moves % 2 else self.env.step(action)
            )

    muzero.train(lambda: Halves(gym.wrappers.TimeLimit(quirks.Year(), 5)), run_dir=tmp_path, **SHORT)
    assert muzero.evaluate(tmp_path, 1).mean_length == 10


@pytest.mark.slow
def test_an_episode_that_will_not_end_is_cut_and_says_so(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(protocol, "ENDLESS_STEPS", 3000)
    result = muzero.train(quirk("Year"), run_dir=tmp_path, **SHORT, **{"env.kwargs": {"length": 0}})
    assert (result.best_return, result.best_scores[""]["cut"]) == (pytest.approx(1), 3)
    assert "of which 3 were cut" in capsys.readouterr().out.splitlines()[-2]
    assert main(["evaluate", str(tmp_path), "--episodes", "20"]) == 0
    assert "mean return 1 " in (output := capsys.readouterr().out) and "20 were cut" in output
    assert "3 were cut" in muzero.write_report(tmp_path).read_text()


class Skilled:
    """Names the signal with a probability that stands in for its weights."""

    def __init__(self, config, spec, weights, *_):
        self.skill, self.rng = weights.arrays, np.random.default_rng(weights.training_step)

    def decide(self, positions):
        signal = positions.observation[:, 0].astype(int)
        return SearchResult(
            np.where(self.rng.random(len(signal)) < self.skill, signal, 1 - signal), *[None] * 3
        )


def verdicts(monkeypatch, env, skills, seed=0, **settings):
    """The last Verdict of each evaluation in a run whose weights have these skills."""
    monkeypatch.setattr(evaluator, "make_final_policy", Skilled)
    worker, found = evaluator.Evaluator(*setup_of(env, seed=seed, **settings), 0), []
    for step, skill in enumerate(skills, 1):
        task = EvaluationTask(found[-1].best if found else None, 1000 * step, step == len(skills))
        worker.begin(Weights(step, skill), task)
        while not (isinstance(last := worker.advance(60)[-1], Verdict) and last.is_over):
            pass
        found.append(last)
    return found


def test_later_weights_may_end_what_the_first_did_not(monkeypatch):
    class Hallway(quirks.Signal):
        """It ends after 1,200 right answers in a row."""

        def step(self, action):
            self.time = (self.time + 1) * (action == self.signal)
            return self.draw(), float(self.time == 1200), self.time == 1200, False, {}

    monkeypatch.setattr(protocol, "ENDLESS_STEPS", 2500)
    for skills in ([0.5, 1], [0.5, 1, 0.5]):  # in the last evaluation, and in a routine one
        score = verdicts(monkeypatch, Hallway, skills, **{"evaluation.episodes": 2})[-1].best.scores[""]
        assert (score.mean_return, score.cut) == (1, 0)


def test_a_penalty_counts_though_its_last_observation_is_nan(tmp_path):
    class BlowsUp(quirks.Signal):
        def step(self, action):
            return np.full(2, np.nan), -100.0, True, False, {}

    result = muzero.train(BlowsUp, run_dir=tmp_path, **SHORT | {"max_env_steps": 700})
    assert (result.best_return, result.env_errors) == (-100, 0)


@pytest.mark.slow
def test_on_pure_noise_the_best_return_averages_zero(monkeypatch):
    runs = [verdicts(monkeypatch, quirk("Noise"), [0.5] * 12, seed) for seed in range(40)]
    for moment, episodes in [(-2, 10), (-1, 100)]:  # as an interrupted run has it, and a finished one
        scores = [run[moment].best.scores[""] for run in runs]
        assert {score.episodes for score in scores} == {episodes}
        assert abs(statistics.fmean(score.mean_return for score in scores)) < 3 * 2 / (40 * episodes) ** 0.5
        assert sum(score.low < 0 < score.high for score in scores) >= 35


def test_a_few_lucky_episodes_do_not_choose_the_weights(monkeypatch):
    class Lottery(quirks.Signal):
        luck = np.random.default_rng(0)  # which no seed repeats

        def pay(self, is_right):
            return is_right + 1000 * (self.luck.random() < 0.004)

    for seed in range(12):
        assert verdicts(monkeypatch, Lottery, [0.5] * 8 + [1] + [0.5] * 8, seed)[-1].best.step == 9


@pytest.mark.parametrize(
    ("target", "solved", "episodes"), [(3, True, 100), (3.55, False, 100), (3.9, False, 16)]
)
def test_a_target_is_confirmed_on_a_hundred_fresh_episodes(monkeypatch, target, solved, episodes):
    class Flattering(quirks.Signal):
        """The first ten episodes get 4, and the others 2, 4, 4, 4, 4 in turn: 3.6."""

        played = 0

        def reset(self, **options):
            Flattering.played += 1
            self.paid = 0.5 if Flattering.played > 10 and Flattering.played % 5 == 0 else 1.0
            return super().reset(**options)

        def pay(self, is_right):
            return self.paid

    monkeypatch.setattr(evaluator, "make_final_policy", Skilled)
    worker, found = evaluator.Evaluator(*setup_of(Flattering, target_return=target), 0), []
    Flattering.played = 0
    worker.begin(Weights(1, 1.0), EvaluationTask(Best(Weights(0, 1.0), [0, 0]), 1000, False))
    while not (found and found[-1].is_over):
        found += [each for each in worker.advance(60) if isinstance(each, Verdict)]
    assert (found[-1].solved, found[0].confirmation[""].episodes) == (solved, episodes)
    assert Flattering.played == 10 + episodes + (100 if solved else 10)  # the score has episodes of its own


@pytest.mark.slow
def test_evaluation_goes_on_after_a_failed_confirmation(tmp_path, capsys):
    settings = {"target_return": 0.9, "evaluation.interval": 300, "evaluation.episodes": 1}
    muzero.train(quirk("Noise"), run_dir=tmp_path, num_actors=0, max_env_steps=3000, **settings)
    steps = [line["env_steps"] for line in metrics(tmp_path) if "evaluation/mean_return" in line]
    assert "target not confirmed" in capsys.readouterr().out and np.diff(steps).max() <= 384


def test_a_run_with_no_score_says_why(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("muzero.runtime.driver._GRACE_SECONDS", 0.5)
    result = muzero.train(quirk("Sluggish"), run_dir=tmp_path, num_actors=0, max_minutes=0.001)
    assert result.best_return is None and "max_minutes" in summary(tmp_path)["why_no_score"]
    assert f"Best return: none ({result.why_no_score})" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(("content", "words"), [(None, "no checkpoints/best.json"), ("{", "is damaged")])
def test_other_weights_than_the_best_are_named(cartpole, tmp_path, caplog, content, words):
    path = shutil.copytree(cartpole, tmp_path / "run") / "checkpoints/best.json"
    path.write_text(content) if content else path.unlink()
    assert muzero.evaluate(tmp_path / "run", 2) == muzero.evaluate(cartpole, 2, checkpoint="latest")
    assert (
        words in caplog.text
        and f"latest weights, of update {summary(cartpole)['training_steps']}" in caplog.text
    )


def test_the_summary_has_the_interval_and_is_plain_json(cartpole):
    result = json.loads((cartpole / "summary.json").read_text())
    score = result["best_scores"][""]
    assert [result["best_return"], *result["best_interval"]] == [
        score["mean_return"],
        score["low"],
        score["high"],
    ]


def test_winsorising():
    assert winsorised_mean([1000, *range(9)], 0.05) == pytest.approx((1 + 36 + 8) / 10)
    assert winsorised_mean([1, 5], 0.2) == 3
