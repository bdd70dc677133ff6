import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import muzero
from muzero.config.layers import presets, read_preset
from muzero.envs.check import check_env
from muzero.envs.team_batch import make_batch
from muzero.records import Job
from muzero.workers.replay import Replay
from tests.helpers import ROOT, setup_of, toy
from tests.test_self_play import actor_of
from tests.toys import Counting, Masked

ONLY = np.array([0])


@pytest.mark.parametrize(
    ("name", "kind", "shape", "actions", "limit"),
    [
        ("Acrobot-v1", "vector", (6,), 3, 500),
        ("CliffWalking-v1", "vector", (48,), 4, None),
        ("Blackjack-v1", "vector", (45,), 2, None),
        ("tests.toys:Counting", "vector", (2,), 2, None),
        ("gymnasium.envs:CartPole-v1", "vector", (4,), 2, 500),
        (toy("Masked"), "vector", (7,), 3, None),
        (toy("Lamp"), "grid", (24, 32, 3), 2, None),
        ("pong", "image", (84, 84, 1), 6, 108_000),
        ("ale_py:ALE/Pong-v5", "image", (84, 84, 1), 6, 108_000),
        ("breakout-ram", "vector", (128,), 4, 108_000),
        ("connect4", "board", (6, 7, 4), 7, 42),
        ("openspiel:connect_four(rows=5,columns=5)", "board", (5, 5, 4), 5, 25),
        ("openspiel:catch", "vector", (50,), 3, 10),
    ],
)
def test_specs_come_from_the_spaces(name, kind, shape, actions, limit):
    spec = setup_of(name).spec
    assert (spec.kind, spec.shape, spec.num_actions, spec.max_episode_steps) == (kind, shape, actions, limit)


@pytest.mark.parametrize("name", presets())
def test_every_preset_is_valid(name):
    if name.startswith("lunarlander"):
        pytest.importorskip("Box2D")  # which not every platform has
    assert setup_of(name).config.env.id != name


@pytest.mark.parametrize("name", presets())
def test_a_preset_is_a_task_and_tunes_nothing(name):
    sections = {key.partition(".")[0] for key in read_preset(name, None).values}
    assert sections <= {"env", "algorithm", "target_return", "evaluation", "max_env_steps"}


def test_masks_and_offset_actions_hold_in_training_and_in_act(tmp_path):
    muzero.train(
        toy("Masked"), run_dir=tmp_path, num_actors=0, max_env_steps=600, **{"env.max_episode_steps": 9}
    )
    agent, env = muzero.load(tmp_path), Masked()
    observation, info = env.reset(seed=0)
    for _ in range(50):
        observation, _, _, _, info = env.step(agent.act(observation, info))
    with pytest.warns(UserWarning, match="action_mask"):
        agent.act(observation)
    assert muzero.evaluate(tmp_path, episodes=70).mean_return == 9


def test_an_env_registered_by_the_caller_travels_with_its_source():
    gym.register("Registered-v0", Counting, max_episode_steps=4, reward_threshold=9)
    setup = setup_of("Registered-v0")
    del gym.registry["Registered-v0"]
    assert setup.config.target_return == 9
    assert {episode.length for episode in check_env(setup.source, 20).episodes} == {4}


@pytest.mark.parametrize("name", ["tictactoe", "connect4"])
def test_both_players_see_the_board_as_their_own(name):
    game = setup_of(name).source.make()
    boards = []
    for moves in ([0, 1], [1]):  # the opponent has just played 1
        state = game.new_state()
        for move in moves:
            state.apply_action(move)
        boards.append(game.view(state, {}).frame)
    assert_array_equal(boards[0][0, 1, :3], boards[1][0, 1, :3])
    assert (boards[0][0, 0, 3], boards[1][0, 0, 3]) == (0, 1)


@pytest.mark.parametrize(("name", "count"), [("tictactoe", 8), ("connect4", 2), ("openspiel:othello", 4)])
def test_turned_batches_are_real_play(name, count):
    """Play each sampled first move and its successors on the real game, from the empty board."""
    setup = setup_of(name, self_play={"envs": 8}, replay={"warmup_steps": 1}, learner={"steps_per_update": 1})
    assert len(setup.spec.symmetries) == count
    replay, game = Replay(setup.config, setup.spec), setup.source.make()
    replay.deliver(actor_of(setup).work(Job(40, 0, None))[0])
    (batch,) = replay.next_batches(1)
    openings = np.flatnonzero(batch.ids < 8)
    assert len(openings) > 10
    if name == "tictactoe":  # the empty cells
        assert_array_equal(batch.legal, batch.observation[:, 0, ..., 0].reshape(-1, 9))  # empty cells
    for sample in openings:
        state = game.new_state()
        for step, action in enumerate(batch.action[sample]):
            view = game.view(state, {})
            assert_array_equal(batch.observation[sample, step], view.frame)
            assert not batch.policy[sample, step][~view.legal].any()
            state.apply_action(action)


@pytest.mark.parametrize(
    "name", ["openspiel:mancala", "openspiel:pig(winscore=10)", f"{ROOT}/examples/stones.py:Stones"]
)
def test_players_can_move_twice_and_scores_are_the_first_players(name):
    setup = setup_of(name, self_play={"envs": 1})
    delivery, report = actor_of(setup).work(Job(300, 0, None))
    rows = delivery.segment.rows
    movers, ends = np.roll(rows.player, 1), np.flatnonzero(rows.terminal)
    assert (rows.player == movers)[~rows.first & ~rows.terminal].any()
    assert_array_equal(
        np.where(movers[ends], -rows.reward[ends], rows.reward[ends]), report.samples["return"]
    )
    assert {-1, 1} <= set(report.samples["return"])


def test_a_lost_life_ends_learning_but_not_the_score():
    envs = make_batch(setup_of("breakout-ram").source, 1, np.random.default_rng(0), "test")
    envs.reset(ONLY)
    terminals, episodes = 0, []
    while not episodes:  # never pressing FIRE: the ball comes only if the adapter serves it
        arrivals, ended, episodes = envs.step(ONLY, np.array([0]))
        terminals += arrivals.terminal[0]
        if len(ended):
            envs.reset(ended)
    assert terminals == 5
    assert episodes[0].length < 1000


def test_no_op_starts_and_sticky_actions():
    def starts(**env):
        source = setup_of("pong-ram", env={"sticky_actions": 0, **env}).source
        made = source.make()
        assert made._emulator.getFloat("repeat_action_probability") == 0
        return len({made.reset(seed).frame.tobytes() for seed in range(6)})

    assert starts(noop_starts=0) == 1
    assert starts() > 3


def test_pixels_are_stored_once_as_bytes_and_read_from_the_users_own_frames():
    assert setup_of("pong").config.replay.capacity == 200_000
    setup = setup_of("pong", replay={"capacity": 100_000})
    store = Replay(setup.config, setup.spec).store
    assert store.capacity == 100_000
    assert store.observation.nbytes == 100_000 * 84 * 84 < 0.75e9
    colour, grey = (gym.make("ALE/Pong-v5", obs_type=kind).reset(seed=0)[0] for kind in ("rgb", "grayscale"))
    expected = grey.reshape(42, 5, 4, 40).mean((1, 3))
    assert_allclose(
        setup.source.make().view(colour, {}).frame.reshape(42, 2, 4, 21).mean((1, 3)), expected, atol=25
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "identifier", "kind"), [("breakout-ram", "Breakout", "ram"), ("pong", "Pong", "rgb")]
)
def test_atari_trains_resumes_evaluates_and_acts(tmp_path, name, identifier, kind):
    small = {
        "replay.warmup_steps": 32,
        "self_play.envs": 2,
        "learner.batch_size": 8,
        "learner.steps_per_update": 8,
        "env.max_episode_steps": 40,
    }
    muzero.train(name, run_dir=tmp_path, num_actors=0, max_env_steps=64, evaluation={"episodes": 1}, **small)
    result = muzero.train(resume=tmp_path, max_env_steps=128)
    assert result.replay_size == 128 and result.training_steps > 8
    assert muzero.evaluate(tmp_path, 2).mean_length == 40
    agent, env = muzero.load(tmp_path), gym.make(f"ALE/{identifier}-v5", obs_type=kind)
    observation, info = env.reset(seed=0)
    assert agent.act(observation, {"lives": 5}) == 1  # FIRE
    for _ in range(3):
        observation, _, _, _, info = env.step(agent.act(observation, {"lives": 5}))
    assert agent.act(observation, {"lives": info["lives"] - 1}) == 1
