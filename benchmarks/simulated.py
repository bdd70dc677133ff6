"""A large run on the real Ray runtime, with self-play's and the learner's arithmetic replaced by waits.

python benchmarks/simulated.py connect4 --slowdown 8

An actor waits for as long as its steps take on one of this machine's cores. Replay and all messages are real.
`--slowdown` lengthens the waits and the runtime's intervals, so that few cores can carry the real parts.
If no process would then need a whole core at full speed, only the number of cores holds the run back.
"""

import argparse
import contextlib
import json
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
    from muzero.runtime.ray import actors, waiting_room

    waiting_room.TURN_SECONDS *= times
    for name in ("TURN_SECONDS", "_GROUP_SECONDS", "_JOB_SECONDS"):
        setattr(actors, name, times * getattr(actors, name))


def swap_actors(setup: Any, slowdown: float) -> float:
    """Give Ray's actors workers that wait. Return the steps that a real one makes in a second."""
    from muzero.runtime.ray import actors, replay_actors, runner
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
    pace = steps * rates({"": lambda: player.work(job)}, rounds=3)[""]

    class SelfPlayActor(actors.SelfPlayActor):
        def __init__(self, init: Any, replay: Any, shard: Any, number: int, generation: int) -> None:
            slow_down(slowdown)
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
    return pace


def cpu_seconds() -> dict[tuple[str, int], float]:
    found = {("driver", 0): time.process_time()}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            name = process.cmdline()[0].removeprefix("ray::").rpartition("/")[2].partition(".")[0]
            found[name, process.pid] = sum(process.cpu_times()[:2])
    return found


def simulate(options: argparse.Namespace) -> dict[str, Any]:
    usual = for_new_run(make_layer({"env": options.env, "num_actors": 0})).config
    # Each position is learned from as often as in a usual run, and each actor has that run's envs.
    ratio = usual.learner.steps_per_update * BATCH / usual.learner.batch_size
    settings = {"env": options.env, "num_actors": options.actors, "max_env_steps": None}
    settings |= {"learner": {"batch_size": BATCH, "steps_per_update": ratio, "early_updates": 0}}
    settings |= {"self_play.envs": usual.self_play.envs * options.actors, "replay.shards": options.shards}
    setup = for_new_run(make_layer(settings | {"cluster.hang_seconds": 3600}))
    with hosted(setup, "local") as make_runner:
        pace = swap_actors(setup, options.slowdown)
        with contextlib.closing(make_runner(0, None)) as runner:
            for member in runner._members:  # or those that have started would hold up the rest
                runner._ask(member, "__ray_ready__")
            while runner.counters.training_steps < 100:
                runner.advance(True)
            before, started, first = cpu_seconds(), time.monotonic(), runner.counters.training_steps
            while time.monotonic() < started + options.seconds:
                last = runner.counters.training_steps
                while runner.counters.training_steps == last:  # which changes as the learner's turn ends
                    runner.advance(True)
            seconds, updates = time.monotonic() - started, runner.counters.training_steps - first
            after = cpu_seconds()
    busy, cores = updates * UPDATE_SECONDS * options.slowdown / seconds, defaultdict(list)
    for key in before.keys() & after.keys():
        cores[key[0]].append((after[key] - before[key]) / (updates * UPDATE_SECONDS))
    return {
        "env": options.env,
        "slowdown": options.slowdown,
        "shards": setup.config.replay_shards,
        "one_actors_steps": round(pace),
        "steps_needed": round(ratio / UPDATE_SECONDS),
        "learner_busy": round(busy, 2),
        "cores_used": round(sum(map(sum, cores.values())) * busy / options.slowdown, 2),
        "cores_each_at_full_speed": {name: round(max(each), 2) for name, each in sorted(cores.items())},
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
