"""Envs whose steps mostly wait."""

import contextlib
import time

import numpy as np
import psutil
import pytest
from numpy.testing import assert_equal

import muzero
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.usercode.importing import reference_to
from tests.helpers import quirk, setup_of, summary, wait_for
from tests.quirks import Dying, Gathering, Signal
from tests.rays import alive, family_of


def batch_of(env, count, in_processes):
    source = setup_of(env)[2] if isinstance(env, str) else env
    return contextlib.closing(make_batch(source, count, np.random.default_rng(0), "test", None, in_processes))


def play(envs, steps):
    seen, every = [envs.begin()], np.arange(envs.count)
    for _ in range(steps):
        arrivals, ended, episodes = envs.step(every, every % 2)
        seen += [arrivals, episodes, envs.reset(ended) if len(ended) else None]
    return seen


def source_of(factory):
    return EnvSource(setup_of(quirk("Signal")).config.env.model_copy(update={"id": reference_to(factory)}))


@pytest.mark.slow
def test_they_step_at_once_and_play_as_they_would_in_turn(tmp_path):
    with batch_of(source_of(lambda: Gathering(tmp_path, 5)), 5, True) as apart:
        found = play(apart, 6)
    with batch_of(quirk("Signal"), 5, False) as together:
        assert_equal(found, play(together, 6))


@pytest.mark.slow
def test_a_crash_costs_one_episode_and_forks_draw_their_own_numbers():
    before = set(psutil.Process().children(recursive=True))
    with batch_of(source_of(Dying), 12, True) as envs:
        seen = play(envs, 12)
        errors = envs.faults.take()
    assert len(np.unique(seen[0].observation)) == 24
    episodes = [episode for each in seen[2::3] for episode in each]
    assert {(each.env % 2, each.broken, each.length) for each in episodes} == {(0, False, 4), (1, True, 2)}
    kinds = {error.split("' ")[1].split(" (")[0] for error in errors}
    assert len(errors) == 24 and kinds == {"ended its process", "raised ZeroDivisionError: division by zero"}
    assert not alive(set(psutil.Process().children(recursive=True)) - before)


class Busy(Signal):
    def step(self, action):
        until = time.process_time() + 0.001
        while time.process_time() < until:
            pass
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "settings", "expected"),
    [
        (quirk("Sluggish"), {"env.kwargs": {"seconds": 0.025}}, (True, 32)),
        (quirk("Sluggish"), {"env.kwargs": {"seconds": 0.025}, "algorithm": "a2c"}, (True, 16)),
        (quirk("Sluggish"), {"env.kwargs": {"seconds": 0.025}, "num_actors": 0}, (False, 16)),
        (Busy, {}, (False, 16)),
    ],
)
def test_launch_tells_waiting_from_work(env, settings, expected):
    config, _, source = setup_of(env, has_actors=True, **settings)
    assert (config.self_play.env_processes, config.self_play.envs) == expected
    assert any("mostly waits" in line for line in source.inferred) == expected[0]


@pytest.mark.slow
def test_more_waiting_envs_do_not_ask_more_of_the_learner():
    slow = {"env.kwargs": {"seconds": 0.025}, "has_actors": True}
    configs = [setup_of(quirk("Sluggish"), self_play={"envs": envs}, **slow).config for envs in (8, 32, 64)]
    assert [config.learner.steps_per_update for config in configs] == [8, 8, 16]
    slower = setup_of(quirk("Sluggish"), self_play={"envs": 64}, **slow | {"env.kwargs": {"seconds": 0.2}})
    assert slower.config.learner.steps_per_update == 8  # the learner keeps up as it is


def lucky(observation):
    return int(observation[0])


@pytest.mark.slow
def test_one_is_learned_on_ray_beside_a_baseline_and_a_kill_leaves_no_process(tmp_path, start):
    env = ["--env", quirk("Sluggish"), "--env.kwargs", "{seconds=0.02}", "--num-actors", 1]
    env += ["--self-play.envs", 12, "--evaluation.envs", 10, "--evaluation.interval", 400]
    process = start(*env, "--run-dir", tmp_path, "--checkpoint.seconds", 0.5)
    wait_for(lambda: summary(tmp_path).get("best_return") == 4, process)
    family = family_of(process)
    process.kill()
    assert len(family) > 12 + 10
    wait_for(lambda: not alive(family), seconds=20)
    score = muzero.evaluate(tmp_path, 8, opponent=lucky, trust=True)
    assert score.mean_return == 4 and list(score.baselines.values()) == [4]


@pytest.mark.slow
def test_a_hung_env_ends_though_the_launchers_first_process_is_killed(tmp_path):
    """As Ray does when it dismisses an actor."""
    source = setup_of(quirk("Sluggish"), env={"kwargs": {"seconds": 0}})[2]
    source.settings = source.settings.model_copy(update={"kwargs": {"seconds": 10_000}})
    with batch_of(source, 2, True) as envs:
        envs.begin()
        envs._open[0].ask("step", 0)
        family = family_of(first := envs._launcher._process)
        first.kill()
    assert len(family) == 3
    wait_for(lambda: not alive(family), seconds=20)
