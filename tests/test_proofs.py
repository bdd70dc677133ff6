"""AlphaZero's search: exact values near a game's end, and evaluations made once."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from muzero.agents.muzero.acting import SearchPolicy
from muzero.records import Line
from muzero.search import Exploration
from muzero.workers.learner import Learner
from tests import games
from tests.helpers import setup_of


def planner(name, simulations, noise=0.0, **settings):
    config, spec, source = setup_of(
        name, algorithm="alphazero", **{"evaluation.opponents": ["random"]}, **settings
    )
    weights, rng = Learner(config, spec).weights(), np.random.default_rng(0)
    for key in ("policy.weight", "value.logits.weight"):
        weights.arrays[key] += noise * rng.standard_normal(weights.arrays[key].shape, np.float32)
    return source.make(), SearchPolicy(config, spec, weights, simulations), weights


@pytest.mark.parametrize("rule", ["gumbel", "puct"])
def test_a_misleading_network_cannot_spoil_a_proof(rule):
    game, policy, _ = planner(games.Duel, 2000, noise=0.2, search={"rule": rule})
    states = [game.new_state() for _ in range(8)]
    for left, state in enumerate(states, 1):
        state.left = left
    result = policy.decide(game.positions(states), Exploration(np.random.default_rng(0)))
    proven = policy.search.roots.is_proven
    assert proven[:7].all()
    for row, state in enumerate(states):
        assert not proven[row] or result.value[row] == (1 if state.left % 4 else -1)
        if state.left % 4:
            assert result.action[row] == games.modulo_four(state) and result.policy[row].max() == 1


def test_a_move_that_loses_at_once_gets_no_share_and_a_loss_is_put_off():
    game, policy, _ = planner("connect4", 400)
    must_block, lost = (game.follow(Line(0, moves)) for moves in ([0, 6, 0, 6, 0], [2, 2, 3, 3, 4]))
    result = policy.decide(game.positions([must_block, lost]))
    assert result.action[0] == 0 and result.policy[0, 0] == 1
    assert result.value[1] == -1


def test_a_win_is_not_settled_for_where_a_larger_one_may_exist():
    game, policy, _ = planner(games.Maze, 2000, env={"kwargs": {"players": 2, "is_zero_sum": True}})
    assert setup_of(games.Maze).spec.sure_bounds == (None, None)
    assert setup_of(games.Pile).spec.sure_bounds == (-1, 2)
    state = game.new_state()
    assert policy.decide(game.positions([state])).action[0] == games.exact_gains(state)[1].argmax()


def test_every_move_from_a_won_position_gets_a_value_of_its_own():
    game, policy, _ = planner("tictactoe", 30)
    assert policy.decide(game.positions([game.follow(Line(0, [1, 3, 2, 4]))])).action[0] == 0
    assert policy.search.roots.q[0, [0, 5, 6, 7, 8]].tolist() == [1, 0, 0, 0, 0]


def test_reuse_changes_nothing_but_the_number_of_evaluations():
    results, counts = [], []
    for reuse in (False, True):
        game, policy, _ = planner("connect4", 60, noise=0.05, search={"reuse": reuse})
        initial, count, state = policy.model.initial, [], game.new_state()
        policy.model.initial = lambda positions, f=initial, count=count: (
            count.append(len(positions.legal)) or f(positions)
        )
        results.append([])
        for _ in range(8):
            results[-1].append(policy.decide(game.positions([state])))
            state.apply_action(results[-1][-1].action[0])
        counts.append(sum(count))
    for plain, reusing in zip(*results):
        assert_array_equal(plain.visits, reusing.visits)
        assert_allclose(plain.value, reusing.value, atol=1e-5)
    assert counts[1] < 0.8 * counts[0]


def test_new_weights_replace_old_evaluations():
    game, policy, weights = planner("connect4", 20)
    positions = game.positions([game.new_state()])
    assert policy.decide(positions).value[0] == pytest.approx(0, abs=1e-6)
    _, fresh, other = planner("connect4", 20, noise=0.1)
    policy.load(other._replace(training_step=weights.training_step + 1))
    assert_allclose(policy.decide(positions).value, fresh.decide(positions).value, atol=1e-6)
