"""A large run on the real Ray runtime, with self-play's and the learner's arithmetic replaced by waits.

python benchmarks/simulated.py connect4 --slowdown 8

An actor waits for as long as its steps take on one of this machine's cores. Replay and all messages are real.
`--slowdown` lengthens the waits and the runtime's intervals, so that few cores can carry the real parts.
If no process would then need a whole core at full speed, only the number of cores holds the run back.
"""

import argparse
import contextlib
import json
import pickle
import statistics
import time
from collections import defaultdict
from typing import Any
from unittest import mock

import numpy as np
import psutil
from timing import rates

from muzero.config.layers import make_layer
from muzero.records import Job, Priorities, Reanalysis, Report, Weights
from muzero.runtime.hosting import hosted
from muzero.runtime.resolve import for_new_run

BATCH, UPDATE_SECONDS = 1024, 0.01
LOAD = 0.8  # of the actors, at most


class WaitingPlayer:
    """Sends one recorded segment again and again."""

    weights_step, steps_under_way = -1, 0

    def __init__(self, actor: int, generation: int, recorded: Any, step_seconds: float) -> None:
        self.actor, self._recorded, self._step_seconds = actor, recorded, step_seconds
        self._segment = recorded.segment._replace(actor=actor, generation=generation, serial=-1)

    def load(self, weights: Weights | None) -> None:
        self.weights_step = weights.training_step if weights else self.weights_step

    def work(self, job: Job) -> tuple[Any, Report]:
        times = max(job.steps // self._recorded.steps, 1)
        time.sleep(seconds := times * self._recorded.steps * self._step_seconds)
        rows = self._recorded.segment.rows
        rows = rows._make(np.concatenate([column] * times) for column in rows)
        self._segment = self._segment._replace(serial=self._segment.serial + 1, rows=rows)
        ids = job.reanalysis.ids if job.reanalysis else []
        found = (
            Reanalysis(ids, rows.policy[[-1] * len(ids)], rows.value[[-1] * len(ids)]) if len(ids) else None
        )
        delivery = self._recorded._make([self._segment, found, times * self._recorded.steps])
        return delivery, Report("self_play", self.actor, {"busy": [seconds]})

    def salvage(self) -> None:
        return None


class WaitingLearner:
    def __init__(self, weights: Weights, seconds: float) -> None:
        self._weights, self._seconds, self.step = weights, seconds, 0

    def learn(self, batches: list[Any]) -> tuple[list[Priorities], Report]:
        time.sleep(seconds := len(batches) * self._seconds)
        self.step += len(batches)
        updates = [Priorities(batch.ids, np.random.rand(len(batch.ids))) for batch in batches]
        return updates, Report("learner", samples={"busy": [seconds]})

    def weights(self) -> Weights:
        return self._weights._replace(training_step=self.step)


def slow_down(times: float) -> None:
    from muzero.runtime.ray import actors, replay_actors, runner, settling

    for module in (actors, replay_actors, runner, settling):
        for name in {"TURN_SECONDS", "_GROUP_SECONDS", "_JOB_SECONDS", "_POLL_SECONDS"} & vars(module).keys():
            setattr(module, name, times * getattr(module, name))


def real_work(setup: Any) -> tuple[Weights, Any, float]:
    """Weights, a delivery, and the steps that an actor makes in a second."""
    from muzero.workers.learner import Learner
    from muzero.workers.self_play import SelfPlay
    from muzero.workers.shard import Shard

    config, spec, source = setup
    weights, player, shard = (
        Learner(config, spec).weights(),
        SelfPlay(config, source, 0, 0),
        Shard(config, spec),
    )
    player.load(weights)
    steps = config.envs_of(0) * config.self_play.segment_steps
    for _ in range(20):
        shard.add(recorded := player.work(Job(steps, 0, None))[0])
    job = shard.with_reanalysis(Job(steps, 1, None))
    return weights, recorded, steps * rates({"": lambda: player.work(job)}, rounds=3)[""]


def swap_actors(weights: Weights, recorded: Any, pace: float, slowdown: float) -> None:
    """Give Ray's actors workers that wait."""
    from muzero.runtime.ray import actors, replay_actors, runner, settling

    class SelfPlayActor(actors.SelfPlayActor):
        def __init__(self, init: Any, replay: Any, shard: Any, number: int, generation: int) -> None:
            slow_down(slowdown)
            self._turn_seconds = settling.players_turn_seconds(pickle.loads(init[2]).config)
            self._replay, self._shard, self._generation = replay, shard, generation
            self._worker, self._grant = WaitingPlayer(number, generation, recorded, slowdown / pace), None

    class LearnerActor(actors.LearnerActor):
        def start(self, *arguments: Any) -> str:
            slow_down(slowdown)
            with mock.patch("muzero.workers.learner.Learner") as kind:
                kind.return_value = WaitingLearner(weights, slowdown * UPDATE_SECONDS)
                return super().start(*arguments)

    class ReplayActor(replay_actors.ReplayActor):
        def __init__(self, *arguments: Any) -> None:
            slow_down(slowdown)
            super().__init__(*arguments)

    actors.SelfPlayActor, actors.LearnerActor, runner.ReplayActor = SelfPlayActor, LearnerActor, ReplayActor
    slow_down(slowdown)


def cpu_seconds() -> dict[tuple[str, int], float]:
    found = {("driver", 0): time.process_time()}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            name = process.cmdline()[0].removeprefix("ray::").rpartition("/")[2].partition(".")[0]
            found[name, process.pid] = sum(process.cpu_times()[:2])
    return found


def cores_used(work: Any) -> tuple[dict[tuple[str, int], float], float]:
    """By each process; and the seconds that `work` took."""
    before, started = cpu_seconds(), time.monotonic()
    work()
    seconds, after = time.monotonic() - started, cpu_seconds()
    return {key: (after[key] - before[key]) / seconds for key in before.keys() & after.keys()}, seconds


def train(runner: Any, seconds: float) -> None:
    """Until one of the learner's turns ends, which is when its updates are counted."""
    deadline, last = time.monotonic() + seconds, runner.counters.training_steps
    while time.monotonic() < deadline or runner.counters.training_steps == last:
        last = runner.counters.training_steps
        runner.advance(True)


def simulate(options: argparse.Namespace) -> dict[str, Any]:
    usual = for_new_run(make_layer({"env": options.env, "num_actors": 0}))
    weights, recorded, pace = real_work(usual)
    # Each position is learned from as often as in a usual run, or more often if actors cannot supply that.
    ratio = usual.config.learner.steps_per_update * BATCH / usual.config.learner.batch_size
    ratio = min(ratio, round(LOAD * options.actors * pace * UPDATE_SECONDS))
    settings = {
        "env": options.env,
        "num_actors": options.actors,
        "max_env_steps": None,
        "learner": {"batch_size": BATCH, "steps_per_update": ratio, "early_updates": 0},
        "self_play": {
            "envs": usual.config.self_play.envs * options.actors,
            "reanalyse": usual.config.self_play.reanalyse,
        },
        "replay.shards": options.shards,
        "cluster.hang_seconds": 3600,
    }
    setup, slowdown = for_new_run(make_layer(settings)), options.slowdown
    with hosted(setup, "local") as make_runner:
        swap_actors(weights, recorded, pace, slowdown)
        with contextlib.closing(make_runner(0, None)) as runner:
            for member in runner._members:  # or those that have started would hold up the rest
                runner._ask(member, "__ray_ready__")
            idle, _ = cores_used(lambda: time.sleep(10))  # which does not grow with the speed
            while runner.counters.training_steps < 30:
                train(runner, 0)
            first = runner.counters.training_steps
            used, seconds = cores_used(lambda: train(runner, options.seconds))
            updates = runner.counters.training_steps - first
    busy, cores = updates * UPDATE_SECONDS * slowdown / seconds, defaultdict(list)
    for key in used.keys() & idle.keys():
        cores[key[0]].append(idle[key] + (used[key] - idle[key]) * slowdown / busy)
    return {
        "env": options.env,
        "slowdown": slowdown,
        "shards": setup.config.replay_shards,
        "one_actors_steps": round(pace),
        "steps_per_update": ratio,
        "learner_busy": round(busy, 2),
        "cores_used": round(sum(used.values()), 2),
        "cores_each_at_full_speed": {
            name: round(statistics.fmean(each), 2) for name, each in sorted(cores.items())
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("env")
    parser.add_argument("--actors", type=int, default=64)
    parser.add_argument("--shards", type=int)
    parser.add_argument("--slowdown", type=float, default=1)
    parser.add_argument("--seconds", type=float, default=30)
    print(json.dumps(simulate(parser.parse_args())))


if __name__ == "__main__":
    main()
