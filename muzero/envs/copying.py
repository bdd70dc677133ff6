"""Copies of a Gymnasium env to plan in. Each draws fresh randomness, so none knows what the real one will do.

A copy is a pickle of the env in which its random generators are replaced. An env that can save and restore
its state is not copied: it plays each copy's step itself, and is then put back as it was.
"""

import contextlib
import copy
import io
import pickle
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle

from muzero.envs.gym_env import GymEnv
from muzero.envs.protocol import Step
from muzero.ops.sampling import seeded_globals

SAVING_METHODS = (
    ("get_state", "set_state"),
    ("save_state", "restore_state"),
    ("save_state", "load_state"),
    ("clone_state", "restore_state"),
)
_MOST_HOLDERS = 64
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_UNCHANGING = (type, types.FunctionType, types.ModuleType, gymnasium.Space, EnvSpec)


class Dice:
    """Generators of each kind, which `roll` sets together. Actions are compared on the same roll."""

    def __init__(self) -> None:
        self._bits = np.random.PCG64(0)
        self._state: Any = self._bits.state
        self._generator, self._legacy = np.random.Generator(self._bits), np.random.RandomState(self._bits)
        self._pythons: random.Random | None = None  # slow to seed, so made only if an env has one

    def stand_in_for(self, generator: Any) -> Any:
        if isinstance(generator, random.Random):
            self._pythons = self._pythons or random.Random(0)
            return self._pythons
        return self._generator if isinstance(generator, np.random.Generator) else self._legacy

    def roll(self, seed: int) -> None:
        """`seed` is 128 random bits."""
        self._state["state"]["state"] = seed
        self._bits.state = self._state
        if self._pythons:
            self._pythons.seed(seed)

    @property
    def were_read(self) -> bool:
        """Since the last roll, by NumPy."""
        return self._bits.state["state"] != self._state["state"]

    @contextlib.contextmanager
    def as_globals(self, seed: int) -> Iterator[None]:
        """For envs that draw from `random` or `np.random`."""
        with seeded_globals(seed):
            np.random.set_bit_generator(self._bits)
            yield


def draw_rolls(rng: np.random.Generator, count: int) -> list[int]:
    return [int.from_bytes(rng.bytes(16)) for _ in range(count)]


def slots_of(env: gymnasium.Env[Any, Any]) -> Iterator[tuple[Any, Any, Any]]:
    """(holder, key, value) for the env's attributes, and for those of the small things among them."""
    pending: list[Any] = [env, env.unwrapped.action_space, env.unwrapped.observation_space]
    seen: dict[int, Any] = {}
    while pending and len(seen) < _MOST_HOLDERS:
        if isinstance(thing := pending.pop(0), gymnasium.Space):
            thing.np_random  # noqa: B018  # which makes it
        elif isinstance(thing, _UNCHANGING + _GENERATORS):
            continue
        holder = thing if isinstance(thing, dict | list) else getattr(thing, "__dict__", None)
        if not holder or id(holder) in seen or (holder is thing and len(holder) > _MOST_HOLDERS):
            continue
        seen[id(holder)] = holder
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            yield holder, key, value
            pending.append(value)


class Copies:
    """Of one env, from where it now stands. Use it as a context, which leaves the env as it was."""

    def __init__(self, env: GymEnv, stand_in_for: Callable[[Any], Any]) -> None:
        self._env, self._stand_in_for = env, stand_in_for
        core: Any = env.state.unwrapped
        pairs = (pair for pair in SAVING_METHODS if all(hasattr(core, name) for name in pair))
        self._save, self._restore = (getattr(core, name, None) for name in next(pairs, ("", "")))
        self._shared: dict[int, Any] = {id(core): core} if self._save else {}
        self._originals: list[Any] = []  # kept, so that their ids stay their own
        # Copies share the spaces, and the env itself if it restores its state.
        self._generators = [
            (holder, key, own, self._share(own))
            for holder, key, own in slots_of(env.state)
            if isinstance(own, _GENERATORS)
        ]

    def __enter__(self) -> bytes:
        """The state of the real env."""
        self._real = copy.deepcopy(self._save()) if self._save else None
        return self.state_of(self._env.state)

    def __exit__(self, *_: object) -> None:
        if self._restore:
            self._restore(self._real)

    def opened(self, state: bytes) -> Any:
        """A copy, which is good until the next is opened."""
        unpickler = _Unpickler(io.BytesIO(state))
        unpickler.shared = self._shared
        env, saved = unpickler.load()
        if self._restore:
            self._restore(saved)
        return env

    def step(self, opened: Any, action: Any) -> Step:
        for holder, key, _, stand_in in self._generators:
            holder[key] = stand_in
        try:
            return self._env.step_copy(opened, action)
        finally:
            for holder, key, own, _ in self._generators:
                holder[key] = own

    def state_of(self, env: Any) -> bytes:
        pickler = _Pickler(file := io.BytesIO())
        pickler.shared, pickler.share = self._shared, self._share
        pickler.dump((env, self._save() if self._save else None))
        return file.getvalue()

    def _share(self, part: Any) -> Any:
        if id(part) not in self._shared:
            self._originals.append(part)
            used = self._shared[id(part)] = (
                self._stand_in_for(part) if isinstance(part, _GENERATORS) else part
            )
            self._shared[id(used)] = used
        return self._shared[id(part)]


class _Pickler(pickle.Pickler):
    shared: dict[int, Any]
    share: Callable[[Any], Any]

    def reducer_override(self, part: Any) -> Any:
        """Unlike `persistent_id`, it is not called for numbers, strings and containers: most parts."""
        if part is _shared_part:
            return NotImplemented
        if id(part) in self.shared:
            return _shared_part, (id(part),)
        if isinstance(part, _GENERATORS + _UNCHANGING):
            return _shared_part, (id(self.share(part)),)
        if isinstance(part, EzPickle):  # whose own way calls the constructor again, and forgets the position
            return _blank, (type(part),), vars(part), None, None, _fill
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    shared: dict[int, Any]

    def find_class(self, module: str, name: str) -> Any:
        is_shared = (module, name) == (__name__, _shared_part.__name__)
        return self.shared.__getitem__ if is_shared else super().find_class(module, name)


def _shared_part(key: int) -> Any:
    """Only a name in a pickle. `_Unpickler` looks the part up in its place."""
    raise TypeError("Only Copies can open this pickle.")


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _fill(blank: Any, attributes: dict[str, Any]) -> None:
    vars(blank).update(attributes)
