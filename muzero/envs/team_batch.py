"""Envs of several agents played in step: a stream for each seat, which rests once its agent has finished."""

import functools
from typing import Any

import numpy as np

from muzero.envs.batch import RAISED, Arrivals, EnvBatch, Episode
from muzero.envs.faults import Faults
from muzero.envs.process_batch import ProcessBatch
from muzero.envs.protocol import Step, View
from muzero.envs.source import EnvSource
from muzero.jobs import pulse
from muzero.records import Array


def make_batch(
    source: EnvSource,
    count: int,
    rng: np.random.Generator,
    owner: str,
    faults: Faults | None = None,
    in_processes: bool = False,
    **options: Any,
) -> EnvBatch:
    faults = faults or Faults.for_a_run(count)
    if in_processes and count > 1:
        return ProcessBatch(source, count, rng, owner, faults)
    first, make = source.make_with_retries(**options), functools.partial(source.make, **options)
    kind = TeamBatch if first.spec.agents else EnvBatch
    return kind(first, make, count, rng, owner, faults)


class TeamBatch(EnvBatch):
    def acting(self, envs: Array) -> Array:
        return np.array(
            [self._size * env + seat for env in envs.tolist() for seat in self._open[env].playing]
        )

    def so_far(self, env: int) -> Episode:
        score, statistics = self._open[env].results()
        return Episode(env, score, self.lengths.item(env), statistics, cut=True)

    def _begin(self, stream: int, seed: int) -> dict[int, View]:
        """In the middle of an episode, the stream is an agent that has joined."""
        env, seat = divmod(stream, self._size)
        team = self._env(env)
        seats = [seat] if self.lengths[env] else team.start(seed)
        return {self._size * env + each: team.seats[each].reset(seed) for each in seats}

    def _step_each(self, moves: dict[int, Any], steps: dict[int, Step]) -> None:
        by_env: dict[int, dict[int, Any]] = {}
        for stream, action in moves.items():
            by_env.setdefault(stream // self._size, {})[stream % self._size] = action
        for env, chosen in by_env.items():
            pulse.beat()
            team, first = self._open[env], self._size * env
            try:
                joined = team.advance(chosen)
                steps |= {first + seat: team.seats[seat].step(action) for seat, action in chosen.items()}
                self._to_reset += [first + seat for seat in joined]
            except RAISED as error:
                self._break(env, error)
            self.steps += 1

    def _count(self, arrivals: Arrivals, steps: dict[int, Step]) -> None:
        for env in dict.fromkeys(stream // self._size for stream in steps):
            if team := self._open.get(env):
                self.lengths[env] += 1
                if not team.playing:
                    self._over[env] = self.so_far(env)._replace(cut=team.was_cut)
