"""Subclasses of Game."""

import numpy as np
import pytest

import muzero
from muzero.agents.muzero.acting import SearchPolicy
from muzero.cli import main
from muzero.envs import protocol
from muzero.workers.learner import Learner
from tests import quirks
from tests.helpers import ROOT, quirk, setup_of
from tests.test_evaluation import match

QUICK = {"num_actors": 0, "evaluation.simulations": 8, "evaluation.episodes": 20}


def race_with(**members):
    return type("Faulty", (quirks.Race,), members)


@pytest.mark.slow
@pytest.mark.parametrize("stake", [0.001, 5000])
def test_numpy_returns_of_any_size_are_learned_and_get_a_true_interval(tmp_path, stake):
    settings = {"env.kwargs": {"stake": stake}, "evaluation.opponents": ["perfect"], **QUICK}
    result = muzero.train(quirk("Race"), run_dir=tmp_path, max_env_steps=9000, **settings)
    score, (low, high) = result.best_scores["perfect"], result.best_interval
    assert score["wins"] == score["losses"] == 50  # the first player can always win
    assert -0.3 * stake < low < result.best_return == 0 < high < 0.3 * stake


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"legal_actions": lambda _: [1, 1]}, "looks like a mask"),
        ({"legal_actions": lambda _: np.array([True, False])}, "looks like a mask"),
        ({"legal_actions": lambda _: [True, False]}, "looks like a mask"),
        ({"legal_actions": lambda _: [-1]}, "from 0 to 1"),
        ({"legal_actions": lambda _: [1, 2]}, "from 0 to 1"),
        ({"legal_actions": lambda self: [0] * (self.total < 5)}, "is empty"),
        ({"current_player": lambda self: 1 + self.turn % 2}, "current_player"),
        ({"returns": lambda _: [0] * 65}, "65 players"),
        ({"returns": lambda self: [0, 0] if self.total < 7 else 1}, "2 finite numbers"),
        ({"observation": lambda self: [0] * (1 + self.turn)}, "shape"),
        ({"is_chance_node": lambda _: True, "chance_outcomes": lambda _: [(0, 2), (1, 1)]}, "sum to 1"),
        (
            {"total": property(lambda _: SHARED[0], lambda _, total: SHARED.insert(0, total))},
            "changes another",
        ),
    ],
)
def test_a_broken_game_is_refused_with_its_cause(members, words):
    with pytest.raises(muzero.InputError, match=words):
        setup_of(race_with(**members))


SHARED = [0]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        *(
            (name, "hidden information")
            for name in ("ClosedDeal", "Safe", "HalfOpenDeal", "SecretHandicap", "SecretMoves")
        ),
        ("OwnGenerator", "hidden information"),
        ("UndeclaredDice", "draws at random"),
    ],
)
def test_nothing_plans_with_state_that_the_observation_hides(name, words):
    for settings in [
        {"algorithm": "alphazero"},
        *({"evaluation.opponents": [each]} for each in ("mcts:9", "perfect")),
    ]:
        with pytest.raises(muzero.InputError, match=words):
            setup_of(quirk(name), **settings)
    assert setup_of(quirk(name)).config.evaluation.opponents == ("random",)


def test_nor_does_a_later_evaluation_or_a_lone_player(tmp_path):
    muzero.train(quirk("ClosedDeal"), run_dir=tmp_path, max_env_steps=1, **QUICK)
    with pytest.raises(muzero.InputError, match="hidden information"):
        muzero.evaluate(tmp_path, opponent="mcts:50")
    with pytest.raises(muzero.InputError, match="hidden information"):
        setup_of("openspiel:blackjack", algorithm="alphazero")


@pytest.mark.parametrize(
    "name", [*map(quirk, ["Race", "Handicap", "OpenDeal", "CachedDeal"]), f"{ROOT}/examples/stones.py:Stones"]
)
def test_open_games_may_be_planned(name):
    assert setup_of(name, algorithm="alphazero").config.evaluation.opponents == ("random", "mcts:10")


def test_a_game_may_declare_what_its_players_know():
    setup_of(type("Known", (quirks.SecretMoves,), {"perfect_information": True}), algorithm="alphazero")
    with pytest.raises(muzero.InputError, match="says that it has hidden"):
        setup_of(race_with(perfect_information=False), algorithm="alphazero")


def test_mcts_plays_a_game_with_chance():
    assert match(quirk("Handicap"), "mcts:100", "random").wins > 30


def test_search_weighs_a_lone_players_dice():
    config, spec, source = setup_of(quirk("Patience"), algorithm="alphazero")
    game, policy = source.make(), SearchPolicy(config, spec, Learner(config, spec).weights(), 600)
    result = policy.decide(game.positions([game.new_state()]))
    assert (spec.num_players, result.action[0], result.value[0]) == (1, 1, pytest.approx(35, abs=1))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_a_lone_player_learns_to_roll(tmp_path, algorithm):
    settings = {"algorithm": algorithm, "evaluation.simulations": 64, "num_actors": 0}
    muzero.train(quirk("Patience"), run_dir=tmp_path, max_env_steps=3000, **settings)
    assert muzero.evaluate(tmp_path, 1000, checkpoint="latest").mean_return == pytest.approx(35, abs=2)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_what_the_deal_pays_counts_even_if_it_ends_the_game(tmp_path, algorithm):
    result = muzero.train(
        quirk("Natural"), run_dir=tmp_path, num_actors=0, max_env_steps=600, algorithm=algorithm
    )
    assert result.env_errors == 0 and muzero.evaluate(tmp_path, 2000).mean_return == pytest.approx(
        3.5, abs=0.12
    )


@pytest.mark.slow
def test_games_that_will_not_end_are_draws_and_long_ones_are_played_out(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(protocol, "ENDLESS_MOVES", 1500)
    options = ["--num-actors", "0", "--max-env-steps", "1", "--evaluation.simulations", "1"]
    options += ["--evaluation.episodes", "2", "--run-dir", str(tmp_path)]
    assert main(["train", "--env", quirk("Shuffle"), *options]) == 0
    assert "of which 4 were cut before their end and count as draws" in capsys.readouterr().out
    score = match(quirk("Shuffle"), "random", "random", 4, length=1301)
    assert (score.wins, score.losses, score.cut, score.mean_length) == (2, 2, 0, 1301)


@pytest.mark.parametrize(
    ("shape", "symmetries", "expected"),
    [
        ((3, 6, 7), [], (6, 7, 3)),
        ((6, 7, 3), [], (6, 7, 3)),
        ((2, 6, 4), [(range(11, -1, -1), [0, 1])], (2, 6, 4)),
    ],
)
def test_a_games_channels_may_come_first_or_last(shape, symmetries, expected):
    game = race_with(observation=lambda self: np.full(shape, self.total), symmetries=lambda _: symmetries)
    assert setup_of(game).spec.shape == expected
