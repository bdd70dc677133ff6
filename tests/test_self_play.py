import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from muzero.errors import EnvError
from muzero.records import Job
from muzero.workers.learner import Learner
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay
from tests.helpers import setup_of, toy


def actor_of(setup, actor=0, generation=0, step=0):
    worker = SelfPlay(setup.config, setup.source, actor, generation)
    worker.load(Learner(setup.config, setup.spec).weights()._replace(training_step=step))
    return worker


def replay_after(setup, *jobs):
    replay, actor = Replay(setup.config, setup.spec), actor_of(setup)
    for steps in jobs:
        replay.deliver(actor.work(Job(steps, 0, None))[0])
    return replay


@pytest.mark.parametrize("env", [{}, {"max_episode_steps": 3}])
def test_every_step_reaches_replay_and_none_joins_two_episodes(env):
    replay = replay_after(setup_of(toy("Counting"), env=env, self_play={"envs": 3}), 3, 31, 1, 50)
    store = replay.store
    moves = np.flatnonzero(store.priority)
    assert len(moves) == replay.counters().env_steps == 85
    after = store.links.following[moves]
    assert_array_equal(store.observation[after], store.observation[moves] + [0, 1])
    assert_array_equal(store.links.reward[after], store.observation[after, 1])
    assert_array_equal(store.links.terminal[after], store.observation[after, 1] == 7)
    assert len(np.unique(store.observation[: store.next_id], axis=0)) == store.next_id


def test_an_unfinished_episode_reaches_replay():
    setup = setup_of(toy("Counting"), self_play={"envs": 1, "segment_steps": 500})
    assert replay_after(setup, 3).store.size == 3


def test_no_random_stream_is_shared_or_replayed():
    setup = setup_of(toy("Counting"), num_actors=2, self_play={"envs": 4})
    plays = [
        actor_of(setup, n, generation).work(Job(40, 0, None))[0] for n in (0, 1) for generation in (0, 1)
    ]
    rows = [play.segment.rows for play in plays]
    names = np.concatenate([each.observation[each.first, 0] for each in rows])
    assert len(set(names)) == len(names) == 24
    assert len({each.action[each.stream == env].tobytes() for each in rows for env in (0, 1)}) == 8


def test_replay_rebuilds_the_stacks_that_the_actor_saw():
    setup = setup_of(toy("Counting"), env={"stacked_frames": 3, "stacked_actions": 4}, self_play={"envs": 1})
    replay, actor = Replay(setup.config, setup.spec), actor_of(setup)
    for _ in range(20):
        replay.deliver(actor.work(Job(1, 0, None))[0])
        stored = replay.store.positions(np.array([replay.store.next_id - 1]))
        np.testing.assert_equal(
            tuple(stored), tuple(actor._envs.positions(np.array([0]))._replace(states=None))
        )


def test_scores_stay_raw_under_clipping_and_repeats():
    setup = setup_of(toy("Counting"), env={"reward_clip": 5, "action_repeat": 2}, self_play={"envs": 1})
    delivery, report = actor_of(setup).work(Job(4, 0, None))
    assert delivery.segment.rows.reward.tolist() == [0, 3, 5, 5, 5, 0]
    assert report.samples["return"] == [28]


def test_temperature_follows_its_schedule_or_its_actor():
    def temperature(actor, **self_play):
        setup = setup_of(toy("Counting"), num_actors=2, self_play=self_play)
        return actor_of(setup, actor, step=50).work(Job(1, 0, None))[1].samples["temperature"]

    assert temperature(0, temperature=1, final_temperature=0.5, temperature_steps=100) == [0.75]
    assert temperature(1, actor_temperatures=[1, 0.2]) == [0.2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("nan", "NaN"),
        ("raise", "no such door"),
        ("mask", "no legal action"),
        ("reward", "reward"),
        ("shape", "shape"),
    ],
)
def test_an_envs_fault_is_placed_and_not_delivered(fault, words):
    setup = setup_of(toy("Faulty"), env={"kwargs": {"fault": fault}}, num_actors=2, self_play={"envs": 2})
    actor, place = actor_of(setup, actor=1), f"Faulty.*{words}.*actor 1, env 0, step 60 "
    if fault != "shape":  # which is a bug, and is never passed over
        delivery, report = actor.work(Job(100, 0, None))
        assert delivery.segment.rows.observation[:, 1].tolist() == [*range(60), *range(41)]
        assert re.search(place, *report.errors) and "return" not in report.samples
    with pytest.raises(EnvError, match=place):
        actor.work(Job(2000, 0, None))


@pytest.mark.parametrize(("algorithm", "expected"), [("muzero", [32, 96, 256]), ("ppo", [32] * 3)])
def test_a_job_is_long_only_where_the_learner_has_room(algorithm, expected):
    settings = {"self_play": {"envs": 8, "segment_steps": 8}, "replay.warmup_steps": 448}
    config, spec, _ = setup_of(toy("Counting"), algorithm=algorithm, num_actors=2, **settings)
    assert [Replay(config, spec).next_job(0, wanted).steps for wanted in (0, 99, 10**6)] == expected
