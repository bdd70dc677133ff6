"""From an env's name to the env."""

import contextlib
import functools
import pkgutil
import time
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import gymnasium
from gymnasium.envs import registration

from muzero.config.layers import presets
from muzero.config.settings import EnvSettings
from muzero.envs import open_spiel_env, team_env
from muzero.envs.atari import AtariEnv
from muzero.envs.game import Game
from muzero.envs.gym_env import OLD_API, GymEnv
from muzero.envs.interface import Interface
from muzero.envs.protocol import Env
from muzero.envs.turn_based_env import TurnBasedEnv
from muzero.envs.user_game import UserGameEnv
from muzero.errors import InputError, InterfaceError, import_extra, missing_extra, suggest
from muzero.usercode.importing import FACTORY, factories, import_module, import_object, is_file_reference

_PETTINGZOOS_OWN = ("classic.", "atari.", "butterfly.", "sisl.")
_MISTAKES = (InputError, InterfaceError, TypeError, ImportError)  # which another try would not mend


class EnvSource:
    """Makes envs in any process. It carries the env's registration, which other processes may lack."""

    def __init__(self, settings: EnvSettings, interface: Interface | None = None) -> None:
        """With no id in the `settings`, `interface` stands in for the env."""
        self.settings, self._interface = settings, interface
        self.wrappers: list[Callable[[gymnasium.Env[Any, Any]], Any]] = []  # for a Gymnasium env
        self._registered = _registration(settings.id) if settings.id else None
        self.inferred: list[str] = []  # what launch found out about the env, in words
        self._factories: dict[str, Callable[..., Any]] = {}
        self.carry(settings.id)
        self.is_atari = bool(self._registered and str(self._registered.entry_point).startswith("ale_py"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        factories.update(self._factories)

    def carry(self, *references: str) -> None:
        """Take those of these functions that cannot be imported to wherever this goes."""
        self._factories |= {name: factories[name] for name in references if name in factories}

    def make(self, **options: Any) -> Env:
        """`options` go to the constructor, as env.kwargs do."""
        try:
            return self._make({**self.settings.kwargs, **options})
        except gymnasium.error.DependencyNotInstalled as error:
            if "box2d" in str(error).lower():
                advice = "It is built from source, with the system's SWIG and a C++ compiler."
                raise InputError(f"{missing_extra('Box2D', 'box2d')}. {advice}") from None
            raise InputError(f"Cannot use env '{self.settings.id}': {error}") from error
        except Exception as error:
            cause = (
                error
                if isinstance(error, InputError | InterfaceError)
                else f"{type(error).__name__}: {error}"
            )
            raise InputError(f"Cannot use env '{self.settings.id}': {cause}") from error

    def make_with_retries(self, **options: Any) -> Env:
        """A simulator may fail to start now and then."""
        for wait in (0.05, 0.25):
            try:
                return self.make(**options)
            except InputError as error:
                if error.__cause__ is None or isinstance(error.__cause__, _MISTAKES):
                    raise
            time.sleep(wait)
        return self.make(**options)

    def _make(self, arguments: dict[str, Any]) -> Env:
        settings = self.settings
        if self._interface and not settings.id:
            return self._interface.adapter(settings)
        if settings.id.startswith(open_spiel_env.PREFIX):
            return open_spiel_env.OpenSpielEnv(settings)
        if self._registered:
            return self._make_registered(self._registered, arguments)
        factory = functools.partial(_constructor(settings.id), **arguments)
        made = factory()
        if hasattr(made, "agent_iter"):
            return TurnBasedEnv(made, factory, settings)
        if hasattr(made, "possible_agents"):
            return _adapted(team_env.TeamEnv, made, settings)
        if isinstance(made, Game):
            return UserGameEnv(made, factory, settings)
        if any(kind.__module__.partition(".")[0] == "gym" for kind in type(made).__mro__):
            raise InputError(f"It is an env of the `gym` package, not of Gymnasium, so {OLD_API}.")
        if not isinstance(made, gymnasium.Env):
            raise InputError(
                f"It gave a {type(made).__name__}, not a gymnasium.Env, a PettingZoo env or a muzero.Game."
            )
        return _adapted(AtariEnv if hasattr(made.unwrapped, "ale") else GymEnv, self._wrapped(made), settings)

    def _make_registered(self, spec: registration.EnvSpec, arguments: dict[str, Any]) -> Env:
        settings = self.settings
        if settings.max_episode_steps:
            arguments["max_episode_steps"] = -1  # no TimeLimit wrapper: the adapter counts
        if self.is_atari:
            ale = import_extra("ale_py", "atari")
            ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
            if settings.sticky_actions is not None:
                arguments["repeat_action_probability"] = settings.sticky_actions
        given = spec.kwargs | arguments
        skip = given.get("frameskip", 4)
        pools = (
            self.is_atari
            and settings.max_pool
            and given.get("obs_type") != "ram"
            and isinstance(skip, int)
            and skip > 1
        )
        env = gymnasium.make(
            spec, disable_env_checker=True, **arguments | ({"frameskip": 1} if pools else {})
        )
        if pools:
            env = gymnasium.wrappers.MaxAndSkipObservation(env, skip)
        return _adapted(AtariEnv if self.is_atari else GymEnv, self._wrapped(env), settings)

    def _wrapped(self, env: gymnasium.Env[Any, Any]) -> Any:
        return functools.reduce(lambda inner, wrap: wrap(inner), self.wrappers, env)


def canonical(name: str) -> str:
    """The name as its owner spells it, whatever the case of its letters."""
    if name.lower() in presets() and name not in gymnasium.registry:
        return name.lower()
    kind, colon, rest = name.partition(":")
    if (kind + colon).lower() == open_spiel_env.PREFIX and not is_file_reference(name):
        game, bracket, parameters = rest.partition("(")
        return open_spiel_env.PREFIX + game.lower() + bracket + parameters
    if (kind + colon).lower() == team_env.PREFIX:
        return team_env.PREFIX + rest
    if colon or name in gymnasium.registry:
        return name
    if name.lower().startswith("ale/"):
        import_extra("ale_py", "atari")  # which registers its games
    return next((known for known in gymnasium.registry if known.lower() == name.lower()), name)


def _adapted(adapter: Callable[[Any, EnvSettings], Env], made: Any, settings: EnvSettings) -> Env:
    try:
        return adapter(made, settings)
    except BaseException:
        with contextlib.suppress(Exception):  # or it would hold its simulator
            made.close()
        raise


def _constructor(name: str) -> Callable[..., Any]:
    if not name.startswith(team_env.PREFIX):
        return import_object(name)
    import_extra("pettingzoo", "pettingzoo")
    module = name.removeprefix(team_env.PREFIX)
    if module.startswith(_PETTINGZOOS_OWN):
        module = f"pettingzoo.{module}"
    package, _, last = module.rpartition(".")
    known = (
        [each.name for each in pkgutil.iter_modules(getattr(import_module(package), "__path__", []))]
        if package
        else []
    )
    if known and last not in known:  # versions are retired
        raise InputError(f"{package} has no '{last}'.{suggest(last, known)}")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of naming envs by module
        is_parallel = hasattr(import_module(module), "parallel_env")
    return import_object(f"{module}:{'parallel_env' if is_parallel else 'env'}")


def _registration(name: str) -> registration.EnvSpec | None:
    """None for names that are not Gymnasium ids."""
    if name.startswith((open_spiel_env.PREFIX, team_env.PREFIX, FACTORY)) or is_file_reference(name):
        return None
    if name.endswith(".py"):
        raise InputError(f"Name the class or factory too, as in {name}:MyEnv.")
    module, _, identifier = name.rpartition(":")
    if module and hasattr(import_module(module), identifier):
        return None
    if identifier not in gymnasium.registry and (identifier.startswith("ALE/") or find_spec("ale_py")):
        import_extra("ale_py", "atari")  # which registers its games
    if identifier not in gymnasium.registry and module:
        stem = identifier.partition("/")[0] if "/" in identifier else identifier[:4]
        near = [
            *(known for known in gymnasium.registry if known.startswith(stem)),
            *vars(import_module(module)),
        ]
        advice = (
            " If a function of it registers envs, call that from a module of yours, and name that module."
        )
        raise InputError(
            f"Importing {module} registered no env '{identifier}', and it has no such class."
            + (suggest(identifier, near) or advice)
        )
    if identifier not in gymnasium.registry:
        raise InputError(f"Unknown env '{name}'.{suggest(identifier, [*gymnasium.registry, *presets()])}")
    return gymnasium.registry[identifier]
