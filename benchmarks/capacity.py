"""The most that replay and storage serve through Ray under synthetic load, and what a large buffer costs.

python benchmarks/capacity.py lunarlander connect4 pong
"""

import argparse
import itertools
import json
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from learner import GROUP, warmed_up
from timing import rates

from muzero.config.layers import Layer, as_layer, stack
from muzero.records import Delivery, Job, Priorities
from muzero.runtime.ray.start import ray_session
from muzero.usercode.shipping import pack_user_code
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay

IN_FLIGHT = 16
STEPS_BETWEEN_CHECKPOINTS = 30_000


def copies(delivery: Delivery) -> Iterator[Delivery]:
    for serial in itertools.count():
        yield delivery._replace(segment=delivery.segment._replace(serial=serial))


def served(env: str) -> dict[str, Any]:
    """Each actor here has all the envs of the usual run."""
    import ray

    from muzero.runtime.ray import actors as ray_actors

    setup, learner, replay = warmed_up(env, max_env_steps=None)
    config, rng = setup.config, np.random.default_rng(0)
    steps, weights = config.total_envs * config.self_play.segment_steps, learner.weights()
    player = SelfPlay(config, setup.source, 0, 0)
    player.load(weights)
    job = Job(steps, 0, replay.memory.request_reanalysis(steps, rng))
    deliveries, batches = copies(player.work(job)[0]), [replay.memory.sample(0, rng)] * GROUP

    def start(kind: type, steps_per_update: float = 1.0) -> Any:
        unlimited = stack(as_layer(config), Layer({"learner.steps_per_update": steps_per_update}))
        init = None, pack_user_code(), ray.cloudpickle.dumps(setup._replace(config=unlimited))
        return ray.remote(kind).options(num_cpus=0).remote(init)

    writer, reader = start(ray_actors.ReplayActor, 1e9), start(ray_actors.ReplayActor, 1e-9)
    storage = start(ray_actors.StorageActor)
    state = replay.snapshot(1)[0] | {"next_id": 0, "steps_per_update": 1e9}
    ray.get([writer.load_state_dict.remote(state, 1), storage.publish.remote(weights)])
    ray.get([reader.trade_play.remote(0, 0, next(deliveries)) for _ in range(5000 // steps + 1)])
    priorities = [Priorities(batch.ids, batch.weight) for batch in batches]
    calls = {
        "inserts": lambda: writer.trade_play.remote(0, 0, next(deliveries)),
        "batches": lambda: (reader.learned.remote(priorities), reader.next_batches.remote(GROUP))[1],
        "fetches": lambda: storage.fetch_pickled.remote(0),
    }
    jobs = {
        name: lambda call=call: ray.get([call() for _ in range(IN_FLIGHT)]) for name, call in calls.items()
    }
    found = rates(
        {**jobs, "plays": lambda: player.work(job), "updates": lambda: learner.learn(batches)}, rounds=3
    )
    inserts, fetches, sampled = (IN_FLIGHT * found[name] for name in ("inserts", "fetches", "batches"))
    sampled, updates_due = GROUP * sampled, steps / config.learner.steps_per_update
    segments = {
        "replay": 1 / (1 / inserts + updates_due / sampled),
        "storage": fetches,
        "learner": GROUP * found["updates"] / updates_due,
    }
    return {
        "env": env,
        "inserted_steps": round(inserts * steps),
        "batches": round(sampled),
        "weight_fetches": round(fetches),
        "one_actors_steps": round(found["plays"] * steps),
        "actors_fed": {part: round(rate / found["plays"], 1) for part, rate in segments.items()},
    }


def pauses(capacity: int) -> dict[str, Any]:
    """Of a full LunarLander buffer: milliseconds to sample, and the longest that a checkpoint holds it up."""
    (config, spec, source), learner, _ = warmed_up(
        "lunarlander", max_env_steps=None, **{"replay.capacity": capacity}
    )
    replay, player, rng = Replay(config, spec), SelfPlay(config, source, 0, 0), np.random.default_rng(0)
    player.load(learner.weights())
    deliveries, longest = copies(player.work(Job(1000, 0, None))[0]), []
    for serial, steps in enumerate([capacity, *[STEPS_BETWEEN_CHECKPOINTS] * 5], 1):
        for delivery in itertools.islice(deliveries, steps // 1000):
            replay.deliver(delivery)
        draws = int(STEPS_BETWEEN_CHECKPOINTS * config.learner.batch_size / config.learner.steps_per_update)
        replay.store.update_priorities(replay.store.sample(draws, 1.0, rng)[0], rng.random(draws))
        times = [time.perf_counter(), *(time.perf_counter() for _ in replay.snapshot(serial)[1])]
        longest.append(np.diff(times).max())
    sampled = rates({"": lambda: replay.memory.sample(0, rng)})[""]
    pause = statistics.median(longest[1:])
    return {"capacity": capacity, "sample_ms": round(1e3 / sampled, 3), "pause_ms": round(1e3 * pause, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("envs", nargs="*", default=["lunarlander", "connect4", "pong"])
    envs = parser.parse_args().envs
    for capacity in (200_000, 2_000_000):
        print(json.dumps(pauses(capacity)), flush=True)
    with ray_session(None):
        for env in envs:
            print(json.dumps(served(env)), flush=True)


if __name__ == "__main__":
    main()
