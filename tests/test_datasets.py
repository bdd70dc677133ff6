"""Learning from logs: what is read, what is refused, and what is learned."""

import gymnasium as gym
import minari
import numpy as np
import pytest
from numpy.testing import assert_equal

import muzero
from muzero import datasets
from muzero.cli import main
from muzero.runs.checkpoints import Checkpoints
from muzero.runtime.feeding import Feeder
from muzero.workers.shard import Shard
from tests import toys
from tests.helpers import metrics, setup_of, summary, toy

NAMES = "observations", "actions", "rewards", "next_observations", "terminations", "truncations"


@pytest.fixture(autouse=True)
def own_datasets(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def log_of(env, steps, rule=None):
    env.action_space.seed(0)
    rows, observation = [], env.reset(seed=0)[0]
    for _ in range(steps):
        action = rule(observation) if rule else env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        rows.append((observation, action, float(reward), following, terminated, truncated))
        observation = env.reset()[0] if terminated or truncated else following
    return dict(zip(NAMES, map(np.array, zip(*rows))))


def saved(tmp_path, log, save=np.savez):
    save(tmp_path / "log.npz", **log)
    return tmp_path / "log.npz"


def fed(path, name="", steps=0, **settings):
    """The shards, after the feeder has given all that is due."""
    setup = setup_of(name, dataset=path, offline=True, **settings)
    feeder = Feeder(setup, 0, None)
    shards = [Shard(setup.config, setup.spec, number) for number in range(setup.config.replay_shards)]
    while due := feeder.next_segment(steps):
        shards[due[0]].feed(due[1])
    return shards


def transitions(shards):
    found = []
    for store in (shard.store for shard in shards):
        slots = np.flatnonzero(store.priority)
        after = store.links.following[slots] % store.capacity
        columns = [store.observation[slots], store.action[after], store.links.reward[after]]
        found.append(np.column_stack([*columns, store.observation[after], store.links.terminal[after]]))
    return sorted(map(tuple, np.concatenate(found).tolist()))


def expected(log):
    return sorted(map(tuple, np.column_stack([log[name] for name in NAMES[:5]]).tolist()))


@pytest.mark.parametrize(("block", "shards"), [(1, 1), (5, 3), (7, 2), (4096, 1)])
def test_replay_gets_each_step_once_however_the_file_is_cut(tmp_path, monkeypatch, block, shards):
    monkeypatch.setattr(datasets, "_BLOCK_STEPS", block)
    log = log_of(gym.wrappers.TimeLimit(gym.make("CartPole-v1"), 15), 200)
    assert log["terminations"].any() and log["truncations"].any()
    found = fed(saved(tmp_path, log), num_actors=3, replay={"shards": shards})
    assert transitions(found) == expected(log) and all(shard.store.size > 30 for shard in found)


def test_a_log_as_people_save_it_is_read_like_a_clean_one(tmp_path):
    log = log_of(toys.Counting(), 50)
    untidy = {name: np.asfortranarray(array, np.float64) for name, array in log.items()}
    untidy |= {
        "rewards": log["rewards"][:, None],
        "actions": np.float32(log["actions"][:, None]),
        "notes": np.array(["unused"]),
    }
    assert transitions(fed(saved(tmp_path, untidy, np.savez_compressed))) == expected(log)


def test_a_log_larger_than_replay_streams_through_it_and_goes_round(tmp_path):
    path = saved(tmp_path, log := log_of(toys.Counting(), 2100))
    seen = [transitions(fed(path, steps=steps, replay={"capacity": 600})) for steps in range(0, 2800, 400)]
    assert max(map(len, seen)) < 600 and set().union(*seen) == set(expected(log))
    assert set(seen[0]) & set(seen[-1])


def test_a_feeder_goes_on_where_it_was_saved(tmp_path):
    path = saved(tmp_path, log_of(toys.Counting(), 700))
    setup = setup_of("", dataset=path, offline=True, replay={"capacity": 900})
    first = Feeder(setup, 0, None)
    for _ in range(5):
        first.next_segment(0)
    second = Feeder(setup, 1, first.state_dict())
    for _ in range(5):
        assert_equal(second.next_segment(0)[1].rows, first.next_segment(0)[1].rows)


def changed(name, row, value):
    def change(log):
        log[name] = log[name].astype(np.float64)
        log[name][row] = value

    return change


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda log: log.pop("rewards"), "no array 'rewards'"),
        (lambda log: log.update(terminals=log.pop("terminations")), "Did you mean 'terminals'"),
        (lambda log: log.update(actions=log["actions"][:-1]), "actions has 29 rows .* row 29 is missing"),
        (
            lambda log: log.update(next_observations=np.roll(log["next_observations"], 1, 0)),
            r"next_observations\[0\]",
        ),
        (lambda log: log.update(actions=np.array(["left"] * 30)), "actions must be numbers"),
        (lambda log: log.update(actions=np.array([{}] * 30)), "actions must be numbers"),
        (lambda log: log.update(actions=np.zeros((30, 2), int)), r"actions\[0\] has shape \(2,\)"),
        (
            lambda log: log.update(
                action_masks=np.arange(2) != (log["actions"][:, None] + (np.arange(30) != 9)[:, None]) % 2
            ),
            r"actions\[9\] .* mask",
        ),
        (changed("observations", 17, np.nan), r": observations\[17\] .* NaN"),
        (changed("next_observations", 6, np.inf), r"next_observations\[6\] .* NaN or infinite"),
        (changed("rewards", 3, np.nan), r"rewards\[3\]"),
        (changed("actions", 21, 2), r"actions\[21\] is 2., which is not in Discrete\(2\)"),
        (changed("actions", 4, 0.5), r"actions\[4\]"),
        (changed("terminations", 2, 0.5), r"terminations\[2\]"),
    ],
)
def test_a_fault_is_refused_with_its_array_and_row(tmp_path, monkeypatch, change, words):
    monkeypatch.setattr(datasets, "_BLOCK_STEPS", 8)
    change(log := log_of(toys.Counting(), 30))
    with pytest.raises(muzero.InputError, match=words):
        muzero.train(toy("Counting"), dataset=saved(tmp_path, log), run_dir=tmp_path / "run", num_actors=0)
    assert not (tmp_path / "run").exists()


def test_other_mistakes_are_named(tmp_path):
    log = log_of(toys.Aim(), 30)
    path = saved(
        tmp_path, log | {"actions": log["actions"] + np.float32([0, -9]) * (np.arange(30) == 5)[:, None]}
    )
    (tmp_path / "text.npz").write_text("observations,actions")
    for settings, words in [
        ({"env": toy("Aim"), "dataset": path}, r"actions\[5\] .* not in Box"),
        ({"env": "cartpole", "dataset": path}, r"observations\[0\] does not fit"),
        ({"dataset": path}, "pass --offline"),
        ({"env": "cartpole", "offline": True}, "need a dataset"),
        ({"dataset": path, "offline": True, "algorithm": "ppo"}, "muzero or stochastic-muzero"),
        ({"dataset": tmp_path / "text.npz", "offline": True}, "Cannot read .* .npz"),
        ({"dataset": tmp_path / "none.npz", "offline": True}, "No such file"),
        ({"dataset": "minari:none-v0", "offline": True}, "no Minari dataset"),
    ]:
        with pytest.raises(muzero.InputError, match=words):
            muzero.train(run_dir=tmp_path / "run", num_actors=0, **settings)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("Alternating", 3), ("Aim", -1)])
def test_random_play_teaches_the_best_with_no_env(tmp_path, name, least):
    """A constant agent gets at most 2 and -2."""
    path, run = saved(tmp_path, log_of(getattr(toys, name)(), 2000)), tmp_path / "run"
    steps = 3000 if name == "Alternating" else 1800
    result = muzero.train(dataset=path, offline=True, run_dir=run, num_actors=0, max_env_steps=steps // 2)
    assert (result.env_steps, result.best_return) == (0, None) and "no env" in result.why_no_score
    path.unlink()  # replay holds all of it
    assert muzero.train(resume=run, max_env_steps=steps).logged_steps == steps
    assert muzero.evaluate(run, 20, env=toy(name)).mean_return >= least
    with pytest.raises(muzero.InputError, match="Name an env"):
        muzero.evaluate(run)
    with pytest.raises(muzero.InputError, match="the run learned"):
        muzero.evaluate(run, env=toy("Dials"))


def test_a_resume_reads_the_log_again_if_replay_is_damaged_and_takes_no_other(tmp_path):
    path, run = saved(tmp_path, log_of(toys.Counting(), 300)), tmp_path / "run"
    muzero.train(dataset=path, offline=True, run_dir=run, num_actors=0, max_env_steps=100)
    for file in run.glob("checkpoints/rows-*"):
        file.write_bytes(b"")
    assert muzero.train(resume=run, max_env_steps=200).replay_size == 300
    with pytest.raises(muzero.InputError, match="dataset cannot change"):
        muzero.train(resume=run, dataset=path.rename(tmp_path / "other.npz"))


def test_a_log_that_was_rewritten_in_place_is_refused(tmp_path):
    log, run = log_of(toys.Counting(), 3000), tmp_path / "run"
    settings = {"offline": True, "num_actors": 0, "replay.capacity": 1000}
    muzero.train(dataset=saved(tmp_path, log), run_dir=run, max_env_steps=100, **settings)
    saved(tmp_path, log | {"rewards": log["rewards"] + 1})
    with pytest.raises(muzero.InputError, match="has changed since"):
        muzero.train(resume=run, max_env_steps=200)
    saved(tmp_path, log | {"notes": np.zeros(1)})
    assert muzero.train(resume=run, max_env_steps=200).logged_steps == 200


def test_weights_that_learned_other_bounds_are_not_taken_online(tmp_path):
    log = log_of(gym.make("Pendulum-v1"), 50)
    path, common = (
        saved(tmp_path, log | {"actions": log["actions"] / 2}),
        {"num_actors": 0, "max_env_steps": 1},
    )
    muzero.train(dataset=path, offline=True, run_dir=tmp_path / "a", **common)
    with pytest.raises(muzero.InputError, match="the dataset's actions"):
        muzero.train("pendulum", init_from=tmp_path / "a", run_dir=tmp_path / "b", **common)


def test_a_run_goes_on_online_and_counts_only_the_envs_steps(tmp_path):
    path, run = saved(tmp_path, log_of(toys.Counting(), 1000)), tmp_path / "run"
    result = muzero.train(toy("Counting"), dataset=path, run_dir=run, num_actors=0, max_env_steps=200)
    assert (result.logged_steps, result.env_steps, result.replay_size) == (1000, 200, 1200)
    assert max(line["training_steps"] for line in metrics(run) if not line["env_steps"]) > 40


@pytest.mark.slow
def test_shards_on_ray_are_fed_by_the_driver(tmp_path, start):
    path, run = saved(tmp_path, log_of(toys.Counting(), 1000)), tmp_path / "run"
    options = ["--num-actors", 2, "--replay.shards", 2, "--max-env-steps", 200, "--run-dir", run]
    process = start("--env", toy("Counting"), "--dataset", path, *options)
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    assert [summary(run)[name] for name in ("logged_steps", "env_steps", "replay_size")] == [1000, 200, 1200]
    assert all(shard["size"] > 100 for shard in Checkpoints(run).latest().state["replay"]["shards"])


def test_recorded_episodes_are_the_scored_ones_and_can_be_learned_from(tmp_path):
    """With nested observations, masks, actions that start at 5, and episodes that only the run cuts."""
    run, limit = tmp_path / "run", {"env.max_episode_steps": 6}
    muzero.train(toy("Masked"), run_dir=run, num_actors=0, max_env_steps=1, **limit)
    assert main(["evaluate", str(run), "--episodes", "20", "--record", "toys/masked-v0"]) == 0
    episodes = list(minari.load_dataset("toys/masked-v0").iterate_episodes())
    assert [(each.rewards.sum(), each.truncations[-1]) for each in episodes] == [(6, True)] * 20
    for each in episodes:
        assert (each.infos["action_mask"].argmin(1) == each.observations["place"] + 1).all()
        assert (each.actions != each.observations["place"][:-1] + 6).all()
    (store,) = (shard.store for shard in fed("minari:toys/masked-v0"))
    assert store.size == 120 and (store.legal[:140].sum(1) == 2).all()
    with pytest.raises(muzero.InputError, match="already"):
        muzero.evaluate(run, 1, record="toys/masked-v0")
    assert minari.load_dataset("toys/masked-v0").total_episodes == 20


def test_a_log_of_an_env_with_masks_needs_them(tmp_path):
    log = log_of(gym.make("Taxi-v4"), 20)
    with pytest.raises(muzero.InputError, match="has action masks"):
        muzero.train("Taxi-v4", dataset=saved(tmp_path, log), run_dir=tmp_path / "run", num_actors=0)


class MaskedByMethod(toys.Counting):
    def step(self, action):
        assert action == 1
        return super().step(action)

    def action_masks(self):
        return np.arange(self.action_space.n) == 1


def test_a_mask_method_is_obeyed_and_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))
    run = muzero.train(MaskedByMethod, run_dir=tmp_path / "run", num_actors=0, max_env_steps=50)
    assert not run.env_errors
    muzero.evaluate(tmp_path / "run", 2, record="masked-v0")
    masks = next(minari.load_dataset("masked-v0").iterate_episodes()).infos["action_mask"]
    assert (masks == MaskedByMethod().action_masks()).all()
