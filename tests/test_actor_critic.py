import gymnasium as gym
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors.numpy import load_file

import muzero
from muzero.agents import make_trainer
from muzero.ops.returns import v_trace
from muzero.records import LOGITS, VALUE, Job
from muzero.replay.limiter import QueueLimiter
from muzero.runs.checkpoints import Checkpoints
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay
from tests import toys
from tests.helpers import metrics, setup_of, summary, toy

SMALL = {"self_play.envs": 3, "self_play.segment_steps": 5}


def played(name, rounds=1, algorithm="a2c", **settings):
    """A trainer with random heads, and its last round of play as tensors."""
    config, spec, source = setup_of(toy(name), algorithm=algorithm, **{**SMALL, **settings})
    trainer, replay = make_trainer(config, spec, np.random.default_rng(0)), Replay(config, spec)
    with torch.no_grad():
        for parameter in trainer.model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        trainer.model.value.spread.fill_(2)
    actor = SelfPlay(config, source, 0, 0)
    actor.load(trainer.weights())
    for _ in range(rounds):
        replay.deliver(actor.work(Job(15, 0, None))[0])
        batch = replay.memory.sample(0, None)
    return trainer, type(batch)(*map(torch.tensor, batch))


def trained(path, name, steps, algorithm="ppo", **settings):
    muzero.train(toy(name), run_dir=path, num_actors=0, max_env_steps=steps, algorithm=algorithm, **settings)
    return muzero.evaluate(path, 200, checkpoint="latest").mean_return


def column(*values):
    return np.array(values, float)[:, None]


def test_on_policy_v_trace_is_the_n_step_return():
    targets, _ = v_trace(column(1, 1), column(7, -3), column(-3, 10), column(1, 0), 0.5, 1.0)
    assert_allclose(targets, column(4, 6))


def test_gae():
    # The errors are 1 + 0.5 * 4 - 2 = 1, then 2 + 0 - 4 = -2 at a terminal, then 3 + 0.5 * 8 - 1 = 6.
    _, advantages = v_trace(column(1, 2, 3), column(2, 4, 1), column(4, 0, 8), column(1, 0, 0), 0.5, 0.8)
    assert_allclose(advantages, column(1 + 0.4 * -2, -2, 6))


def test_v_trace_is_the_sum_in_its_paper():
    rng = np.random.default_rng(0)
    rewards, values, ratios = rng.normal(size=6), rng.normal(size=7), rng.uniform(0.2, 2, 6)
    rho, trace = np.minimum(ratios, 1.5), np.minimum(ratios, 1)
    errors = rho * (rewards + 0.9 * values[1:] - values[:-1])
    expected = [
        values[s] + sum(0.9 ** (t - s) * trace[s:t].prod() * errors[t] for t in range(s, 6)) for s in range(7)
    ]
    arrays = [column(*each) for each in (rewards, values[:-1], values[1:], [1] * 5 + [0])]
    targets, advantages = v_trace(*arrays, 0.9, 1.0, column(*rho), column(*trace))
    assert_allclose(targets[:, 0], expected[:-1])
    assert_allclose(advantages[:, 0], rho * (rewards + 0.9 * np.array(expected[1:]) - values[:-1]))


@pytest.mark.parametrize(
    ("env", "expected"), [({"max_episode_steps": 2}, 4), ({"kwargs": {"length": 2}}, 1.5)]
)
def test_a_time_limit_is_bootstrapped_and_a_terminal_is_not(env, expected):
    trainer, batch = played("Steady", env=env, **{"learner.discount": 0.5})
    with torch.no_grad():
        trainer.model.value.layer.weight.zero_()
        trainer.model.value.layer.bias.fill_(5)  # every value is 10
    target = trainer.model.value.raw(trainer.prepare(batch).target)
    assert_allclose(target[:, 0], [expected, 2 * expected - 2] * 2 + [6], rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "core"),
    [
        ("Masked", None),
        ("Aim", None),
        ("Dials", None),
        ("Cue", "lstm"),
        ("Cue", "gru"),
        ("Lamp", "gru"),
        ("Relay", "lstm"),
    ],
)
def test_the_learner_sees_the_policy_that_acted(name, core):
    trainer, batch = played(name, rounds=2, **{"model.core": core, "self_play.segment_steps": 5})
    example = trainer.prepare(batch)
    outputs, _ = trainer.unroll(batch.observation, batch.past_actions, batch.first, batch.memory)
    ours, entropy = trainer.model.distribution.log_prob_and_entropy(
        outputs[..., LOGITS:], batch.legal, batch.action
    )
    assert_allclose(ours.detach()[batch.real], example.old_log_prob[batch.real], atol=1e-4)
    assert name != "Cue" or (batch.memory.abs().min(1).values > 0).all()
    if name == "Masked":
        assert (batch.policy[~batch.legal] == 0).all() and (entropy <= np.log(2) + 1e-5).all()


def test_a_recurrent_bootstrap_goes_on_from_the_memory():
    (trainer, first), (_, second) = (played("Counting", rounds, **{"model.core": "gru"}) for rounds in (1, 2))
    outputs, _ = trainer.unroll(second.observation, second.past_actions, second.first, second.memory)
    expected = 5 + 0.99 * trainer.model.value.raw(outputs[0, :, VALUE]).detach()
    target = trainer.prepare(first).target[-1]
    assert_allclose(trainer.model.value.raw(target), expected, rtol=1e-4)


def test_ppo_clips_its_policy_and_value_losses():
    trainer, batch = played("Counting", algorithm="ppo", **{"actor_critic.value_clip": 0.5})
    example = trainer.prepare(batch)
    rollback = (np.log(2) - 0.4) ** 2
    for ratio, advantage, expected in [
        (1.4, 1.0, -1.2),
        (1.4, -1.0, 1.4),
        (0.7, 1.0, -0.7),
        (0.7, -1.0, 0.8),
        (2.0, 1.0, -1.2 + rollback),
        (2.0, -1.0, 2.0 + rollback),
        (0.5, -1.0, 0.8 + rollback),
    ]:
        moved = example._replace(
            old_log_prob=example.old_log_prob - np.log(ratio),
            advantage=torch.full_like(example.advantage, advantage),
            value=example.value - 2,
            target=example.value + 1,
        )
        terms = trainer.losses(moved, batch.memory)
        assert terms["policy_loss"].item() == pytest.approx(expected, rel=1e-3)
        assert terms["value_loss"].item() == pytest.approx(2.5**2, rel=1e-3)


@pytest.mark.parametrize(("per_update", "depth", "alone"), [(2, 1, 1), (2, 3, 99), (1, 1, 99)])
def test_only_synchronous_actors_wait_for_each_other(per_update, depth, alone):
    limiter, played = QueueLimiter(per_update, depth, None), 0
    while played < 99 and limiter.reserve(0, 5):
        limiter.deliver(0, 5)
        played += 1
        due = limiter.updates_due
        limiter.updates += due
        limiter.learned(due)
    assert played == alone


def test_the_queue_is_bounded_until_weights_are_published():
    limiter = QueueLimiter(1, 3, None)
    while limiter.reserve(0, 5):
        limiter.deliver(0, 5)
    limiter.updates += limiter.updates_due
    assert (limiter.steps, limiter.updates, limiter.reserve(0, 5)) == (15, 3, 0)
    limiter.learned(1)
    assert limiter.reserve(0, 5) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "name", "kwargs", "least"),
    [
        ("a2c", "Alternating", {"reward": 10_000.0, "gain": 1e-4}, 30_000),
        ("a3c", "Alternating", {"reward": 0.001, "gain": 100.0, "offset": 5000.0}, 0.00299),
        ("impala", "Dials", {}, 1),
        ("ppo", "Aim", {}, -0.3),
        ("ppo", "Lamp", {}, 1),
    ],
)
def test_each_algorithm_learns(tmp_path, algorithm, name, kwargs, least):
    steps = 2500 if name == "Lamp" else 15_000
    assert trained(tmp_path, name, steps, algorithm, **{"env.kwargs": kwargs}) >= least


@pytest.mark.slow
@pytest.mark.parametrize("core", [None, "lstm", "gru"])
def test_only_a_recurrent_agent_remembers_a_cue(tmp_path, core):
    assert trained(tmp_path, "Cue", 15_000, model={"core": core}) == pytest.approx(
        1 if core else 0.5, abs=0 if core else 0.12
    )
    agent, env, total = muzero.load(tmp_path, "latest"), toys.Cue(), 0
    for seed in range(20):
        agent.reset()
        observation = env.reset(seed=seed)[0]
        for _ in range(3):
            observation, reward, *_ = env.step(agent.act(observation))
        total += reward
    assert (total == 20) == bool(core)


def test_agents_that_are_not_in_play_are_masked():
    _, batch = played("Relay")
    assert batch.real[:, :3].T.tolist() == [[1, 1, 0, 0, 0], [1, 1, 1, 1, 1], [1, 1, 0, 0, 0]]
    assert batch.observation[:2, 2].tolist() == [[3, 3], [3, 4]] and not batch.cut.any()
    _, batch = played("Relay", **{"env.trained_agents": ["late"]})
    assert batch.observation[batch.real][:, 0].tolist() == [3] * 6


@pytest.mark.slow
def test_a_team_learns_and_its_statistics_are_logged(tmp_path):
    best = pytest.approx((2 + 10 + 6) / 3)  # an agent that ignores the observation gets at most 11 / 3
    settings = {"evaluation.interval": 1000, "evaluation.episodes": 1}
    assert trained(tmp_path, "Relay", 24_000, **settings) == best
    scores = [
        line["evaluation/mean_return"] for line in metrics(tmp_path) if "evaluation/mean_return" in line
    ]
    assert scores[-13:] == [best] * 13, "the policy must stay at the optimum once it is there"
    last = [line for line in metrics(tmp_path) if "self_play/return" in line][-1]
    assert summary(tmp_path)["env_steps"] == 24_000 and last["self_play/length"] == 5
    assert 2.5 < last["self_play/info/hit_sum"] <= 3 and 0.8 < last["self_play/info/hit_last"] <= 1
    assert muzero.load(tmp_path, "latest").act(toys.Relay().reset()[0]) == {"quick": 0, "slow": 0}


@pytest.mark.parametrize("applied", [True, False])
def test_gradients_are_recorded(tmp_path, applied):
    settings = {"record_gradients": True, "apply_gradients": applied, "learner.batch_size": 5, **SMALL}
    trained(tmp_path, "Alternating", 31, **settings)
    muzero.train(resume=tmp_path, max_env_steps=47)
    files = sorted(tmp_path.glob("gradients/*"))
    assert [path.name for path in files] == [f"00000000{step}.safetensors" for step in (1, 2, 3)]
    gradients = load_file(files[-1])
    assert gradients["policy.weight"].shape == (4 * 3, 2, 64) and gradients["policy.weight"].any()
    assert not gradients["value.layer.weight"].any()
    assert Checkpoints(tmp_path).latest().state["learner"]["model"]["policy.weight"].any() == applied


def test_impala_with_no_lag_is_a2c(tmp_path):
    weights = []
    for algorithm in ("a2c", "impala"):
        trained(tmp_path / algorithm, "Alternating", 1100, algorithm, **{"self_play.envs": 32})
        weights.append(Checkpoints(tmp_path / algorithm).latest().state["learner"]["model"]["policy.bias"])
    assert_allclose(*weights, atol=1e-5)
    assert np.abs(weights[0]).max() > 1e-4, "the bias begins at zero"


def test_evaluation_is_greedy_or_sampled(tmp_path):
    muzero.train("cartpole", run_dir=tmp_path, num_actors=0, max_env_steps=2100, algorithm="ppo")
    observation = gym.make("CartPole-v1").reset(seed=0)[0]
    for temperature, expected in [(None, 1), (1, 2)]:
        agent = muzero.load(tmp_path, temperature=temperature)
        assert len({agent.act(observation) for _ in range(60)}) == expected


def test_a_trainer_is_restored_whole():
    trainer, batch = played("Cue", algorithm="ppo")
    batch = type(batch)(*(each.numpy() for each in batch))
    trainer.update([batch])
    restored, _ = played("Cue", algorithm="ppo")
    state, outcomes = trainer.state_dict(), []
    for each in (trainer, restored):
        each.load_state_dict(state) if each is restored else torch.set_rng_state(
            torch.tensor(state["torch_rng"])
        )
        outcomes.append((each.update([batch])[0][1], each.state_dict()))
    assert_equal(*outcomes)
    assert_array_equal(outcomes[0][1]["step"], 2)


@pytest.mark.slow
def test_a_run_resumes_with_more_envs_and_longer_segments(tmp_path):
    trained(tmp_path, "Alternating", 6000, **{"env.stacked_frames": 2})
    before = summary(tmp_path)["training_steps"]
    for steps in (6001 + 2 * 128 * 40, 6002 + 3 * 128 * 40):
        result = muzero.train(
            resume=tmp_path, max_env_steps=steps, self_play={"envs": 128, "segment_steps": 40}
        )
    assert (result.training_steps, result.best_return) == (before + 3, 3)
