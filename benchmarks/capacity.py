"""What a large buffer costs replay.

python benchmarks/capacity.py
"""

import itertools
import json
import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from learner import warmed_up
from timing import rates

from muzero.records import Delivery, Job
from muzero.workers.replay import Replay
from muzero.workers.self_play import SelfPlay

STEPS_BETWEEN_CHECKPOINTS = 30_000


def copies(delivery: Delivery) -> Iterator[Delivery]:
    for serial in itertools.count():
        yield delivery._replace(segment=delivery.segment._replace(serial=serial))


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
        times = [time.perf_counter(), *(time.perf_counter() for _ in replay.changes(serial)[1])]
        longest.append(np.diff(times).max())
    sampled = rates({"": lambda: replay.memory.sample(0, rng)})[""]
    pause = statistics.median(longest[1:])
    return {"capacity": capacity, "sample_ms": round(1e3 / sampled, 3), "pause_ms": round(1e3 * pause, 1)}


def main() -> None:
    for capacity in (200_000, 2_000_000):
        print(json.dumps(pauses(capacity)), flush=True)


if __name__ == "__main__":
    main()
