"""What Ray's actors hand on, checked in this process."""

import asyncio
import contextlib
import pickle
import types

import pytest

from muzero.records import Draw, Fill, Job
from muzero.runtime.ray import actors, replay_actors
from muzero.usercode.shipping import pack_user_code
from muzero.workers.learner import Learner
from tests.helpers import setup_of


@pytest.fixture
def setup(monkeypatch):
    for module in (actors, replay_actors):
        monkeypatch.setattr(module, "long_lived", contextlib.nullcontext)
    monkeypatch.setattr(actors, "_NICENESS", 0)
    monkeypatch.setattr("ray.get_gpu_ids", list)
    return setup_of("cartpole", num_actors=2, replay={"shards": 2})


def init_of(setup):
    return None, pack_user_code(), pickle.dumps(setup)


def test_no_batch_passes_through_the_pacer(setup):
    """Ray would keep each one for as long as the pacer lives."""

    async def draw():
        pacer = replay_actors.ReplayActor(init_of(setup), shards=2)
        await pacer.meet([object(), object()])  # on which any call would fail
        await pacer.publish(None)
        await pacer.next_job(1, 0, Fill(528, 500, 1.0, True), 0)
        return await pacer.next_batches(4)

    assert asyncio.run(draw()) == Draw(shard=1, batches=2, training_step=2)


def test_older_weights_never_replace_newer(setup):
    actor, weights = actors.SelfPlayActor(init_of(setup), None, None, 0, 0), Learner(*setup[:2]).weights()
    held = []
    for step in (5, 3, 5, 9):
        fetch = lambda with_plan, step=step: weights._replace(training_step=step)  # noqa: E731
        actor._grant = Job(8, step, None), types.SimpleNamespace(training_step=step, fetch=fetch)
        actor._take_job()
        held.append(actor._worker.weights_step)
    assert held == [5, 5, 5, 9]
