"""Driving a long job that yields often."""

import time

from muzero.records import Work


def work_for[Result](seconds: float, work: Work[Result]) -> Result | None:
    """Work for about this long. None if the job is not over yet."""
    deadline = time.perf_counter() + seconds
    try:
        while time.perf_counter() < deadline:
            next(work)
    except StopIteration as done:
        return done.value
    return None


def finish[Result](work: Work[Result]) -> Result:
    result = work_for(float("inf"), work)
    assert result is not None
    return result
