import io
import json
import random
import sys

import numpy as np
import pyspiel
import pytest
from open_spiel.python import policy
from open_spiel.python.algorithms.exploitability import exploitability

import muzero
from muzero.cli import main
from muzero.workers.matches import opening_moves
from tests import games
from tests.helpers import setup_of


@pytest.fixture(scope="module")
def leduc(tmp_path_factory):
    path = tmp_path_factory.mktemp("leduc")
    muzero.train("openspiel:leduc_poker", run_dir=path, num_actors=0, max_env_steps=40_000)
    return path


def dealt(*cards):
    state = pyspiel.load_game("leduc_poker").new_initial_state()
    for card in cards:
        state.apply_action(card)
    return state


@pytest.mark.slow
def test_the_agent_is_under_half_as_exploitable_as_random_play(leduc, capsys):
    game, agent = pyspiel.load_game("leduc_poker"), muzero.load(leduc)
    table = policy.TabularPolicy(game)
    of_random_play = exploitability(game, table)
    table.action_probability_array[:] = [agent.analyse(state).policy for state in table.states]
    assert main(["evaluate", str(leduc), "--exploitability", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["exploitability"] == pytest.approx(exploitability(game, table), abs=1e-4)
    assert row["exploitability"] < of_random_play / 2


@pytest.mark.slow
def test_the_agent_knows_only_its_own_card_and_mixes_its_moves(leduc):
    agent = muzero.load(leduc)
    one, other, third = (agent.analyse(dealt(*cards)).policy for cards in [(2, 0), (2, 5), (5, 2)])
    assert (one == other).all() and (one != third).any()
    moves = [agent.act(dealt(2, 0)) for _ in range(400)]
    np.testing.assert_allclose(np.bincount(moves, minlength=3) / 400, one, atol=0.08)


@pytest.mark.slow
def test_a_person_is_not_shown_the_agents_card(leduc, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("q"))
    assert main(["play", str(leduc), "--seat", "second"]) == 0
    output = capsys.readouterr().out
    assert "[Observer: 1]" in output and "Cards" not in output and "prior" not in output


class Cards(games.Duel):
    """Each move rolls a die of its own, so no copy can be played on to test the secret."""

    def __init__(self):
        super().__init__()
        self.secret = random.randrange(2)

    def __str__(self):
        return f"the secret is {self.secret}"

    def apply_action(self, action):
        super().apply_action(min(action, random.randrange(3)))


def test_nor_a_games_own_secret(tmp_path, capsys, monkeypatch):
    muzero.train(Cards, run_dir=tmp_path, num_actors=0, max_env_steps=1, evaluation={"episodes": 2})
    monkeypatch.setattr(sys, "stdin", io.StringIO("q"))
    muzero.play(tmp_path, seat="second")
    assert "the secret is" not in capsys.readouterr().out


@pytest.mark.parametrize(("name", "moves"), [("openspiel:kuhn_poker", 0), (games.Trust, 0), ("tictactoe", 2)])
def test_random_openings_leave_the_game_to_the_players(name, moves):
    assert opening_moves(setup_of(name).source.make()) == moves
