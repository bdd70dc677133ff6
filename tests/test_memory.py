"""MuZero with a recurrent core."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import muzero
from muzero.agents import make_memory, make_trainer
from muzero.agents.inference import Inference
from muzero.records import Job, Sequences
from muzero.runs.checkpoints import Checkpoints
from muzero.workers.self_play import SelfPlay
from tests import toys
from tests.helpers import setup_of, toy
from tests.test_learning import trained


def played(length, steps=600, **settings):
    config, spec, source = setup_of(toy("Counting"), **{"env.kwargs": {"length": length}}, **settings)
    actor, memory, rng = SelfPlay(config, source, 0, 0), make_memory(config, spec), np.random.default_rng(0)
    trainer = make_trainer(config, spec, rng)
    trainer.model.standardise.gain.copy_(torch.tensor([1e-6, 0.1]))
    actor.load(weights := trainer.weights()._replace(arrays=trainer.model.arrays()))
    for _ in range(steps // 40):
        memory.add(actor.work(Job(40, 0, None))[0].segment)
    return trainer.model, Inference(config, spec, weights, 0), memory, rng


@pytest.mark.parametrize(("core", "length"), [("gru", 1), ("lstm", 5), ("gru", 40)])
def test_learning_and_reanalysis_remember_what_the_actor_did(core, length):
    """The weights have not changed, so all three must agree. Replay has lost the starts of some episodes."""
    model, inference, memory, rng = played(
        length, model={"core": core}, self_play={"envs": 4}, replay={"capacity": 520}
    )
    store, batch = memory.store, memory.sample(0, rng)
    inference.initial(
        store.positions(slots := batch.ids % store.capacity)._replace(memory=store.memory[slots])
    )
    with torch.no_grad():
        _, latents, _ = model.read(Sequences(*map(torch.tensor, batch.sequences)))
    assert_allclose(latents[batch.cell[:, 0]], inference.root_states(), atol=1e-4)
    moved = store.links.following[slots] >= 0
    assert_allclose(
        inference.memory[moved], store.memory[store.links.following[slots][moved] % store.capacity], atol=1e-4
    )
    assert_array_equal(batch.weight > 0, moved)

    cells = batch.sequences.observation.reshape(-1, 2)
    assert_array_equal(cells[batch.cell], batch.observation)
    assert_array_equal(cells[batch.bootstrap_cell], batch.bootstrap_observation)

    request = memory.request_reanalysis(50, rng)
    stale = request.lead_up._replace(memory=request.lead_up.memory * request.lead_up.restart[..., None])
    assert_allclose(
        inference.core.memory_at_end(stale), store.memory[request.ids % store.capacity], atol=1e-4
    )


def test_every_step_of_an_episode_is_sampled_as_often():
    _, _, memory, rng = played(5, steps=2000, model={"core": "gru"}, self_play={"envs": 4})
    batches = [memory.sample(0, rng) for _ in range(100)]
    shares = sum(np.bincount(each.observation[:, 0, 1].astype(int), each.weight, 6) for each in batches)
    assert_allclose(shares / shares.sum(), [0.2] * 5 + [0], atol=0.015)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"model.core": "gru"}, {"model.core": "lstm", "algorithm": "stochastic-muzero"}]
)
def test_a_cue_is_remembered_across_a_resume(tmp_path, settings):
    """With no memory, half the episodes pay."""
    trained(tmp_path, toy("Cue"), 1200, **settings, learner={"batch_size": 64})
    rows, _ = next(Checkpoints(tmp_path).latest().replay_pieces())
    assert_array_equal(rows["memory"].any(1), rows["previous"] >= 0)
    muzero.train(resume=tmp_path, max_env_steps=2500)
    assert muzero.evaluate(tmp_path, 20, checkpoint="latest").mean_return == 1
    agent, env = muzero.load(tmp_path, "latest"), toys.Cue()
    for seed in range(8):
        agent.reset()
        observation, done = env.reset(seed=seed)[0], False
        while not done:
            observation, reward, done, _, _ = env.step(agent.act(observation))
        assert reward == 1
    assert "Predictions against what happened" in muzero.write_report(tmp_path).read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("name", "needs_memory"), [("Cue", True), ("Coin", False)])
def test_the_report_tells_hidden_state_from_chance(tmp_path, name, needs_memory):
    trained(tmp_path, toy(name), 3200, learner={"batch_size": 16})
    assert ("seems to need memory" in muzero.write_report(tmp_path).read_text()) == needs_memory
