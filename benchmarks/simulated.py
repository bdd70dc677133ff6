"""A large run on the real Ray runtime, with self-play's and the learner's arithmetic replaced by waits.

python benchmarks/simulated.py connect4 --slowdown 8

An actor waits for as long as its steps take on one of this machine's cores. Replay and all messages are real.
`--slowdown` lengthens the waits, so that few cores can carry the real parts. The cores that each process
would need at full speed are then upper bounds, since polling is not slowed down.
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


def waiting_actors(setup: Any, slowdown: float) -> tuple[dict[str, type], float]:
    """Ray's actors, with their workers swapped; and the steps that a real one makes in a second."""
    from muzero.runtime.ray import actors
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
        def __init__(
            self, init: Any, replay: Any, storage: Any, shard: Any, number: int, generation: int
        ) -> None:
            self._replay, self._storage, self._shard, self._generation = replay, storage, shard, generation
            self._worker, self._job = WaitingPlayer(number, generation, recorded, slowdown / pace), None

    class LearnerActor(actors.LearnerActor):
        def start(self, *arguments: Any) -> str:
            with mock.patch("muzero.workers.learner.Learner") as kind:
                kind.return_value = WaitingLearner(weights, slowdown * UPDATE_SECONDS)
                return super().start(*arguments)

    return {"SelfPlayActor": SelfPlayActor, "LearnerActor": LearnerActor}, pace


def cpu_seconds() -> dict[tuple[str, int], float]:
    found = {("driver", 0): time.process_time()}
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            name = process.cmdline()[0].removeprefix("ray::").rpartition("/")[2].partition(".")[0]
            found[name, process.pid] = sum(process.cpu_times()[:2])
    return found


def simulate(options: argparse.Namespace) -> dict[str, Any]:
    usual = for_new_run(make_layer({"env": options.env})).config
    # Each position is learned from as often as in a usual run, and each actor has that run's envs.
    ratio = usual.learner.steps_per_update * BATCH / usual.learner.batch_size
    settings = {"env": options.env, "num_actors": options.actors, "max_env_steps": None}
    settings |= {"learner": {"batch_size": BATCH, "steps_per_update": ratio, "early_updates": 0}}
    settings |= {"self_play.envs": usual.self_play.envs * options.actors, "replay.shards": options.shards}
    setup = for_new_run(make_layer(settings))
    with hosted(setup, "local") as make_runner:
        from muzero.runtime.ray import actors

        swapped, pace = waiting_actors(setup, options.slowdown)
        with mock.patch.multiple(actors, **swapped), contextlib.closing(make_runner(0, None)) as runner:
            heard = set()
            while len(heard) <= options.actors or runner.counters.training_steps < 100:
                heard |= {each.actor for each in runner.advance(True)}
            before, started, counters = cpu_seconds(), time.monotonic(), runner.counters
            while time.monotonic() < started + options.seconds:
                runner.advance(True)
            after, seconds = cpu_seconds(), time.monotonic() - started
            updates = runner.counters.training_steps - counters.training_steps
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
