"""Envs that step at once, each in its own process. That pays where a step mostly waits."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from muzero.envs.batch import Arrivals, EnvBatch
from muzero.envs.env_process import EnvProcess, Launcher
from muzero.envs.faults import Faults
from muzero.envs.protocol import Step
from muzero.envs.source import EnvSource
from muzero.ops.sampling import draw_seed
from muzero.records import Array


class ProcessBatch(EnvBatch):
    """It plays exactly as an EnvBatch does, until an env fails."""

    def __init__(
        self, source: EnvSource, count: int, rng: np.random.Generator, owner: str, faults: Faults
    ) -> None:
        with contextlib.closing(source.make_with_retries()) as first:  # for its spaces
            super().__init__(first, lambda: EnvProcess(launcher.start(), first), count, rng, owner, faults)
        self._launcher = launcher = Launcher(source)
        self._open.clear()
        self._spare_work: list[Callable[[], object]] = []

    def while_waiting(self, work: Callable[[], object]) -> None:
        self._spare_work.append(work)

    def reset(self, streams: Array, seeds: Sequence[int] | None = None) -> Arrivals:
        seeds = seeds or [draw_seed(self._rng) for _ in streams]
        for env, seed in zip(streams.tolist(), seeds):
            self._env(env).ask("reset", seed)
        return super().reset(streams, seeds)

    def close(self) -> None:
        super().close()
        self._launcher.close()

    def _step_each(self, moves: dict[int, Any], steps: dict[int, Step]) -> None:
        for env, action in moves.items():
            self._open[env].ask("step", action)
        while self._spare_work:
            self._spare_work.pop()()
        super()._step_each(moves, steps)
