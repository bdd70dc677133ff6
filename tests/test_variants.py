"""Sampled MuZero, Stochastic MuZero and AlphaZero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import muzero
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.transitions import Branching
from muzero.envs.opponents import make_opponent
from muzero.records import LOGITS, EnvSpec, Job, Line, Positions, Weights
from muzero.runtime.checkpoints import Checkpoints
from muzero.search import Exploration
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay
from tests import toys
from tests.helpers import config_of, setup_of, summary, toy
from tests.test_learning import first_value, trained
from tests.test_networks import VECTOR, random_model
from tests.test_search import both_rules, searcher


@both_rules
def test_sampling_every_action_is_plain_muzero(rule):
    model, _, positions = random_model("mlp", 40)
    positions.legal[::3, 1] = False
    results = []
    for candidates in (None, 3):
        config = config_of(search={"rule": rule, "candidates": candidates})
        results.append(SearchPolicy(config, VECTOR, Weights(0, model.arrays()), 30).decide(positions))
    for plain, sampled in zip(results[0][:4], results[1][:4]):
        assert_allclose(plain, sampled, atol=1e-6)


def test_one_chance_outcome_is_plain_muzero(tmp_path):
    weights = []
    for algorithm in ("muzero", "stochastic-muzero"):
        trained(tmp_path / algorithm, "cartpole", 700, algorithm=algorithm, model={"chance_codes": 1})
        weights.append(Checkpoints(tmp_path / algorithm).latest().state["learner"]["model"])
    np.testing.assert_equal(*weights)


class FlatModel:
    """The same prior everywhere, and no reward."""

    def __init__(self, prior):
        self.row = np.float32([0, 1, 0, *np.log(prior)])

    def initial(self, positions):
        return np.tile(self.row, (len(positions.legal), 1))


def test_sampled_priors_are_corrected_for_the_sampling():
    prior, trees = np.array([0.5, 0.2, 0.1, 0.1, 0.05, 0.03, 0.01, 0.01]), 5000
    spec = EnvSpec("wide", "vector", (1,), "float32", len(prior))
    transitions = Branching(config_of(search={"candidates": 5}), spec, FlatModel(prior), 1)
    positions = Positions(None, None, np.ones((trees, len(prior)), bool))
    root, offered = transitions.root(positions, Exploration(np.random.default_rng(0)))
    actions = transitions._branches.candidates[0, :, :, 0].astype(int)
    weights = np.bincount(actions[offered], np.exp(root[:, LOGITS:])[offered])
    assert_allclose(weights / trees, prior, rtol=0.12)


@pytest.mark.parametrize("simulations", [7, 60])
def test_chance_search_agrees_with_mctx(simulations):
    mctx, jax = pytest.importorskip("mctx"), pytest.importorskip("jax")
    rng, (states, width, trees) = np.random.default_rng(0), (300, 3, 24)
    after, following = rng.integers(states, size=(2, states, width))
    logits, chances = rng.normal(size=(2, states, width)).astype(np.float32)
    value, after_value = rng.uniform(-1, 1, (2, states)).astype(np.float32)
    reward = rng.uniform(-0.3, 0.3, (states, width)).astype(np.float32)

    def look(table, *index):
        return jax.numpy.asarray(table)[index]

    def decide(_, key, action, state):
        state = look(after, state, action)
        return mctx.DecisionRecurrentFnOutput(
            chance_logits=look(chances, state), afterstate_value=look(after_value, state)
        ), state

    def happen(_, key, outcome, state):
        paid, state = look(reward, state, outcome), look(following, state, outcome)
        columns = {"reward": paid, "discount": 0 * paid + 0.9, "value": look(value, state)}
        return mctx.ChanceRecurrentFnOutput(action_logits=look(logits, state), **columns), state

    roots = np.arange(trees)
    theirs = mctx.stochastic_muzero_policy(
        None,
        jax.random.key(0),
        mctx.RootFnOutput(
            prior_logits=look(logits, roots), value=look(value, roots), embedding=jax.numpy.asarray(roots)
        ),
        decide,
        happen,
        simulations,
        qtransform=lambda tree, node: mctx.qtransform_by_min_max(tree, node, min_value=-3, max_value=3),
        dirichlet_fraction=0.0,
    ).search_tree.summary()
    nodes, kinds = [roots], [np.zeros(trees, bool)]

    def expand(parents, edges, node):
        state, was_chance = np.array(nodes)[parents, roots], np.array(kinds)[parents, roots]
        nodes.append(new := np.where(was_chance, following[state, edges], after[state, edges]))
        kinds.append(~was_chance)
        decision = np.column_stack([reward[state, edges], 0 * new + 0.9, value[new], logits[new], 0 * new])
        chance = np.column_stack([0 * new, 0 * new + 1, after_value[new], chances[new], 0 * new + 1])
        return np.where(was_chance[:, None], decision, chance).astype(np.float32)

    root = np.column_stack([0 * roots, 0 * roots, value[roots], logits[roots]]).astype(np.float32)
    ours = searcher("puct", simulations, width, value_bounds=(-3, 3)).run(
        root, np.ones((trees, width), bool), expand
    )
    assert_array_equal(ours.visits, theirs.visit_counts[:, :width])
    assert_allclose(ours.value, theirs.value, atol=1e-5)


def test_a_move_that_waits_for_a_coin_gets_its_expected_value(tmp_path):
    learner = {"discount": 1, "schedule": "cosine", "decay_steps": 1400, "decay_rate": 0.02, "unroll": 2}
    agent = trained(tmp_path, toy("Coin"), 12_000, algorithm="stochastic-muzero", learner=learner)
    assert [agent.act(np.float32(seen)) for seen in ([0, 0], [1, 0], [1, 1])] == [1, 0, 1]
    agent = muzero.load(tmp_path, "latest", simulations=800)
    assert first_value(agent) == pytest.approx(1.5, abs=0.08)


@pytest.mark.parametrize(
    ("name", "least", "settings"),
    [
        ("Aim", -0.4, {}),
        (
            "Aim",
            -1.6,
            {
                "search.rule": "puct",
                "search.simulations": 40,
                "algorithm": "stochastic-muzero",
                "learner.unroll": 1,
            },
        ),
        ("Dials", 1, {}),
        ("Haystack", 1, {"search.candidates": 8, "learner.unroll": 1}),
    ],
)
def test_sampled_actions_are_learned_and_stay_in_their_space(tmp_path, name, least, settings):
    # An agent that ignores the observation gets at most -2 from Aim.
    trained(tmp_path, toy(name), 1500, **settings)
    muzero.train(resume=tmp_path, max_env_steps=4500)
    assert muzero.evaluate(tmp_path, 20, checkpoint="latest").mean_return >= least
    env = getattr(toys, name)()
    assert env.action_space.contains(muzero.load(tmp_path).act(env.reset(seed=0)[0]))


@both_rules
def test_untrained_alphazero_finds_the_perfect_moves_by_the_rules(rule):
    config, spec, source = setup_of("tictactoe", algorithm="alphazero", search={"rule": rule})
    game, policy = source.make(), SearchPolicy(config, spec, Learner(config, spec).weights(), 600)
    solver = make_opponent("perfect", game, np.random.default_rng(0))
    states = [
        game.follow(Line(0, moves)) for moves in ([0, 3, 1, 4], [0, 4, 1], [4, 0, 8, 2], [0, 1, 2, 4, 3, 6])
    ]
    result = policy.decide(game.positions(states))
    assert result.action.tolist() == solver(states) == [2, 2, 1, 7]
    assert result.value[0] > 0.9 and not result.policy[~game.positions(states).legal].any()


def test_alphazero_weighs_the_real_dice():
    config, spec, source = setup_of("openspiel:pig(winscore=4,horizon=2)", algorithm="alphazero")
    game, policy = source.make(), SearchPolicy(config, spec, Learner(config, spec).weights(), 3000)
    # Half of the rolls reach four, and the one move left then banks them. Nothing else can win in time.
    assert policy.decide(game.positions([game.new_state()])).value[0] == pytest.approx(0.5, abs=0.05)


@both_rules
@pytest.mark.parametrize("algorithm", ["alphazero", "stochastic-muzero"])
def test_a_dice_game_trains_with_reanalysis_and_resumes(tmp_path, algorithm, rule):
    settings = {"search.rule": rule, "self_play.reanalyse": 0.5, "evaluation.opponents": ["random"]}
    trained(
        tmp_path,
        "openspiel:pig(winscore=10)",
        3500,
        algorithm=algorithm,
        **settings,
        **{"evaluation.simulations": 16},
    )
    muzero.train(resume=tmp_path, max_env_steps=7000)
    assert summary(tmp_path)["replay_size"] == 7000
    assert muzero.evaluate(tmp_path, 200).wins > 120


def test_a_stored_line_leads_to_the_stored_position():
    config, spec, source = setup_of(
        "openspiel:pig", algorithm="alphazero", self_play={"envs": 3, "reanalyse": 1}
    )
    actor, replay, game = SelfPlay(config, source, 0, 0), Replay(config, spec), source.make()
    actor.load(Learner(config, spec).weights())
    replay.deliver(actor.work(Job(90, 0, None))[0])
    positions = replay.memory.request_reanalysis(50, np.random.default_rng(0)).positions
    assert_array_equal(
        game.positions([game.follow(line) for line in positions.states]).observation, positions.observation
    )
