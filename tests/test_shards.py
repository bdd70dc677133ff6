"""Replay in several shards against replay in one."""

import itertools
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_equal

from muzero.records import Delivery, Draw, Job, Snapshot
from muzero.replay.frames import stacked, unpacked
from muzero.runs.checkpoints import Checkpoints, next_serial
from muzero.runtime.resharding import fitted
from muzero.workers.learner import Learner
from muzero.workers.pacer import Pacer
from muzero.workers.self_play import SelfPlay
from muzero.workers.shard import Shard
from tests.helpers import SPEC, config_of, episode, segments, setup_of

ACTORS = 5


def config_with(shards, capacity=4000, **replay):
    replay = {"shards": shards, "capacity": capacity, "warmup_steps": 1, **replay}
    learner = {"steps_per_update": 1e-6, "batch_size": 64}
    return config_of(
        num_actors=ACTORS,
        replay=replay,
        learner=learner,
        self_play={"envs": ACTORS},
        env={"stacked_frames": 3},
    )


def play(seed, rounds):
    """Deliveries in which no two frames are alike, and later actors' rewards are far larger."""
    rng, frames, by_actor = np.random.default_rng(seed), itertools.count(1), []
    for actor in range(ACTORS):
        episodes = [
            episode(
                rng.random(length) * 3**actor, frames=np.float32([[next(frames)] for _ in range(length + 1)])
            )
            for length in rng.integers(2, 12, rounds * 2)
        ]
        by_actor.append(segments(*episodes, length=4, actor=actor)[:rounds])
    return [Delivery(each, None, int((~each.rows.first).sum())) for turn in zip(*by_actor) for each in turn]


class Team:
    def __init__(self, config, saved=None):
        self.config, self.pacer = config, Pacer(config)
        self.shards = [Shard(config, SPEC, number) for number in range(config.replay_shards)]
        for number, shard in enumerate(self.shards if saved else ()):
            shard.begin_restoring(saved.state["replay"]["shards"][number])
            for piece in saved.replay_pieces(number):
                shard.journal.restore(*piece)
        if saved:
            self.pacer.load_state_dict(
                saved.state["replay"], 0, [each.end_restoring() for each in self.shards]
            )

    def deliver(self, deliveries):
        for delivery in deliveries:
            shard = self.shards[self.config.shard_of(actor := delivery.segment.actor)]
            assert shard.add(delivery)
            self.pacer.delivered(actor, shard.fill)

    def save(self, checkpoints):
        before = checkpoints.latest()
        states, changes = zip(*(shard.changes(next_serial(before)) for shard in self.shards))
        state = {"replay": self.pacer.state_dict(states), "learner": {}}
        checkpoints.save(self.config, SPEC, Snapshot(state, list(itertools.chain(*changes))), before)

    def contents(self):
        """What would be learned from each position, by its stack of frames."""
        found = {}
        for shard in self.shards:
            slots = np.flatnonzero(shard.store.priority)
            batch = shard.memory.batch_at(shard.store.ids_at(slots), slots, np.random.default_rng(0))
            columns = (
                batch.reward,
                batch.policy,
                batch.partial_return,
                batch.known,
                shard.store.priority[slots],
            )
            found |= {tuple(stack[0]): row for stack, *row in zip(batch.observation, *columns)}
        return found


@pytest.mark.slow
def test_positions_are_drawn_and_weighted_as_from_one_store(monkeypatch):
    monkeypatch.setattr("muzero.replay.store._PRIORITY_FLOOR", 0)  # which follows each store's own mean
    found = []
    for shards in (1, 3):
        team, draws, weights = Team(config_with(shards, alpha=0.5, beta=1)), Counter(), Counter()
        team.deliver(play(0, 4))
        for _ in range(1000):
            draw = team.pacer.next_draw(3)
            for batch in team.shards[draw.shard].sample(draw):
                for frame, weight in zip(batch.observation[:, 0, -1].tolist(), batch.weight.tolist()):
                    draws[frame] += 1
                    weights[frame] += weight
        found.append(np.array([(draws[frame], weights[frame]) for frame in sorted(draws)]).T)
    (one_draws, one_weights), (draws, weights) = found
    assert one_draws.max() > 10 * one_draws.min()
    error = np.sqrt(2 / one_draws)  # of a ratio of two counts
    assert (abs(draws / one_draws - 1) < 4 * error).all()
    assert (abs(weights / one_weights - 1) < 4 * error).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_checkpoint_opens_on_any_number_of_shards(tmp_path, seed):
    checkpoints, team, deliveries = Checkpoints(tmp_path), Team(config_with(2)), play(seed, 20)
    for part in (deliveries[:50], deliveries[50:]):
        team.deliver(part)
        team.save(checkpoints)
    expected, counters = team.contents(), team.pacer.counters()
    for shards in (2, 3, 1, 5, 2):
        fitted(checkpoints, checkpoints.latest(), config := config_with(shards))
        team = Team(config, checkpoints.latest())
        assert_equal(team.contents(), expected)
        assert team.pacer.counters() == counters and checkpoints.latest().state["replay"]["size"] == len(
            expected
        )
        assert all(shard.store.size > len(expected) / shards / 2 for shard in team.shards)
        team.save(checkpoints)


@pytest.mark.parametrize("seed", range(3))
def test_a_full_ring_loses_only_a_few_of_its_oldest(tmp_path, seed):
    checkpoints, team = Checkpoints(tmp_path), Team(config_with(3, capacity=500))
    team.deliver(play(seed, 70))
    team.save(checkpoints)
    before, config = team.contents(), config_with(4, capacity=500)
    after = Team(config, fitted(checkpoints, checkpoints.latest(), config)).contents()
    assert len(after) > 0.93 * len(before)
    assert_equal(after, {stack: before[stack] for stack in after})


@pytest.mark.parametrize("shape", [(4,), (4, 0), (4, 7), (4, 3, 2), (3, 5)])
def test_stacks_have_the_oldest_frame_in_the_first_channel(shape):
    rng = np.random.default_rng(0)
    frames, places = rng.integers(256, size=(9, 11, 13, 1), dtype=np.uint8), rng.integers(9, size=shape)
    assert_equal(stacked(frames, places), np.moveaxis(frames[places][..., 0], 0, -1), strict=True)


def test_a_batch_of_pixels_travels_with_each_frame_once():
    config, spec, source = setup_of(
        "pong", learner={"batch_size": 16}, self_play={"envs": 2}, replay={"capacity": 6000}
    )
    actor = SelfPlay(config, source, 0, 0)
    actor.load(Learner(config, spec).weights())
    delivery, batches = actor.work(Job(100, 0, None))[0], []
    for packs_frames in (False, True):
        shard = Shard(config, spec, packs_frames=packs_frames)
        shard.add(delivery)
        batches += shard.sample(Draw(0, 1, 0))
    plain, packed = batches
    assert_equal(unpacked(packed), plain)
    assert packed.frames.dtype == np.uint8 and len(packed.frames) <= len(delivery.segment.rows.first)
    assert packed.frames.nbytes < plain.observation.nbytes + plain.bootstrap_observation.nbytes
