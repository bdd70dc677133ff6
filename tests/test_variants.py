"""Sampled MuZero, Stochastic MuZero and AlphaZero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import muzero
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.transitions import Branching
from muzero.envs.opponents import make_opponent
from muzero.records import LOGITS, VALUE, EnvSpec, Job, Line, Positions, Weights
from muzero.search import Exploration
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay
from tests import toys
from tests.helpers import config_of, setup_of, summary, toy
from tests.reference_search import TableModel
from tests.test_learning import first_value, trained
from tests.test_networks import VECTOR, random_model
from tests.test_search import both_rules, random_legal, searcher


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


class TabledChance:
    """A TableModel as a learned model with chance codes: every action's outcome is one certain code."""

    def __init__(self, table, codes):
        self.table, self.codes = table, codes

    def initial(self, positions):
        self.trees = np.arange(len(positions.legal))
        self.nodes = [(self.trees, 0 * self.trees - 1)]  # a state, and an afterstate's action or else -1
        return self.outputs(0 * self.trees, 0 * self.trees, self.table.value[self.trees], self.trees, 0)

    def expand(self, parents, actions, node):
        table, (action, code) = self.table, actions.astype(int).T
        state, pending = np.array(self.nodes)[parents, :, self.trees].T
        deciding = pending < 0
        assert_array_equal(code, np.where(deciding, -1, (state + pending) % self.codes))
        assert_array_equal(action >= 0, deciding)
        edge = state, np.where(deciding, action, pending)
        following, discount = table.following[edge], table.discount[edge]
        self.nodes.append((np.where(deciding, state, following), action))
        value = np.where(deciding, discount, 1) * table.value[following]
        return self.outputs(table.reward[edge], discount, value, following, sum(edge) % self.codes)

    def outputs(self, reward, discount, value, state, code):
        chances = np.where(np.arange(self.codes) == (code + 0 * state)[:, None], 0, -50)
        return np.column_stack([reward, discount, value, self.table.logits[state], chances]).astype("float32")


@pytest.mark.parametrize("codes", [2, 5])
def test_one_chance_outcome_is_plain_muzero(codes):
    """An afterstate takes a simulation of its own, so the table's values are exact at any depth."""
    rng, trees, actions = np.random.default_rng(0), 20, 3
    table = TableModel.random(rng, actions, two_players=True)
    # Each state's actions are all worth its value, but for the roots', which nothing leads back to.
    table.following = rng.integers(trees, len(table.value), size=table.following.shape)
    table.reward[trees:] = (table.value[:, None] - table.discount * table.value[table.following])[trees:]
    legal = random_legal(rng, trees, actions)
    search = searcher("gumbel", 40, actions)
    plain = table.search(search, range(trees), legal)

    spec = EnvSpec("table", "vector", (1,), "float32", actions)
    config = config_of(algorithm="stochastic-muzero", model={"chance_codes": codes})
    transitions = Branching(config, spec, TabledChance(table, codes), 40)
    search = searcher("gumbel", 40, transitions.width)
    root, offered = transitions.root(Positions(None, None, legal), None)
    ours = transitions.in_actions(search.run(root, offered, transitions.expand))
    nodes = search.tree.nodes
    assert (nodes["is_chance"] & (nodes["first_child"] > 0)).sum(1).min() > 5
    for name in ("action", "visits", "policy", "value"):
        assert_allclose(getattr(ours, name), getattr(plain, name), atol=1e-4, err_msg=name)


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


@pytest.mark.slow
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
    ours = searcher("paper's puct", simulations, width, value_bounds=(-3, 3)).run(
        root, np.ones((trees, width), bool), expand
    )
    assert_array_equal(ours.visits, theirs.visit_counts[:, :width])
    assert_allclose(ours.value, theirs.value, atol=1e-5)


@pytest.mark.slow
def test_a_move_that_waits_for_a_coin_gets_its_expected_value(tmp_path):
    learner = {"discount": 1, "schedule": "cosine", "decay_steps": 1400, "decay_rate": 0.02, "unroll": 2}
    agent = trained(tmp_path, toy("Coin"), 12_000, algorithm="stochastic-muzero", learner=learner)
    assert [agent.act(np.float32(seen)) for seen in ([0, 0], [1, 0], [1, 1])] == [1, 0, 1]
    agent = muzero.load(tmp_path, "latest", simulations=800)
    assert first_value(agent) == pytest.approx(1.5, abs=0.08)


STOCHASTIC_PUCT = {
    "algorithm": "stochastic-muzero",
    "search.rule": "puct",
    "search.simulations": 40,
    "learner.unroll": 1,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "least", "settings"),
    [
        ("Aim", -0.15, {}),
        ("Aim", -0.6, STOCHASTIC_PUCT),
        ("Dials", 1, {}),
        ("Haystack", 1, {"search.candidates": 8, "learner.unroll": 1}),
    ],
)
def test_sampled_actions_are_learned_and_stay_in_their_space(tmp_path, name, least, settings):
    trained(tmp_path, toy(name), 1500, **settings)
    muzero.train(resume=tmp_path, max_env_steps=4500)
    agent, env, rewards = muzero.load(tmp_path, "latest"), getattr(toys, name)(), {}
    for seed in range(10):
        agent.reset()
        observation = env.reset(seed=seed)[0]
        action = agent.act(observation)
        assert env.action_space.contains(action)
        rewards[observation[0]] = env.step(action)[1]
    # Both targets weigh the same, so a blind agent gets at most -2 from Aim, and 0.5 from the others.
    assert (rewards[0] + rewards[1]) / 2 >= least


@pytest.mark.slow
def test_a_model_unrolled_for_one_step_pays_nothing_after_the_end(tmp_path):
    agent = trained(tmp_path, toy("Steady"), 2000, {"length": 1}, **STOCHASTIC_PUCT)
    assert first_value(agent) == pytest.approx(1, abs=0.1)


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


@pytest.mark.slow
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
    assert muzero.evaluate(tmp_path, 200, checkpoint="latest").wins > 120
    # Always rolling wins as often, so the network must also tell a won game from a poor one.
    agent = muzero.load(tmp_path, "latest")
    states = [agent.env.new_state() for _ in range(2)]
    for state, moves in zip(states, ([0, 5, 0, 5], [0, 3, 0, 4, 1])):  # 12 to bank; the other has banked 9
        for move in moves:
            state.apply_action(move)
    won, behind = agent.policy.model.initial(agent.env.positions(states))[:, VALUE]
    assert won > behind + 0.3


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
