"""Envs of several agents played in step: a stream for each seat, which rests once its agent has finished."""

from typing import Any, cast

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.batch import Arrivals, EnvBatch, Episode
from muzero.envs.source import EnvSource
from muzero.envs.team_env import TeamEnv
from muzero.ops.sampling import draw_seed
from muzero.records import Array


def make_batch(
    source: EnvSource, count: int, rng: np.random.Generator, owner: str, **options: Any
) -> EnvBatch:
    envs = [source.make(**options) for _ in range(count)]
    if isinstance(envs[0], TeamEnv):
        return TeamBatch(cast(list[TeamEnv], envs), source.settings, rng, owner)
    return EnvBatch(envs, source.settings, rng, owner)


class TeamBatch(EnvBatch):
    def __init__(
        self, teams: list[TeamEnv], settings: EnvSettings, rng: np.random.Generator, owner: str
    ) -> None:
        super().__init__([seat for team in teams for seat in team.seats], settings, rng, owner)
        self.spec, self._teams, self._size = teams[0].spec, teams, len(teams[0].seats)
        self._over = set(range(len(teams)))

    @property
    def first(self) -> TeamEnv:
        return self._teams[0]

    def streams_of(self, envs: Array) -> Array:
        return (self._size * envs[:, None] + np.arange(self._size)).ravel()

    def acting(self, envs: Array) -> Array:
        return np.array(
            [self._size * env + seat for env in envs.tolist() for seat in self._teams[env].playing]
        )

    def reset(self, envs: Array) -> Arrivals:
        """A stream of an env that is over starts that env again; any other is an agent that has joined."""
        streams = [stream for stream in envs.tolist() if stream // self._size not in self._over]
        for env in sorted(self._over.intersection((envs // self._size).tolist())):
            self._over.remove(env)
            seats = self._call(self._size * env, self._teams[env].start, draw_seed(self._rng))
            streams += [self._size * env + seat for seat in seats]
        return super().reset(np.array(streams))

    def step(
        self, envs: Array, actions: Array, memory: Array | None = None
    ) -> tuple[Arrivals, Array, list[Episode]]:
        moves: dict[int, dict[int, object]] = {}
        for stream, action in zip(envs.tolist(), actions.tolist()):
            moves.setdefault(stream // self._size, {})[stream % self._size] = action
        to_reset, episodes = [], []
        for env, chosen in moves.items():
            team = self._teams[env]
            to_reset += [
                self._size * env + seat for seat in self._call(self._size * env, team.advance, chosen)
            ]
            if not team.playing:
                score, statistics = team.results()
                episodes.append(Episode(env, score, team.length, statistics))
                self._over.add(env)
                to_reset.append(self._size * env)
        return super().step(envs, actions, memory)[0], np.array(to_reset, np.int64), episodes

    def close(self) -> None:
        for team in self._teams:
            team.close()

    def _place(self, env: int) -> tuple[int, int]:
        return env // self._size, getattr(self._teams[env // self._size], "length", 0)
