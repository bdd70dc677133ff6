"""Rates that can be compared: rivals take turns, so that a busy moment slows them all."""

import statistics
import time
from collections.abc import Callable, Mapping


def rates(
    jobs: Mapping[str, Callable[[], object]], seconds: float = 0.2, rounds: int = 5
) -> dict[str, float]:
    """Calls per second of each job, warm: the median of several rounds."""
    measured: dict[str, list[float]] = {name: [] for name in jobs}
    for job in [*jobs.values()] * 4:
        job()
    for _ in range(rounds):
        for name, job in jobs.items():
            started, calls = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - started) < seconds:
                job()
                calls += 1
            measured[name].append(calls / elapsed)
    return {name: statistics.median(values) for name, values in measured.items()}
