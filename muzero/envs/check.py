"""The conformance check: random play through the code that self-play uses."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from muzero.envs.batch import RAISED, Episode, described
from muzero.envs.faults import Faults
from muzero.envs.game_env import GameEnv
from muzero.envs.game_traits import find_traits
from muzero.envs.observations import Encoder
from muzero.envs.protocol import Env
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.envs.user_game import UserGameEnv
from muzero.errors import EnvError, InputError
from muzero.ops.actions import random_actions
from muzero.records import Array, EnvSpec, GameTraits

_TRIES = 3
_LEAST_WAIT_SECONDS = 0.002  # beside which a message to another process costs little


class Findings(NamedTuple):
    spec: EnvSpec
    env: Env  # closed
    steps: int
    episodes: list[Episode]  # those that ended
    errors: list[str]  # rare ones
    has_masks: bool
    traits: GameTraits
    waiting_seconds: float  # of a step, if that is most of it; or else 0

    @property
    def has_unnamed_parts(self) -> bool:
        """Whether a Dict or Tuple was read as one vector."""
        encode = getattr(self.env, "encode", None)
        return isinstance(encode, Encoder) and bool(encode.parts[0].keys)


class _Clock:
    def __init__(self) -> None:
        self._calls: list[tuple[float, float]] = []

    @contextlib.contextmanager
    def timing(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        working = time.process_time() - cpu
        self._calls.append((time.perf_counter() - wall - working, working))

    def typical_total(self) -> Array:
        """Seconds of waiting and of work. Medians leave out the times that another program had the core."""
        return len(self._calls) * np.median(self._calls or [(0, 0)], 0)


def check_env(source: EnvSource, steps: int, seconds: float = 30) -> Findings:
    """An env that cannot be learned raises InputError. A slow one makes fewer steps."""
    rng, only, finished = np.random.default_rng(0), np.zeros(1, np.int64), []
    has_masks, stepping, resetting = False, _Clock(), _Clock()
    try:
        with contextlib.closing(make_batch(source, 1, rng, "random play", Faults(_TRIES))) as envs:
            deadline = time.monotonic() + seconds
            envs.begin()
            while envs.steps < steps and not (envs.steps and time.monotonic() > deadline):
                streams = envs.acting(only)
                position = envs.positions(streams)
                action = random_actions(envs.spec, position.legal, rng)
                with stepping.timing():
                    _, ended, episodes = envs.step(streams, action)
                has_masks = has_masks or not position.legal.all()
                finished += [episode for episode in episodes if not episode.broken]
                if len(ended):
                    with resetting.timing():
                        envs.reset(ended)
        env = envs.first
        spec = _retried(env.surveyed_spec, env) if isinstance(env, UserGameEnv) else envs.spec
        traits = _retried(lambda: find_traits(env), env) if isinstance(env, GameEnv) else GameTraits()
    except EnvError as error:
        raise InputError(str(error)) from error
    waiting, working = (stepping.typical_total() + resetting.typical_total()) / max(envs.steps, 1)
    mostly_waits = waiting > max(_LEAST_WAIT_SECONDS, 3 * working)
    return Findings(
        spec, env, envs.steps, finished, envs.faults.take(), has_masks, traits, float(waiting * mostly_waits)
    )


def require_two_at_once(source: EnvSource) -> None:
    """Some envs hold a simulator that takes one client for each process."""
    with contextlib.closing(source.make_with_retries()):
        try:
            source.make_with_retries().close()
        except InputError as error:
            raise InputError(
                f"{str(error).rstrip('.')}. That was a second env while the first was open. If a process can "
                "hold only one, pass --self-play.envs 1, with --num-actors 1 or more."
            ) from error


def _retried[Result](random_play: Callable[[], Result], game: GameEnv) -> Result:
    faults = Faults(_TRIES)
    while True:
        try:
            return random_play()
        except RAISED as error:
            faults.note(described(error, game.spec.name, "random play"), 0)
