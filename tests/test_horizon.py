import numpy as np
import pytest

import muzero
from muzero.agents import make_memory, make_trainer
from muzero.agents.inference import Inference
from muzero.api.training import new_setup
from muzero.config.layers import make_layer
from muzero.ops import schedules
from muzero.records import DISCOUNT, Job, Positions, Segment
from muzero.runs.checkpoints import Checkpoints
from muzero.workers.self_play import SelfPlay
from tests.helpers import SPEC, config_of, episode, setup_of, toy


@pytest.mark.parametrize(
    ("growth", "final", "step", "expected"),
    [
        (None, 0.99, 0, 0.99),
        (0.002, 0.99, 0, 0.95),
        (0.002, 0.99, 15_000, 0.98),
        (0.002, 0.99, 10**6, 0.99),
        (0.002, 0.9, 0, 0.9),
        (1, 1, 980, 0.999),
    ],
)
def test_the_horizon_grows_to_the_discounts(growth, final, step, expected):
    settings = config_of(learner={"horizon_growth": growth, "discount": final}).learner
    assert schedules.discount(settings, step) == pytest.approx(expected)


def test_value_targets_use_the_discount_of_their_update():
    config = config_of(learner={"horizon_growth": 1, "td_steps": 2, "unroll": 1, "batch_size": 4})
    memory = make_memory(config, SPEC)
    memory.add(Segment(0, 0, 0, episode([1.0] * 400, terminal=False)))
    for step, discount in [(0, 0.95), (30, 0.98), (500, 0.99)]:
        batch = memory.sample(step, np.random.default_rng(0))
        assert batch.partial_return[:, 0] == pytest.approx(1 + discount)
        assert batch.bootstrap_discount[:, 0] == pytest.approx(discount**2)


@pytest.mark.parametrize("algorithm", ["muzero", "stochastic-muzero"])
def test_search_uses_the_discount_that_its_weights_learned_with(algorithm):
    settings = {"learner.horizon_growth": 10, "model.action_values": False, "learner.batch_size": 8}
    config, spec, source = setup_of(toy("Counting"), algorithm=algorithm, **settings)
    actor, memory, rng = SelfPlay(config, source, 0, 0), make_memory(config, spec), np.random.default_rng(0)
    trainer, found = make_trainer(config, spec, rng), []
    actor.load(trainer.weights())
    memory.add(actor.work(Job(100, 0, None))[0].segment)
    for _ in range(3):
        model = Inference(config, spec, trainer.weights(), 1)
        model.initial(Positions(np.zeros((1, *spec.shape), spec.dtype), np.zeros((1, 0)), np.ones((1, 2))))
        found.append(model.expand(np.zeros(1, np.int64), trainer.model.any_action().numpy(), 1)[0, DISCOUNT])
        trainer.update([memory.sample(0, rng) for _ in range(4)])
    assert found == pytest.approx([1 - 1 / 20, 1 - 1 / 50, 1 - 1 / 90])
    assert not trainer.notices and not trainer.weights().plan.refusals


@pytest.mark.slow
@pytest.mark.parametrize(("before", "after"), [(None, 1), (1, None), (1, 1)])
def test_a_run_from_anothers_weights_has_its_own_horizon(before, after, tmp_path):
    def train(name, growth, **settings):
        learner = {"horizon_growth": growth, "batch_size": 8}
        muzero.train(toy("Counting"), run_dir=tmp_path / name, num_actors=0, learner=learner, **settings)
        return Checkpoints(tmp_path / name).latest().state["learner"]["model"]

    train("first", before, max_env_steps=700)
    share = train("second", after, init_from=tmp_path / "first", max_env_steps=8).get("discount_share")
    assert share == (pytest.approx([0.95 / 0.99]) if after else None)
    assert (
        new_setup([make_layer({"init_from": str(tmp_path / "first")})]).config.learner.horizon_growth is None
    )


@pytest.mark.slow
def test_only_choices_from_grids_grow_it_and_a_given_discount_holds_from_the_start():
    def growth(name, **settings):
        return setup_of(name, **settings).config.learner.horizon_growth

    assert growth("pong") == growth("pong-ram") == 0.0015
    assert not any([growth("cartpole"), growth("pong", algorithm="ppo"), growth("connect4")])
    assert growth("pong", learner={"discount": 0.99}) is growth("pong", init_from="trained") is None


@pytest.mark.parametrize("name", ["cartpole", "pong-ram"])
def test_a_value_prefix_is_unrolled_as_far_as_search_sums_it(name):
    assert setup_of(name, **{"model.value_prefix": "5"}).config.learner.unroll == 5
