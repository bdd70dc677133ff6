"""The rating that training keeps."""

import numpy as np
import pytest

import muzero
from muzero.config.layers import Layer, as_layer, stack
from muzero.ops.ratings import match_points
from muzero.records import EvaluationTask, Match, SearchResult, Verdict, Weights
from muzero.runs.checkpoints import Checkpoints
from muzero.runtime.standing import restored_best
from muzero.workers import evaluator
from muzero.workers.league import Standings
from tests import games
from tests.helpers import metrics, setup_of, summary


def ladder(rng, step=100, rungs=20, count=60):
    """Each rung plays random play, and the two below it."""
    played = []
    for rung in range(1, rungs + 1):
        for other in sorted({0, max(rung - 2, 0), rung - 1}, reverse=True):
            won = rng.binomial(count, 1 / (1 + 10 ** (step * (other - rung) / 400)))
            played.append(Match(str(rung), str(other or "random"), won, count - won))
    return Standings(played)


def test_the_rating_rises_long_after_random_play_is_swept_and_its_interval_holds():
    ladders = [ladder(np.random.default_rng(seed)) for seed in range(100)]
    assert np.mean([each.rating("20").elo for each in ladders]) == pytest.approx(2000, rel=0.03)
    others = [
        sum(each.rating(str(rung)).elo for rung in range(1, 20)) / 20 for each in ladders
    ]  # 950 in truth
    tops = [each.rating("20") for each in ladders]
    assert 89 <= sum(top.low < mean + 1050 < top.high for top, mean in zip(tops, others)) <= 99


def test_points_follow_the_stakes():
    assert match_points([5, -5, 0, 5], [[-5], [5], [0], [-5]]) == (2.5, 1.5)
    won, lost = match_points([1, 1, 1, -9], [[-1], [-1], [-1], [9]])  # more pots, but fewer chips
    assert lost == pytest.approx(3 * won) and won + lost < 2
    won, lost = match_points([2, -1, -1], [[-1, -1], [2, -1], [-1, 2]])  # as equals do
    assert won == pytest.approx(lost)


class Skilled:
    """Makes a Duel's right move with a probability that stands in for its weights."""

    def __init__(self, config, spec, weights, rng, *_):
        self.skill, self.rng = weights.arrays, rng

    def decide(self, positions):
        moves = [
            games.modulo_four(state)
            if self.rng.random() < self.skill
            else self.rng.choice(state.legal_actions())
            for state in positions.states
        ]
        return SearchResult(np.array(moves), *[None] * 3)


def test_the_rating_chooses_among_weights_that_all_beat_the_fixed_opponent(monkeypatch):
    monkeypatch.setattr(evaluator, "make_final_policy", Skilled)
    setup = setup_of(
        games.Duel, env={"kwargs": {"stones": 41}}, evaluation={"opponents": ["random"], "episodes": 60}
    )
    best, chosen = None, []
    for step, skill in enumerate([0.7, 0.85, 1.0, 0.8, 0.7], 1):
        worker = evaluator.Evaluator(*setup, step)  # as after a restart, it knows only the best
        worker.begin(Weights(step, skill), EvaluationTask(best, 1000 * step, False))
        while not (isinstance(last := worker.advance(60)[-1], Verdict) and last.is_over):
            pass
        chosen.append((best := last.best).step)
    assert chosen[2:] == [3, 3, 3] and best.rating.low > 400


def test_weights_that_do_not_change_keep_their_rating_though_they_sweep_random_play(monkeypatch):
    monkeypatch.setattr(evaluator, "make_final_policy", Skilled)
    setup = setup_of(games.Duel, env={"kwargs": {"stones": 41}}, evaluation={"opponents": ["random"]})
    worker, best, ratings = evaluator.Evaluator(*setup, 0), None, []
    for step in range(1, 13):
        worker.begin(Weights(step, 1.0), EvaluationTask(best, 1000 * step, False))
        while not (isinstance(last := worker.advance(60)[-1], Verdict) and last.is_over):
            pass
        ratings.append((best := last.best).rating.elo)
    assert ratings[0] > 450 and ratings == pytest.approx([ratings[0]] * 12, abs=100)


@pytest.mark.slow
def test_only_other_opponents_begin_a_new_rating(tictactoe, caplog):
    saved = Checkpoints(tictactoe).best()
    for opponents, is_kept in [(["mcts:10", "random"], True), (["random"], False)]:
        config = stack(as_layer(saved.config), Layer({"evaluation.opponents": opponents}))
        assert bool(restored_best(saved, config)) == is_kept == ("begin anew" not in caplog.text)


@pytest.mark.slow
def test_it_leads_the_console_and_the_report_and_outlasts_a_resume(tmp_path, capsys):
    evaluation = {"opponents": [games.modulo_four], "episodes": 8, "simulations": 4, "interval": 2000}
    muzero.train(games.Duel, run_dir=tmp_path, num_actors=0, max_env_steps=4500, evaluation=evaluation)
    before = Checkpoints(tmp_path).best().state["evaluation"]["league"]
    muzero.train(resume=tmp_path, max_env_steps=7000)
    after = Checkpoints(tmp_path).best().state["evaluation"]["league"]
    assert after[: len(before)] == before and len(after) > len(before)
    assert all(": Elo " in line for line in capsys.readouterr().out.splitlines() if "evaluated" in line)
    last = [line for line in metrics(tmp_path) if "evaluation/elo" in line][-1]
    assert last["evaluation/elo_low"] < last["evaluation/elo"] < last["evaluation/elo_high"]
    assert last["evaluation/tests.games:modulo_four/elo"] > 0 < summary(tmp_path)["best_elo"]["elo"]
    page = muzero.write_report(tmp_path).read_text()
    assert page.index("Strength") < page.index("modulo_four") < page.index("<h2>Return")
