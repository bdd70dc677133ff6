"""Three or more players, and returns that do not sum to zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import muzero
from muzero.agents import make_memory
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.muzero.inspection import foresee
from muzero.records import DISCOUNT, REWARD, VALUE, EnvSpec
from muzero.runs.checkpoints import Checkpoints
from muzero.search import Root, Step, plan
from muzero.workers.learner import Learner
from tests import games
from tests.helpers import config_of, episode, segments, setup_of

QUICK = {"num_actors": 0, "evaluation.episodes": 6, "evaluation.opponents": ["random"]}


def searched(rules, simulations, **settings):
    config, spec, source = setup_of(
        games.Maze, algorithm="alphazero", env={"kwargs": rules}, **QUICK, **settings
    )
    game, policy = source.make(), SearchPolicy(config, spec, Learner(config, spec).weights(), simulations)
    state = game.new_state()
    gains, own = games.exact_gains(state)
    return policy.decide(game.positions([state])), np.roll(gains, -state.current_player()), own.argmax()


@pytest.mark.parametrize("seed", range(8))
def test_search_finds_each_players_exact_value(seed):
    rules = {"seed": seed, "players": 2 + seed % 4, "depth": 4, "is_zero_sum": seed > 3}
    result, gains, best = searched(rules, 1500, search={"rule": "puct", "pb_c_init": 20})
    assert result.action[0] == best
    assert_allclose(np.ravel(result.value), gains[:1] if seed == 4 else gains, atol=1e-4)


def test_proofs_expect_a_loser_to_put_the_loss_off_as_the_agent_does():
    config, spec, source = setup_of(games.Pile, algorithm="alphazero", env={"kwargs": {"stones": 5}})
    game, policy = source.make(), SearchPolicy(config, spec, Learner(config, spec).weights(), 200)
    result = policy.decide(game.positions([game.new_state()]))
    assert result.action[0] == 0 and result.value[0, 0] == -1
    assert policy.search.tree.by_seat[0, 0, VALUE].tolist() == [-1, -1, 2]


def test_so_do_plain_means_with_no_proofs():
    result, gains, best = searched({"seed": 2, "depth": 2}, 2000, search={"proofs": False})
    assert result.action[0] == best
    assert_allclose(result.value[0], gains, atol=0.1)


def test_and_a_search_over_the_users_own_model():
    def offer(states):
        legal = [np.isin(range(3), [] if state.is_terminal() else state.legal_actions()) for state in states]
        return {
            "prior_logits": np.zeros((1, 3)),
            "value": np.zeros((1, 3)),
            "state": states,
            "legal": np.array(legal),
        }

    def step(states, actions):
        (state,), mover = states, states[0].current_player()
        if state.is_terminal():
            return Step(reward=0, discount=0, **offer(states))
        (child := state.clone()).apply_action(int(actions[0]))
        discount = np.eye(3)[(child.current_player() - mover) % 3] * (not child.is_terminal())
        reward = np.roll(child.returns() - state.returns(), -mover)
        return Step(reward=[reward], discount=[discount], **offer(np.array([child])))

    start = games.Maze(seed=3, chance=0)
    found, (gains, own) = (
        plan(Root(**offer(np.array([start]))), step, simulations=600),
        games.exact_gains(start),
    )
    assert found.action[0] == own.argmax()
    assert_allclose(found.value[0], np.roll(gains, -start.current_player()), atol=0.1)


@pytest.mark.parametrize("terminal", [True, False])
def test_each_seats_target_is_its_own_return(terminal):
    rng, players, discount, trace = np.random.default_rng(0), [2, 0, 0, 3, 1, 2, 1], 0.9, 0.7
    rewards, values = rng.normal(size=(2, 6, 4)).astype(np.float32)  # by move and by player
    learner = {"unroll": 2, "td_steps": 3, "discount": discount, "td_lambda": trace, "bootstrap": "search"}
    memory = make_memory(
        config_of(learner=learner), EnvSpec("toy", "vector", (1,), "float32", 2, num_players=4)
    )

    def from_movers(numbers):
        return np.float32([np.zeros(4), *(np.roll(row, -mover) for row, mover in zip(numbers, players))])

    rows = episode([0] * 6, terminal, players)._replace(
        reward=from_movers(rewards), value=from_movers(values)
    )
    for segment in segments(rows, length=3):
        memory.add(segment)

    def target(time, steps):
        if time == 6:
            return 0 * values[0] if terminal else values[5] - rewards[5]
        later = target(time + 1, steps - 1) if steps else 0
        mixed = later if steps == 1 or time == 5 else trace * later + (1 - trace) * values[time + 1]
        return rewards[time] + discount * mixed if steps else values[time]

    batch = memory.batch_at(np.arange(5), np.ones(5, np.float32), rng)
    for start, step in np.ndindex(5, 3):
        time = start + step
        assert_allclose(
            batch.partial_return[start, step], np.roll(target(time, 3), -players[time]), atol=1e-5
        )
        if step:
            assert_allclose(batch.reward[start, step - 1], np.roll(rewards[time - 1], -players[time - 1]))
            shift = (players[time] - players[time - 1]) % 4
            assert batch.turn[start, step - 1] == (0 if time == 6 and terminal else 1 + shift)


@pytest.mark.slow
def test_a_model_learns_who_moves_and_what_each_gets(tmp_path):
    rules = {"seed": 1, "depth": 2, "chance": 0}
    settings = {
        "env.kwargs": rules,
        "self_play.random_moves": 0.3,
        "self_play.opening_moves": 2,
        "learner.steps_per_update": 16,
    }
    settings["replay.capacity"] = 2000  # or values would be means over the early, random play too
    muzero.train(games.Maze, run_dir=tmp_path, max_env_steps=7000, **QUICK, **settings)
    agent, state = muzero.load(tmp_path, "latest"), games.Maze(**rules)
    (gains, own), mover, positions = (
        games.exact_gains(state),
        state.current_player(),
        agent.env.positions([state]),
    )
    result = agent.policy.decide(positions)
    assert result.action[0] == own.argmax()
    assert_allclose(result.value[0], np.roll(gains, -mover), atol=0.2)
    for action in state.legal_actions():
        (child := state.clone()).apply_action(action)
        outputs = foresee(agent.config, agent.env.spec, agent.weights, positions, np.array([[action]]))
        found, turn = outputs[1, 0, -9:].reshape(3, 3), child.current_player()
        assert_allclose(found[REWARD], np.roll(child.returns(), -mover), atol=0.2)
        assert_allclose(found[DISCOUNT], np.arange(3) == (turn - mover) % 3, atol=0.05)
        assert_allclose(found[VALUE], np.roll(games.exact_gains(child)[0], -turn), atol=0.25)


@pytest.mark.slow
@pytest.mark.parametrize(("temptation", "first_move"), [(2, 1), (4, 0)])
def test_a_player_expects_the_other_to_seek_their_own_good(tmp_path, temptation, first_move):
    """Taken for zero-sum, the first player would never hand on; taken for a team, always."""
    kwargs = {"temptation": temptation}
    result = muzero.train(
        games.Trust, run_dir=tmp_path, max_env_steps=7000, **{"env.kwargs": kwargs}, **QUICK
    )
    agent = muzero.load(tmp_path, "latest")
    assert agent.config.env.payoffs == "general-sum" and result.best_elo is None
    assert agent.act(games.Trust(temptation)) == first_move


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["muzero", "alphazero"])
def test_three_players_learn_and_resume(tmp_path, algorithm):
    settings = {"algorithm": algorithm, "evaluation.simulations": 8, **QUICK}
    muzero.train(games.Pile, run_dir=tmp_path, max_env_steps=4000, **settings)
    before = Checkpoints(tmp_path).latest()
    assert any("values" in piece and piece["values"].any() for piece, _ in before.replay_pieces())
    muzero.train(resume=tmp_path, max_env_steps=9000)
    score = muzero.evaluate(tmp_path, 600, checkpoint="latest", mode="policy")
    assert score.wins > 300 and score.wins + score.losses == 600  # an equal wins 200
    assert score.mean_return == pytest.approx((2 * score.wins - score.losses) / 600)
    assert "take " in muzero.write_report(tmp_path).read_text()


def test_returns_that_stop_summing_to_zero_are_refused_with_the_remedy():
    with pytest.raises(muzero.InputError, match=r"do not sum to zero.*general-sum"):
        setup_of(games.Trust, env={"payoffs": "zero-sum"})
