import tomllib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from muzero.config.settings import SearchSettings
from muzero.search import Exploration, Search
from tests.helpers import ROOT
from tests.reference_search import TableModel, puct, regularized_policy

both_rules = pytest.mark.parametrize("rule", ["puct", "gumbel"])
each_rule = pytest.mark.parametrize("rule", ["puct", "paper's puct", "gumbel"])


def settings_of(rule):
    if rule == "paper's puct":
        return {"rule": "puct", "puct_policy": "visits", "forced_fraction": 0}
    return {"rule": rule}


def searcher(rule, simulations, actions, **settings):
    return Search(SearchSettings(**settings_of(rule), **settings), simulations, actions)


def random_legal(rng, trees, actions):
    legal = rng.random((trees, actions)) < 0.7
    legal[np.arange(trees), rng.integers(actions, size=trees)] = True
    return legal


def fork(rewards, values, logits=None):
    """From state 0, action a leads to a state that keeps its value forever."""
    count = len(rewards)
    following = [list(range(1, count + 1)), *([state] * count for state in range(1, count + 1))]
    zeros = np.zeros((count, count))
    first_logits = zeros[0] if logits is None else logits
    return TableModel(
        following, [rewards, *zeros], np.ones((count + 1, count)), [0, *values], [first_logits, *zeros]
    )


class FixedNoise:
    def __init__(self, noise):
        self.noise = np.array(noise, float)
        self.random = np.random.default_rng(0).random

    def gamma(self, shape, size):
        return self.noise

    def gumbel(self, scale, size):
        return scale * self.noise


@each_rule
@pytest.mark.parametrize(
    ("rewards", "discounts", "leaf", "expected"),
    [
        pytest.param([1, 2], [0.5, 0.5], 4, 3, id="discounted rewards"),
        pytest.param([0, 1], [-1, 0], 0, -1, id="A moves, then B wins"),
        pytest.param([0, 0], [1, 1], 1, 1, id="A moves twice"),
    ],
)
def test_backup(rule, rewards, discounts, leaf, expected):
    column = lambda values: np.array([*values, 0])[:, None]  # noqa: E731
    model = TableModel([[1], [2], [2]], column(rewards), column(discounts), [0, 0, leaf], np.zeros((3, 1)))
    sums = []
    for simulations in (1, 2):
        search = searcher(rule, simulations, 1)
        model.search(search, [0])
        sums.append(search.tree.nodes[0, 0]["value"] * search.tree.nodes[0, 0]["visits"])
    assert sums[1] - sums[0] == pytest.approx(expected, abs=1e-5)


@each_rule
def test_rewards_count_in_selection(rule):
    result = fork([1, 0], [0, 0.5]).search(searcher(rule, 20, 2), [0])
    assert result.action[0] == 0
    assert result.policy[0, 0] > 0.6


@each_rule
def test_first_simulation_follows_the_prior(rule):
    result = fork([0, 0], [0, 0], np.log([0.01, 0.99])).search(searcher(rule, 1, 2), [0])
    assert result.visits.tolist() == [[0, 1]]
    assert result.action.tolist() == [1]


def test_root_noise_is_mixed_over_legal_actions():
    search = searcher("puct", 20, 3)
    model = fork([0, 0, 0], [0, 0, 0], np.log([0.1, 0.1, 0.8]))
    model.search(search, [0], [[1, 1, 0]], Exploration(FixedNoise([[1, 0, 5]])))
    children = [node for node in search.tree.nodes[0, 1:] if node["parent"] == 0]
    assert {node["action"]: node["prior"] for node in children} == pytest.approx(
        {0: 0.625, 1: 0.375}, abs=1e-5
    )


def test_gumbel_target_under_a_mask():
    result = fork([0, 0, 0], [0, 0, 0]).search(searcher("gumbel", 8, 3), [0], [[0, 1, 1]])
    assert result.policy.tolist() == [[0, 0.5, 0.5]]
    assert result.value.tolist() == [0]


@each_rule
@pytest.mark.parametrize("simulations", [1, 3, 40])
@pytest.mark.parametrize("temperature", [0, 1])
def test_actions_and_targets_are_legal(rule, simulations, temperature):
    rng = np.random.default_rng(simulations)
    model = TableModel.random(rng, 9, two_players=True)
    model.logits[:20] *= 1000
    legal = random_legal(rng, 64, 9)
    legal[:9] = np.eye(9)
    result = model.search(searcher(rule, simulations, 9), np.arange(64), legal, Exploration(rng, temperature))
    assert legal[np.arange(64), result.action].all()
    assert not result.policy[~legal].any()
    assert_allclose(result.policy.sum(1), 1, rtol=1e-5)
    assert_array_equal(result.visits.sum(1), simulations)
    assert np.isfinite(result.value).all()


@each_rule
def test_a_root_is_searched_alike_alone_and_among_others(rule):
    model, search = TableModel.random(np.random.default_rng(0), 5), searcher(rule, 30, 5)
    together = model.search(search, np.arange(65))
    for root in (0, 17, 64):
        assert_array_equal(model.search(search, [root]).visits[0], together.visits[root])


@each_rule
def test_only_exploration_is_random(rule):
    model, search = TableModel.random(np.random.default_rng(0), 5), searcher(rule, 30, 5)
    assert len(np.unique(model.search(search, [3] * 32).visits, axis=0)) == 1
    explored = model.search(search, [3] * 32, explore=Exploration(np.random.default_rng(0)))
    assert len(np.unique(explored.visits, axis=0)) > 1


@each_rule
@pytest.mark.parametrize("scale", [2.0**-14, 2.0**14])
def test_search_ignores_the_scale_of_rewards(rule, scale):
    model, search = TableModel.random(np.random.default_rng(0), 4), searcher(rule, 30, 4)
    before = model.search(search, np.arange(32)).visits
    model.reward *= scale
    model.value *= scale
    assert_array_equal(model.search(search, np.arange(32)).visits, before)


@pytest.mark.parametrize("bounds", [None, (-0.5, 0.5)])
@pytest.mark.parametrize(("actions", "two_players"), [(2, False), (5, True), (18, False)])
def test_puct_agrees_with_the_reference(actions, two_players, bounds):
    rng = np.random.default_rng(actions)
    model, legal = TableModel.random(rng, actions, two_players), random_legal(rng, 12, actions)
    result = model.search(searcher("paper's puct", 50, actions, value_bounds=bounds), np.arange(12), legal)
    regularized = model.search(searcher("puct", 20, actions, value_bounds=bounds), np.arange(12), legal)
    for root in range(12):
        visits, value, _ = puct(model, root, legal[root], 50, bounds or ())
        assert result.visits[root].tolist() == visits
        assert result.value[root] == pytest.approx(value, abs=1e-5)
        visits, _, q = puct(model, root, legal[root], 20, bounds or (), forced=10)
        policy, value = regularized_policy(model, root, legal[root], visits, q, bounds or ())
        assert regularized.visits[root].tolist() == visits
        assert_allclose(regularized.policy[root], policy, atol=1e-4)
        assert regularized.value[root] == pytest.approx(value, abs=1e-4)


def test_puct_learns_of_a_small_gain_that_its_visits_miss():
    """Values deep in the tree spread far wider than the root's, so the prior decides the visits."""
    model = TableModel(
        following=[[1, 2], [3, 3], [3, 3], [3, 3]],
        reward=[[0, 0], [1, 1], [1.02, 1.02], [0, 0]],
        discount=np.ones((4, 2)),
        value=[1, 1, 1.02, 0],
        logits=np.log([[0.8, 0.2], *[[0.5, 0.5]] * 3]),
    )
    assert model.search(searcher("paper's puct", 16, 2), [0]).policy[0, 1] < 0.3
    result = model.search(searcher("puct", 16, 2), [0])
    assert result.policy[0, 1] > 0.7
    assert result.action[0] == 1


def test_puct_tries_an_action_that_the_prior_has_written_off():
    model = fork([0, 1], [0, 0], np.log([0.999, 0.001]))
    assert model.search(searcher("paper's puct", 16, 2), [0]).visits.tolist() == [[16, 0]]
    assert model.search(searcher("puct", 16, 2), [0]).action.tolist() == [1]


def test_root_noise_stays_out_of_pucts_target():
    explore = Exploration(FixedNoise([[1, 0]]))
    assert_allclose(fork([0, 0], [0, 0]).search(searcher("puct", 16, 2), [0], None, explore).policy, 0.5)


def test_the_papers_config_selects_the_papers_puct():
    search = tomllib.loads((ROOT / "configs/algorithms/paper.toml").read_text())["search"]
    assert settings_of("paper's puct").items() <= search.items()


def test_puct_does_not_choose_an_untried_action_without_exploring():
    result = fork([-1, 0], [0, 0], np.log([0.99, 0.01])).search(searcher("puct", 1, 2), [0])
    assert result.visits.tolist() == [[1, 0]]
    assert result.action.tolist() == [0]


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["puct", "gumbel", "noisy gumbel"])
@pytest.mark.parametrize(("actions", "two_players", "simulations"), [(3, False, 50), (20, True, 37)])
def test_search_agrees_with_mctx(rule, actions, two_players, simulations):
    mctx, jax = pytest.importorskip("mctx"), pytest.importorskip("jax")
    rng = np.random.default_rng(actions)
    model, legal = TableModel.random(rng, actions, two_players), random_legal(rng, 32, actions)
    tables, roots, key = jax.tree.map(jax.numpy.asarray, vars(model)), np.arange(32), jax.random.key(0)

    def step(tables, key, action, state):
        after = tables["following"][state, action]
        edge = tables["reward"][state, action], tables["discount"][state, action]
        return mctx.RecurrentFnOutput(
            reward=edge[0],
            discount=edge[1],
            prior_logits=tables["logits"][after],
            value=tables["value"][after],
        ), after

    root = mctx.RootFnOutput(
        prior_logits=tables["logits"][roots], value=tables["value"][roots], embedding=jax.numpy.asarray(roots)
    )
    arguments = (tables, key, root, step, simulations, jax.numpy.asarray(~legal))
    if rule == "puct":
        bounded = lambda tree, node: mctx.qtransform_by_min_max(tree, node, min_value=-3, max_value=3)  # noqa: E731
        theirs = mctx.muzero_policy(*arguments, qtransform=bounded, dirichlet_fraction=0.0)
        search = searcher("paper's puct", simulations, actions, value_bounds=(-3, 3))
        ours = model.search(search, roots, legal)
    else:
        scale = float(rule == "noisy gumbel")
        theirs = mctx.gumbel_muzero_policy(*arguments, gumbel_scale=scale)
        noise = FixedNoise(jax.random.gumbel(jax.random.split(key)[1], legal.shape))
        search = searcher("gumbel", simulations, actions, value_scale=0.1, uniform_fraction=0)
        ours = model.search(search, roots, legal, Exploration(noise) if scale else None)
        assert_array_equal(ours.action, theirs.action)
    assert_array_equal(ours.visits, theirs.search_tree.summary().visit_counts)
    assert_allclose(ours.policy, theirs.action_weights, atol=1e-4)
    assert_allclose(search.tree.nodes["value"][:, 0], theirs.search_tree.summary().value, atol=1e-5)
