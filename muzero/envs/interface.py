"""How to read an env's observations and give its actions. A run keeps this, so as to act with no env."""

import json
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.config.settings import EnvSettings
from muzero.envs.atari import AtariEnv
from muzero.envs.gym_env import GymEnv
from muzero.envs.team_env import TeamEnv
from muzero.errors import InputError


class Interface(NamedTuple):
    observation_space: Any
    action_space: Any
    has_masks: bool = False
    fire: int | None = None  # Atari's action, if it is pressed as each life begins
    agents: tuple[Any, ...] = ()
    is_from_dataset: bool = False  # so an env that is named later may have wider spaces

    @classmethod
    def of(cls, env: GymEnv) -> Interface:
        return cls(
            env.encode.space,
            env.decode.space,
            env.has_given_masks,
            env.fire if isinstance(env, AtariEnv) else None,
            tuple(env.agents) if isinstance(env, TeamEnv) else (),
            not env.settings.id,
        )

    @classmethod
    def from_json(cls, text: str) -> Interface:
        fields = json.loads(text)
        fields |= {name: _space_from(fields[name]) for name in ("observation_space", "action_space")}
        return cls(**fields | {"agents": tuple(fields["agents"])})

    def as_json(self) -> str:
        """Empty if a key or an agent's name is more than JSON can hold."""
        try:
            both = {
                "observation_space": _plain(self.observation_space),
                "action_space": _plain(self.action_space),
            }
            return json.dumps(self._asdict() | both | {"agents": list(map(_name, self.agents))})
        except TypeError:
            return ""

    def adapter(self, settings: EnvSettings, sample: Any = None) -> GymEnv:
        """It cannot be played. `sample` is an observation, for settings that are not yet settled."""
        if self.agents:
            return TeamEnv(_TeamStandIn(self), settings)
        adapter = GymEnv(_StandIn(self, sample), settings)
        adapter.has_given_masks = self.has_masks
        return adapter

    def has_actions_of(self, other: Interface) -> bool:
        """But for the hair by which logged controls fall short of their bounds."""
        ours, theirs = (np.array(_bounds(each.action_space), float) for each in (self, other))
        return ours.shape == theirs.shape and bool((abs(ours - theirs) <= 0.01 * (ours[1] - ours[0])).all())

    def imposed_on(self, env: gymnasium.Env[Any, Any]) -> gymnasium.Env[Any, Any]:
        """The env with these spaces, so that each action means what it did in the dataset."""
        if not _is_within(self.action_space, env.action_space):
            raise InputError(f"Its actions are {env.action_space}, but the run learned {self.action_space}.")
        wrapper: Any = gymnasium.Wrapper(env)
        wrapper.observation_space, wrapper.action_space = self.observation_space, self.action_space
        return wrapper


class _StandIn(gymnasium.Env[Any, Any]):
    def __init__(self, interface: Interface, sample: Any) -> None:
        self.observation_space, self.action_space = interface.observation_space, interface.action_space
        self._sample = sample

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self._sample, {}


class _TeamStandIn:
    def __init__(self, interface: Interface) -> None:
        self._interface, self.possible_agents = interface, interface.agents

    def observation_space(self, agent: Any) -> Any:
        return self._interface.observation_space

    def action_space(self, agent: Any) -> Any:
        return self._interface.action_space


def _is_within(inner: Any, outer: Any) -> bool:
    if inner.shape != outer.shape or (_is_float(inner) and not _is_float(outer)):
        return False
    (low, high), (least, most) = _bounds(inner), _bounds(outer)
    return bool(np.all((low >= least - 1e-5) & (high <= most + 1e-5)))


def _is_float(space: Any) -> bool:
    return np.issubdtype(space.dtype, np.floating)


def _bounds(space: Any) -> tuple[Any, Any]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def _name(key: Any) -> str | int:
    if not isinstance(key, str | int):
        raise TypeError(key)
    return key


def _plain(space: Any) -> dict[str, Any]:
    match space:
        case spaces.Box():
            low, high = (
                each.item(0) if each.size and (each == each.item(0)).all() else each.tolist()
                for each in (space.low, space.high)
            )
            return {"kind": "Box", "low": low, "high": high, "shape": space.shape, "dtype": str(space.dtype)}
        case spaces.Discrete():
            return {"kind": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            numbers = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"kind": "MultiDiscrete", "dtype": str(space.dtype), **numbers}
        case spaces.MultiBinary():
            return {"kind": "MultiBinary", "n": space.shape}
        case spaces.Dict():
            return {"kind": "Dict", "spaces": [(_name(key), _plain(inner)) for key, inner in space.items()]}
        case spaces.Tuple() | spaces.OneOf():
            kind = "Tuple" if isinstance(space, spaces.Tuple) else "OneOf"
            return {"kind": kind, "spaces": list(map(_plain, space.spaces))}
    return {"kind": "Text"}  # which is never read


def _space_from(plain: dict[str, Any]) -> Any:
    match plain:
        case {"kind": "Box", "low": low, "high": high, "shape": shape, "dtype": dtype}:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case {"kind": "Discrete", "n": count, "start": start}:
            return spaces.Discrete(count, start=start)
        case {"kind": "MultiDiscrete", "nvec": counts, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case {"kind": "MultiBinary", "n": shape}:
            return spaces.MultiBinary(shape)
        case {"kind": "Dict", "spaces": pairs}:
            return spaces.Dict([(key, _space_from(inner)) for key, inner in pairs])
        case {"kind": "Tuple" | "OneOf" as kind, "spaces": inner}:
            return getattr(spaces, kind)(list(map(_space_from, inner)))
    return spaces.Text(1)
