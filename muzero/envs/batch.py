"""Many envs played in step. Everything they return is checked here, before anyone learns from it.

A stream is one player's view of one env. Except in a team's env, streams and envs are the same.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from muzero.envs.faults import Faults
from muzero.envs.history import History
from muzero.envs.protocol import Env, Step, View
from muzero.errors import EnvError, InputError, InterfaceError
from muzero.jobs import pulse
from muzero.ops.packing import are_finite
from muzero.ops.sampling import draw_seed
from muzero.ops.seats import own, seen_by
from muzero.records import Array, EnvSpec, Positions

RAISED = (Exception, SystemExit)  # what an env's code may raise


class Episode(NamedTuple):
    env: int
    score: float  # the raw return; in a game, the first player's
    length: int
    statistics: dict[str, float]
    cut: bool = False  # the env itself did not end it
    broken: bool = False  # it was cut by a fault


class Arrivals(NamedTuple):
    """Where some of the envs now stand, each field as in Rows."""

    stream: Array
    observation: Array
    legal: Array
    player: Array
    reward: Array  # raw
    terminal: Array
    seed: Array


def gather(views: Sequence[View], spec: EnvSpec) -> tuple[Array, Array]:
    """The frames and the legal actions of several views."""
    legal = np.ones((len(views), spec.num_actions), bool)
    for row, view in enumerate(views):
        if view.legal is not None:
            legal[row] = view.legal
    return np.array([view.frame for view in views], spec.dtype).reshape(-1, *spec.shape), legal


class EnvBatch:
    """An env that raises, or gives a number that is not finite, loses that step and is made again."""

    def __init__(
        self,
        first: Env,
        make: Callable[[], Any],
        count: int,
        rng: np.random.Generator,
        owner: str,
        faults: Faults,
    ) -> None:
        """Envs after the `first` are made as they are needed."""
        self.first, self.spec, self.count, self.faults = first, first.spec, count, faults
        self._make, self._rng, self._owner = make, rng, owner
        self._open: dict[int, Any] = {0: first}
        self._size = len(self.spec.agents) or 1  # streams in each env
        self.history = History(self.spec, first.settings, count * self._size)
        self._seeds = np.zeros(count * self._size, np.int32)
        self._players = np.zeros(count * self._size, np.int8)
        self._scores = np.zeros(count)
        self.lengths = np.zeros(count, np.int64)
        self.steps = 0  # of envs, in all
        self._keeps_observations = False

    def begin(self) -> Arrivals:
        return self.reset(self.first_streams(np.arange(self.count)))

    def streams_of(self, envs: Array) -> Array:
        return (self._size * envs[:, None] + np.arange(self._size)).ravel()

    def first_streams(self, envs: Array) -> Array:
        return self._size * envs

    def acting(self, envs: Array) -> Array:
        """The streams of these envs that are to move."""
        return envs

    def positions(self, streams: Array) -> Positions:
        positions = self.history.positions(streams)
        self._asked = streams
        if not self.spec.return_bounds:
            return positions._replace(states=None if self.spec.agents else self.waiting)
        return positions._replace(states=[self._open[env].state for env in streams.tolist()])

    @property
    def waiting(self) -> list[Any]:
        """The envs whose `positions` were last asked for."""
        return [self._open[env] for env in self._asked.tolist()]

    def while_waiting(self, work: Callable[[], object]) -> None:
        """Do this during the next step, if that leaves this process idle. Otherwise it is not done."""

    def keep_observations(self) -> None:
        """From now on each env has `shown`: a copy of what the user's own env last gave."""
        self._keeps_observations = True

    def reset(self, streams: Array, seeds: Sequence[int] | None = None) -> Arrivals:
        """With no `seeds`, they are drawn."""
        begun: dict[int, View] = {}
        for index, stream in enumerate(streams.tolist()):
            begun |= self._begin_until_it_works(stream, seeds[index] if seeds else None)
        streams, views = np.array(list(begun)), list(begun.values())
        frames, legal = gather(views, self.spec)
        self._players[streams] = [view.player for view in views]
        self.history.begin(streams, frames, legal)
        rewards, terminal = np.zeros((len(streams), *self.spec.value_shape)), np.zeros(len(streams), bool)
        return Arrivals(
            streams, frames, legal, self._players[streams], rewards, terminal, self._seeds[streams]
        )

    def step(
        self, streams: Array, actions: Array, memory: Array | None = None
    ) -> tuple[Arrivals, Array, list[Episode]]:
        """Also return the streams that now need a reset, and the episodes that are over.

        Streams that met a fault, or that a halt came before, are not among the arrivals.
        """
        moves, steps = dict(zip(streams.tolist(), actions.tolist())), dict[int, Step]()
        self._over: dict[int, Episode] = {}
        self._to_reset: list[int] = []
        with contextlib.suppress(pulse.Halted):  # keep the steps made so far; the next beat halts again
            self._step_each(moves, steps)
        arrivals = self._arrive(steps)
        kept = slice(None) if len(arrivals.stream) == len(streams) else np.isin(streams, arrivals.stream)
        self.history.extend(arrivals.stream, actions[kept], arrivals.observation, arrivals.legal)
        self.history.remember(arrivals.stream, None if memory is None else memory[kept])
        self._count(arrivals, steps)
        ended = [stream for stream in self._to_reset if stream // self._size not in self._over]
        for env, episode in self._over.items():
            self.abandon(env)
            ended.append(self._size * env)
            if not episode.broken:
                self.faults.clear()
        return arrivals, np.array(sorted(ended), np.int64), list(self._over.values())

    def so_far(self, env: int) -> Episode:
        return Episode(env, self._scores.item(env), self.lengths.item(env), {}, cut=True)

    def abandon(self, env: int) -> None:
        """The env's next reset begins a new episode."""
        self._scores[env], self.lengths[env] = 0, 0

    def close(self) -> None:
        for env in list(self._open):
            self._discard(env)

    def _begin(self, stream: int, seed: int) -> dict[int, View]:
        """What each stream that comes into play sees."""
        return {stream: self._env(stream).reset(seed)}

    def _step_each(self, moves: dict[int, Any], steps: dict[int, Step]) -> None:
        for env, action in moves.items():
            pulse.beat()
            try:
                steps[env] = self._open[env].step(action)
            except RAISED as error:
                self._break(env, error)
            self.steps += 1

    def _count(self, arrivals: Arrivals, steps: dict[int, Step]) -> None:
        """Add the arrivals to their episodes, and note those that they end."""
        envs = arrivals.stream
        self._scores[envs] += own(seen_by(arrivals.reward, self._players[envs], 0))
        self.lengths[envs] += 1
        self._players[envs] = arrivals.player
        for env, step in steps.items():
            if step.terminated or step.truncated:
                self._over[env] = self.so_far(env)._replace(cut=step.cut, statistics=step.statistics or {})
            elif step.life_lost:
                self._to_reset.append(env)

    def _begin_until_it_works(self, stream: int, seed: int | None) -> dict[int, View]:
        while True:
            pulse.beat()
            self._seeds[stream] = draw_seed(self._rng) if seed is None else seed
            try:
                begun = self._begin(stream, self._seeds.item(stream))
                frames, legal = gather(list(begun.values()), self.spec)
                for _, fault in _flaws(
                    are_finite(frames, self.spec), legal, np.zeros(len(frames)), np.zeros(len(frames), bool)
                ):
                    raise EnvError(fault)
                return begun
            except RAISED as error:
                self._note(stream // self._size, error, 0)
                self.abandon(stream // self._size)
                seed = None

    def _arrive(self, steps: dict[int, Step]) -> Arrivals:
        """Steps that cannot be learned from are dropped from `steps`."""
        streams = np.array(list(steps), np.int64)
        views = [step.view for step in steps.values()]
        frames, legal = gather(views, self.spec)
        finite = are_finite(frames, self.spec)
        for row, step in enumerate(steps.values()):
            # A simulator that blows up may end the episode so. Its penalty counts; its frame is not needed.
            if step.terminated and not finite[row]:
                frames[row], finite[row] = self.history.newest_frame(streams.item(row)), True
        rewards = np.array([step.reward for step in steps.values()], np.float64)
        rewards = rewards.reshape(-1, *self.spec.value_shape)
        over = np.array([step.terminated or step.truncated for step in steps.values()], bool)
        for row, fault in _flaws(finite, legal, own(rewards), over):
            del steps[streams[row]]
            self._break(streams.item(row) // self._size, EnvError(fault))
            return self._arrive(steps)
        terminal = np.array([step.terminated or step.life_lost for step in steps.values()], bool)
        players = np.array([view.player for view in views], np.int8)
        return Arrivals(streams, frames, legal, players, rewards, terminal, self._seeds[streams])

    def _env(self, env: int) -> Any:
        if env not in self._open:
            self._open[env] = self._make()
        self._open[env].keeps_observations = self._keeps_observations
        return self._open[env]

    def _break(self, env: int, error: BaseException) -> None:
        if env in self._open:  # several seats may fail together
            self._over[env] = self.so_far(env)._replace(broken=True)
            self._note(env, error, self.lengths.item(env) + 1)

    def _note(self, env: int, error: BaseException, step: int) -> None:
        self._discard(env)
        fault = described(error, self.spec.name, f"{self._owner}, env {env}, step {step} of its episode")
        self.faults.note(fault, step)

    def _discard(self, env: int) -> None:
        with contextlib.suppress(Exception):  # a broken env may fail to close, too
            self._open.pop(env).close()


def as_env_error(error: BaseException) -> EnvError:
    if isinstance(error, EnvError):
        return error
    if isinstance(error, InputError):
        return EnvError(f"could not be made: {error.__cause__ or error}")
    return EnvError(f"raised {type(error).__name__}: {error}")


def described(error: BaseException, name: str, place: str) -> EnvError:
    """What an env raised, with where it did."""
    placed = EnvError(f"Env '{name}' {as_env_error(error)} ({place}).")
    if isinstance(error, InterfaceError):
        placed = InterfaceError(f"Env '{name}' cannot be used: {error} ({place}).")
    placed.__cause__ = error
    return placed


def _flaws(finite: Array, legal: Array, rewards: Array, over: Array) -> Iterator[tuple[int, str]]:
    """The rows that cannot be learned from, and why."""
    for good, fault in [
        (finite, "gave an observation that is NaN or infinite"),
        (np.abs(rewards) < 1e30, "gave a reward that is NaN, infinite or over 1e30"),
        (legal.any(1) | over, "gave an action mask with no legal action"),
    ]:
        if not good.all():
            yield int(good.argmin()), fault
