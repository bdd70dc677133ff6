import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from muzero.agents.muzero.targets import UnrollMemory
from muzero.records import Delivery, Reanalysis
from muzero.replay.journal import Journal
from muzero.replay.limiter import RateLimiter
from muzero.workers.replay import Replay
from tests.helpers import SPEC, config_of, episode, segments


def small_config(capacity=100, alpha=1, **settings):
    replay = {"capacity": capacity, "warmup_steps": 1, "alpha": alpha}
    return config_of(replay=replay, self_play={"envs": 1}, learner={"discount": 1}, **settings)


def joined(parts):
    first, *_ = parts = list(parts)
    targets = {name: np.concatenate([part.targets[name] for part in parts]) for name in first.targets}
    return first._replace(targets=targets, oldest_targets=min(part.oldest_targets for part in parts))


def delivery_of(segment):
    return Delivery(segment, None, int((~segment.rows.first).sum()))


def memory_of(*episodes, length=10**6, **settings):
    memory = UnrollMemory(small_config(**settings), SPEC)
    for segment in segments(*episodes, length=length):
        memory.add(segment)
    return memory


def shares(store, beta=1.0):
    ids, weights = store.sample(40_000, beta, np.random.default_rng(0))
    assert np.isfinite(weights).all()
    return {int(i): np.mean(ids == i) for i in np.unique(ids)}, {int(i): w for i, w in zip(ids, weights)}


def test_early_updates_come_sooner_and_a_resume_may_change_their_number():
    limiter = RateLimiter(32, warmup=100, lead=50, budget=None, early_updates=10)
    due = []
    for steps in (99, 116, 180, 211, 212, 500):
        limiter.steps = steps
        due.append(limiter.updates_due)
    assert due == [0, 2, 10, 10, 11, 20]
    limiter.steps, limiter.updates = 140, 5
    assert limiter.room == 50
    resumed = RateLimiter(32, warmup=100, lead=50, budget=None)
    resumed.load_state_dict(limiter.state_dict(), 5)
    resumed.deliver(0, 64)
    assert resumed.updates_due == 2


def test_first_priorities_are_the_searchs_value_errors():
    store = memory_of(episode([1, 2, 3], values=[4, 9, 2]), alpha=0.5).store
    assert_allclose(store.priority[:4], np.sqrt([2, 4, 1, 0]))


def test_an_update_for_an_evicted_item_is_dropped():
    store = memory_of(*[episode([1])] * 4, episode([5]), capacity=8, length=2).store
    store.update_priorities(np.array([0]), np.array([0.1]))
    store.update_targets(np.array([0]), np.float32([[1, 0]]), np.float32([3]))
    assert (store.priority[0], store.links.value[0], store.policy[0, 0]) == (5, 0, 0.25)


def test_an_update_can_raise_a_priority():
    store = memory_of(episode([1])).store
    assert store.priority[0] == 1
    store.update_priorities(np.array([0]), np.array([7.0]))
    assert store.priority[0] == 7


def test_zero_errors_give_each_position_an_equal_chance():
    store = memory_of(episode([0]), episode([0, 0, 0])).store
    for _ in range(2):
        chances, weights = shares(store)
        assert chances == pytest.approx({0: 0.25, 2: 0.25, 3: 0.25, 4: 0.25}, abs=1e-3)
        assert set(weights.values()) == {1}
        store.update_priorities(np.array([0, 2, 3, 4]), np.zeros(4))


def test_importance_weights_undo_the_priorities():
    store = memory_of(episode([1]), episode([3])).store
    chances, weights = shares(store, beta=1)
    assert chances == pytest.approx({0: 0.25, 2: 0.75}, abs=1e-3)
    assert weights == pytest.approx({0: 2, 2: 2 / 3}, abs=1e-2)
    assert set(shares(store, beta=0)[1].values()) == {1}


def test_beta_anneals_to_one():
    memory, rng = memory_of(episode([1]), episode([4])), np.random.default_rng(0)
    spreads = [(weight := memory.sample(step, rng).weight).max() / weight.min() for step in (0, 500, 10**6)]
    assert_allclose(spreads, [4**0.8, 4**0.9, 4], rtol=1e-5)


def test_reanalysis_leaves_priorities_alone():
    memory = memory_of(episode([1]))
    request = memory.request_reanalysis(10, np.random.default_rng(0))
    memory.store.update_priorities(np.array([0]), np.array([9.0]))
    count = len(request.ids)
    memory.write_back(Reanalysis(request.ids, np.tile([1.0, 0], (count, 1)), np.full(count, 2.0)))
    assert (memory.store.priority[0], memory.store.links.value[0], memory.store.policy[0, 0]) == (9, 2, 1)


def test_a_repeated_delivery_is_stored_once():
    replay = Replay(small_config(), SPEC)
    for segment in 2 * segments(episode([1, 2, 3]), length=2):
        replay.deliver(delivery_of(segment))
    assert replay.counters() == (3, 0, 3, 0)


def test_nothing_is_joined_across_a_lost_segment():
    memory = memory_of(episode([1]))
    first, _, third = segments(episode([1] * 5), length=2, first_serial=1)
    memory.add(first)
    memory.add(third)
    assert memory.store.links.previous[:6].tolist() == [-1, 0, -1, 2, -1, 4]


def test_no_sample_has_lost_part_of_its_history():
    store = memory_of(episode([1] * 100), capacity=32, length=3, env={"stacked_frames": 4}).store
    ids = np.array(list(shares(store)[0]))
    assert store.size == len(ids) == 32 - 3 - 1
    assert_array_equal(store.positions(ids % 32).observation, ids[:, None] + np.arange(-3, 1))


@pytest.mark.parametrize("actors", [1, 200])
def test_actors_wait_for_the_learner(actors):
    limiter = RateLimiter(steps_per_update=4, warmup=100, lead=50, budget=None)
    for _ in range(3):
        for _ in range(100):
            grants = [limiter.reserve(actor, 10) for actor in range(actors)]
            for actor, steps in enumerate(grants):
                limiter.deliver(actor, steps)
        assert 0 <= limiter.steps - (100 + 4 * limiter.updates + 50) < 10
        limiter.updates += limiter.updates_due
        assert limiter.updates == (limiter.steps - 100) // 4


def test_the_step_budget_is_exact():
    limiter = RateLimiter(1, warmup=100, lead=50, budget=25)
    assert [limiter.reserve(actor, 10) for actor in range(4)] == [10, 10, 5, 0]


@pytest.mark.parametrize("seed", range(5))
def test_the_journal_restores_a_store_from_pieces_that_follow_what_is_new(seed):
    rng, settings = np.random.default_rng(seed), {"capacity": 300, "env": {"stacked_frames": 1 + seed % 3}}
    memory = UnrollMemory(small_config(**settings), SPEC)
    store, journal, rows, targets = memory.store, Journal(memory.store, stretch=70), [], []
    episodes = [episode(rng.normal(size=rng.integers(1, 30)), rng.random() < 0.5) for _ in range(60)]
    for serial, segment in enumerate(segments(*episodes, length=10), 1):
        memory.add(segment)
        ids, _ = store.sample(3, 1, rng)
        store.update_priorities(ids, rng.random(3))
        store.update_targets(ids[:2], rng.random((2, 2)), rng.random(2))
        changes = joined(journal.changes(serial))
        assert len(changes.rows["id"]) <= 10 and len(changes.targets["id"]) <= 45
        rows = [
            (piece, n) for piece, n in [*rows, (changes.rows, serial)] if piece["id"][-1] >= changes.oldest_id
        ]
        targets = [
            (piece, n) for piece, n in [*targets, (changes.targets, serial)] if n >= changes.oldest_targets
        ]
        assert sum(len(piece["id"]) for piece, _ in targets) <= 3 * 300

        copy = UnrollMemory(small_config(**settings), SPEC).store
        copy.next_id = changes.next_id
        for piece, number in rows + targets:
            Journal(copy).restore(piece, number)
        for name in ("links", "observation", "legal", "policy", "tree", "saved_in", "size"):
            np.testing.assert_equal(getattr(copy, name), getattr(store, name), name)


@pytest.mark.parametrize("seed", range(5))
def test_a_store_that_changes_while_it_is_saved_is_restored_as_the_save_began(seed):
    rng, memory = np.random.default_rng(seed), UnrollMemory(small_config(capacity=300), SPEC)
    store, journal, pieces = memory.store, Journal(memory.store, stretch=70), []
    coming = iter(segments(*(episode(rng.normal(size=rng.integers(1, 30))) for _ in range(200)), length=10))
    for serial in range(1, 25):
        memory.add(next(coming))
        can_be_sampled, policy, parts = store.priority > 0, store.policy.copy(), []
        for part in journal.changes(serial):
            parts.append(part)
            memory.add(next(coming))
        changes = joined(parts)
        pieces = [(piece, n) for piece, n in pieces if "previous" in piece or n >= changes.oldest_targets]
        pieces += [(changes.rows, serial), (changes.targets, serial)]
        copy = UnrollMemory(small_config(capacity=300), SPEC).store
        copy.next_id = changes.next_id
        for piece, number in sorted(pieces, key=lambda each: "priority" in each[0]):
            Journal(copy).restore(piece, number)
        np.testing.assert_equal((copy.priority > 0, copy.policy), (can_be_sampled, policy))


def test_a_replaced_actors_late_segment_and_grant_are_dropped():
    replay, (first, late) = Replay(small_config(), SPEC), segments(episode([1] * 7), length=4)
    replay.deliver(delivery_of(first))
    replay.deliver(delivery_of(segments(episode([2]))[0]._replace(generation=1)))
    replay.deliver(delivery_of(late))
    assert replay.counters().env_steps == 4
    limiter = RateLimiter(1, warmup=1, lead=1, budget=10)
    assert (limiter.reserve(0, 10), limiter.reserve(1, 10)) == (10, 0)
    limiter.release(0)
    assert limiter.reserve(1, 10) == 10


@pytest.mark.parametrize(("capacity", "oldest"), [(20_000, 7500), (2200, 7800)])
def test_a_window_holds_the_newest_share_of_all_rows(capacity, oldest):
    replay = {"capacity": capacity, "window": 0.25, "alpha": 0}
    memory = UnrollMemory(config_of(replay=replay, self_play={"envs": 1}), SPEC)
    for count, segment in enumerate(segments(episode([1] * 9999), length=100), 1):
        memory.add(segment)
        assert count > 20 or memory.store.size == 100 * count - 1
    assert sorted(shares(memory.store)[0]) == list(range(oldest, 9999))
    assert memory.store.size == 9999 - oldest
