import json

import numpy as np
import pyspiel
import pytest

import muzero
from muzero.cli import main
from muzero.envs.opponents import make_opponent
from muzero.jobs.work import finish
from muzero.ops.ratings import elo_and_covariance
from muzero.runs.checkpoints import Checkpoints
from muzero.workers import matches
from tests.helpers import ROOT, metrics, setup_of, summary, toy


@pytest.fixture
def run(tictactoe):
    return tictactoe


def match(name, first, second, games=40, **kwargs):
    game, rng = setup_of(name, env={"kwargs": kwargs}).source.make(), np.random.default_rng(0)
    players = [make_opponent(each, game, rng) for each in (first, second)]
    return finish(matches.play_match(*players, game, games, rng))


def test_fixed_opponents_have_their_known_strength():
    assert match("tictactoe", "perfect", "perfect").draws == 40
    against_random = match("tictactoe", "perfect", "random")
    assert against_random.losses == 0 and against_random.wins > 28
    assert match("connect4", "mcts:200", "random").wins > 36
    assert match("openspiel:pig(winscore=10)", "mcts:50", "random").wins > 20
    assert match(f"{ROOT}/examples/stones.py:Stones", "mcts:50", "random").wins > 32


def test_seats_alternate():
    score = match(f"{ROOT}/examples/stones.py:Stones", "perfect", "perfect")
    assert (score.wins, score.losses) == (20, 20)
    assert score.low < 0 < score.high


def test_every_line_finds_any_loss():
    game = setup_of("tictactoe").source.make()
    perfect = make_opponent("perfect", game, np.random.default_rng(0))
    assert finish(matches.play_every_line(perfect, game)).worst_case == 0

    def slips_once(states):
        return [1 if state.history() == [4] else action for state, action in zip(states, perfect(states))]

    score = finish(matches.play_every_line(slips_once, game))
    assert score.mean_return > 0 and score.assured == -1


@pytest.mark.parametrize("opponent", ["random", "mcts:20", "perfect", "itself"])
def test_evaluate_plays_each_opponent(run, opponent, capsys):
    name = str(run) if opponent == "itself" else opponent
    assert main(["evaluate", str(run), "--opponent", name, "--episodes", "30", "--json"]) == 0
    score = json.loads(capsys.readouterr().out)
    assert score["wins"] + score["draws"] + score["losses"] == score["episodes"] == 30
    assert score["low"] <= score["mean_return"] == pytest.approx((score["wins"] - score["losses"]) / 30)
    assert score["wins"] > {"random": 15, "itself": 0}.get(opponent, -1)
    assert opponent != "perfect" or score["wins"] == 0


def test_a_seed_repeats_an_evaluation(run):
    assert muzero.evaluate(run, seed=1) == muzero.evaluate(run, seed=1) != muzero.evaluate(run, seed=2)


def test_the_best_checkpoint_is_the_strongest_against_the_opponents(run):
    lines = [line for line in metrics(run) if "evaluation/mean_return" in line]
    best = max(reversed(lines), key=lambda line: line["evaluation/mean_return"])
    assert len(lines) > 2 and "evaluation/mcts:10/draws" in best
    # Only the last weights can take its place, by winning a play-off.
    assert Checkpoints(run).best().state["evaluation"]["training_step"] in [
        line["evaluation/training_step"] for line in (best, lines[-1])
    ]
    scores = summary(run)["best_scores"]
    assert (
        summary(run)["best_return"]
        == (scores["random"]["mean_return"] + scores["mcts:10"]["mean_return"]) / 2
    )


def test_act_takes_a_state_and_refuses_anything_else(run):
    agent, state = muzero.load(run), pyspiel.load_game("tic_tac_toe").new_initial_state()
    while not state.is_terminal():
        action = agent.act(state)
        assert action in state.legal_actions()
        state.apply_action(action)
    for wrong in (state, np.zeros(27), pyspiel.load_game("connect_four").new_initial_state()):
        with pytest.raises(muzero.InputError):
            agent.act(wrong)


def elo(*arguments):
    return elo_and_covariance(*arguments)[0]


def test_elo_has_its_known_scale():
    assert elo(np.array([[0, 1], [10, 0]]), 0) == pytest.approx([0, 400])
    assert elo(np.array([[0, 1, 0], [3, 0, 1], [0, 3, 0]]), 0) == pytest.approx([0, 190.85, 381.7], abs=0.1)
    assert np.isfinite(elo(np.array([[0, 0], [9, 0]]))).all()


def evaluated(capsys, *arguments):
    assert main(["evaluate", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_greedy_play_is_rated_above_nearly_random_play(run, capsys):
    options = ["--checkpoint", "best", "--mode", "policy", "--temperature", "0,50", "--episodes", 800]
    greedy, nearly_random = evaluated(capsys, run, "--elo", *options)
    assert greedy["elo"] > 60 > abs(nearly_random["elo"])


def test_ways_to_play_are_compared(run, capsys):
    rows = evaluated(capsys, run, "--mode", "search,policy,value", "--simulations", "1,60", "--episodes", 200)
    scores = {(row["mode"], row.get("simulations")): row["mean_return"] for row in rows}
    assert len(scores) == 4 and scores["search", 1] == scores["policy", None] < scores["search", 60]
    assert scores["value", None] > 0.3
    cold, hot = evaluated(capsys, run, "--temperature", "0,50", "--mode", "policy", "--episodes", 200)
    assert cold["mean_return"] > hot["mean_return"] + 0.2


@pytest.mark.slow
def test_kept_weights_are_spread_over_the_run(tmp_path):
    settings = {"algorithm": "a2c", "self_play.envs": 32, "checkpoint.history": 3, "evaluation.interval": 500}
    muzero.train(toy("Steady"), run_dir=tmp_path, num_actors=0, max_env_steps=512 * 30 + 1, **settings)
    kept = Checkpoints(tmp_path).history()
    assert kept[-1] == 30 and len(kept) == 3 and min(np.diff([0, *kept])) > 3
    assert len(list(tmp_path.glob("checkpoints/weights-*"))) == 6
    assert muzero.load(tmp_path, kept[0]).weights.training_step == kept[0]
