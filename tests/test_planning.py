"""The public interface to search."""

import collections
import re
import subprocess
import sys
import typing

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from muzero import InputError
from muzero.config.settings import SearchSettings
from muzero.search import Exploration, Root, Step, plan
from muzero.search.policies import POLICIES
from tests.helpers import ROOT
from tests.reference_search import TableModel, puct
from tests.test_search import each_rule, random_legal, searcher, settings_of


def tabled(model, roots, legal=None, convert=np.asarray):
    tables = TableModel.__new__(TableModel)
    vars(tables).update({name: convert(table) for name, table in vars(model).items()})

    def step(state, action):
        after = tables.following[state, action]
        edge = tables.reward[state, action], tables.discount[state, action]
        return Step(*edge, tables.logits[after], tables.value[after], after)

    roots = convert(roots)
    return Root(tables.logits[roots], tables.value[roots], roots, legal), step


def test_the_manuals_example_runs_without_torch():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/search.md").read_text(), re.DOTALL)
    program = f"{example}\nimport sys\nassert not {{'torch', 'ray'}} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_every_rule_in_the_settings_has_a_policy():
    assert set(typing.get_args(SearchSettings.model_fields["rule"].annotation)) == POLICIES.keys()


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_plan_agrees_with_the_reference(convert):
    rng = np.random.default_rng(0)
    model, legal = TableModel.random(rng, 5, two_players=True), random_legal(rng, 8, 5)
    root, step = tabled(model, np.arange(8), convert(legal), convert)
    found = plan(root, step, simulations=40, **settings_of("paper's puct"))
    assert all(type(field) is type(root.value) for field in found)
    for tree in range(8):
        visits, value, q = puct(model, tree, legal[tree], 40)
        assert found.visits[tree].tolist() == visits
        assert found.value[tree].item() == pytest.approx(value, abs=1e-5)
        assert {action: found.q[tree, action].item() for action in q} == pytest.approx(q, abs=1e-5)


@each_rule
@pytest.mark.parametrize("seed", [None, 3])
def test_plan_is_the_search_that_training_runs(rule, seed):
    rng = np.random.default_rng(0)
    model, legal = TableModel.random(rng, 5, two_players=True), random_legal(rng, 16, 5)
    found = plan(*tabled(model, np.arange(16), legal), seed=seed, temperature=0.5, **settings_of(rule))
    explore = seed and Exploration(np.random.default_rng(seed), 0.5)
    result = model.search(searcher(rule, 16, 5), np.arange(16), legal, explore)
    assert_array_equal(found.action, result.action)
    assert_array_equal(found.action_weights, result.policy)
    assert_array_equal(found.value, result.value)


def test_states_may_be_nests_that_the_step_changes_in_place():
    Pair = collections.namedtuple("Pair", ["index", "depth"])
    root, step = tabled(TableModel.random(np.random.default_rng(0), 3), np.arange(4))

    def nested_step(state, action):
        (pair, nothing), paths = state["parts"], state["paths"]
        assert nothing is None
        assert_allclose(pair.depth, [len(path) / 2 for path in paths])
        pair.index[:] = (after := step(pair.index, action)).state
        action[:] = 0
        return after._replace(
            state={"paths": paths + "x", "parts": [Pair(pair.index, pair.depth + 0.5), None]}
        )

    nest = {"parts": [Pair(root.state, torch.zeros(4, dtype=int)), None], "paths": np.full(4, "", object)}
    assert_array_equal(plan(root._replace(state=nest), nested_step).q, plan(root, step).q)


def test_a_torch_model_needs_no_detaching():
    layer = torch.nn.Linear(3, 3)

    def step(state, action):
        assert not torch.is_grad_enabled()
        state = layer(state).bfloat16()
        return Step(action == 1, 0.5, 0, 0, state.float(), legal=state < 1e9)

    state = layer(torch.ones(2, 3))
    assert plan(Root(0 * state, state[:, 0], state), step).action.tolist() == [1, 1]


@each_rule
@pytest.mark.parametrize("by_logits", [False, True])
def test_masks_hold_inside_the_tree(rule, by_logits):
    def offer(state):
        legal = np.arange(3) != state[:, None]  # no action twice in a row
        return (
            {"prior_logits": np.where(legal, 0, -np.inf)}
            if by_logits
            else {"prior_logits": 0 * legal, "legal": legal}
        )

    def step(state, action):
        assert (action != state).all()
        return Step(reward=action, discount=0.9, value=0, state=action, **offer(action))

    root = Root(value=0, state=np.arange(3), **offer(np.arange(3)))
    assert not plan(root, step, seed=0, simulations=40, **settings_of(rule)).action_weights.diagonal().any()


@pytest.mark.parametrize(
    ("root", "step", "settings", "message"),
    [
        (
            {"prior_logits": np.zeros(3)},
            {},
            {},
            "root.prior_logits has shape (3,), but must be [roots, actions]",
        ),
        ({"value": np.zeros((2, 1))}, {}, {}, "root.value has shape (2, 1), but must have (2,)"),
        ({"value": [0, np.inf]}, {}, {}, "root.value is not finite in row 1"),
        ({"legal": [[1, 0, 0], [0, 0, 0]]}, {}, {}, "Root 1 has no legal action"),
        (
            {"state": {"x": np.zeros(5)}},
            {},
            {},
            "root.state['x'] has shape (5,), but needs a row for each of 2",
        ),
        ({"state": "board"}, {}, {}, "root.state must be an array or a tensor"),
        ({}, {"reward": [0, np.nan]}, {}, "step's reward is not finite in row 1"),
        ({}, {"discount": None}, {}, "step's discount must be an array or a tensor of numbers"),
        (
            {},
            {"prior_logits": np.zeros((2, 4))},
            {},
            "step's prior_logits has shape (2, 4), but must have (2, 3)",
        ),
        ({}, {"prior_logits": np.nan}, {}, "step's prior_logits is not finite in row 0"),
        ({}, {"legal": False}, {}, "If the episode ends there, give discount 0"),
        ({}, {"state": np.zeros(1)}, {}, "step's state has shape (1,), but the root's has (2,)"),
        ({}, {"state": (np.zeros(2),)}, {}, "step's state is not nested like the root's"),
        ({}, {"state": torch.zeros(2)}, {}, "step's state must be an array, as the root's is"),
        ({}, {}, {"simulation": 5}, "Did you mean 'simulations'?"),
        ({}, {}, {"simulations": 0}, "simulations is 0"),
        ({}, {}, {"value_bounds": (1, -1)}, "the lowest and then the highest"),
        ({}, {}, {"temperature": -1}, "temperature is -1"),
    ],
)
def test_mistakes_are_named(root, step, settings, message):
    root = Root(np.zeros((2, 3)), 0, np.zeros(2))._replace(**root)
    with pytest.raises(InputError, match=re.escape(message)):
        plan(root, lambda state, action: Step(0, 1, 0, 0, state)._replace(**step), **settings)


def test_plain_tuples_are_refused_since_their_order_is_easy_to_mistake():
    root = Root(np.zeros((2, 3)), 0, np.zeros(2))
    with pytest.raises(InputError, match="step must return a"):
        plan(root, lambda state, action: (0, 1, 0, 0, state))
    with pytest.raises(InputError, match="root must be a"):
        plan(tuple(root), None)
