"""Looking into a position, from Python and in the terminal."""

import io
import sys

import numpy as np
import pyspiel
import pytest

import muzero
from muzero.cli import main
from tests import games


def position(*moves):
    state = pyspiel.load_game("tic_tac_toe").new_initial_state()
    for move in moves:
        state.apply_action(move)
    return state


@pytest.mark.slow
def test_an_analysis_shows_the_winning_move(tictactoe):
    agent, state = muzero.load(tictactoe, simulations=200), position(0, 3, 1, 4)
    found = agent.analyse(state)
    assert found.line == [2] == [agent.act(state)] and found.q.argmax() == found.policy.argmax() == 2
    assert found.value == pytest.approx(found.q[2], abs=0.1)
    assert found.visits.sum() == 200 and found.policy.sum() == pytest.approx(1)
    assert (
        np.isfinite(found.q).nonzero()[0].tolist()
        == found.prior.nonzero()[0].tolist()
        == state.legal_actions()
    )
    assert state.history() == [0, 3, 1, 4]
    line = agent.analyse(position()).line
    assert len(line) > 2 and len(set(line)) == len(line)


def test_analysing_leaves_the_episode_alone(tmp_path):
    settings = {"env.stacked_frames": 3, "env.stacked_actions": 2, "evaluation.episodes": 1}
    muzero.train("cartpole", run_dir=tmp_path, num_actors=0, max_env_steps=800, **settings)
    agent, other, observations = (
        muzero.load(tmp_path),
        muzero.load(tmp_path),
        np.random.default_rng(0).normal(size=(5, 4)),
    )
    for observation in observations:
        agent.analyse(-observation)
        found = agent.analyse(observation)
        assert found.value == other.analyse(observation).value
        assert found.line[0] == agent.act(observation) == other.act(observation)


def played(run, capsys, monkeypatch, typed, *options):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    code = main(["play", str(run), *options])
    return code, "".join(capsys.readouterr())


@pytest.mark.slow
@pytest.mark.parametrize("start", [["0", "3", "1", "4"], ["0,3, 1 4"], ["x(0,0) o(1,0),x(0,1)", "4"]])
def test_a_game_starts_from_a_position_with_hints_and_undo(tictactoe, capsys, monkeypatch, start):
    code, output = played(tictactoe, capsys, monkeypatch, "u\nhint\n5\nundo\n2\n", "--start", *start)
    assert code == 0 and "no move to take back" in output and "x(0,2) *" in output
    assert output.count("xx.\noo.\n...") == 3 and output.rstrip().endswith("You win.")


@pytest.mark.slow
def test_a_start_that_cannot_be_reached_is_refused(tictactoe, capsys, monkeypatch):
    code, output = played(tictactoe, capsys, monkeypatch, "", "--start", "4 4")
    assert code == 2 and "'4' is no move" in output


@pytest.mark.slow
def test_a_reports_tree_names_its_moves(tictactoe, tmp_path):
    page = muzero.write_report(tictactoe, out=tmp_path / "report.html").read_text()
    tree = page[page.index("The search at move") :]
    assert ">x(" in tree and ">o(" in tree


class Loaded(games.Duel):
    """After each move, a coin with the sides 70 and 80 is tossed for nothing."""

    is_tossing = False

    def is_chance_node(self):
        return self.is_tossing

    def chance_outcomes(self):
        return [(70, 0.5), (80, 0.5)]

    def apply_action(self, action):
        if not self.is_tossing:
            super().apply_action(action)
        self.is_tossing = not (self.is_tossing or self.is_terminal())


def test_and_its_chance_outcomes(tmp_path):
    evaluation = {"episodes": 2, "simulations": 20, "opponents": ["random"]}
    settings = {"algorithm": "alphazero", "num_actors": 0, "max_env_steps": 1, "evaluation": evaluation}
    muzero.train("tests.test_analysis:Loaded", run_dir=tmp_path, **settings)
    page = muzero.write_report(tmp_path).read_text()
    assert "outcome 70" in page and "outcome 0" not in page
