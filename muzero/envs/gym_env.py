"""Gymnasium envs."""

import copy
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.config.settings import EnvSettings
from muzero.envs import layout, protocol
from muzero.envs.actions import Decoder
from muzero.envs.observations import Encoder, PartsEncoder
from muzero.envs.protocol import Step, View
from muzero.envs.statistics import InfoStatistics
from muzero.errors import InterfaceError
from muzero.records import EnvSpec

OLD_API = (
    "it has the old Gym API. In Gymnasium's, reset(seed=None, options=None) returns (observation, info), and "
    "step() returns (observation, reward, terminated, truncated, info). Change it so, or wrap it in "
    "shimmy.GymV21CompatibilityV0(env=...), or in GymV26CompatibilityV0 if it has those from gym 0.26"
)


class GymEnv:
    is_atari = keeps_observations = has_given_masks = False

    def __init__(self, env: gymnasium.Env[Any, Any], settings: EnvSettings) -> None:
        self._env, space, self._statistics = env, env.observation_space, InfoStatistics()
        self.decode = Decoder(env.action_space)
        layout.readable_parts(space)
        sample = None if settings.observation_dtype else self._reset(0)[0]
        self.settings = settings = layout.settled(settings, space, sample, self.is_atari)
        self.encode = PartsEncoder(space, settings) if settings.parts else Encoder(space, settings)
        self.has_mask_in_observation = isinstance(space, spaces.Dict) and "action_mask" in space.spaces
        self._has_mask_method = env.has_wrapper_attr("action_masks")
        # The env enforces its own limit, in whatever steps its wrappers make it count.
        own_limit = self._own_limit()
        self.limit = settings.max_episode_steps or max(protocol.ENDLESS_STEPS, 2 * (own_limit or 0))
        self._steps = 0
        self.spec = EnvSpec(
            name=settings.id or "the dataset",
            max_episode_steps=settings.max_episode_steps or own_limit,
            reward_threshold=env.spec.reward_threshold if env.spec else None,
            **self.encode.fields,
            **self.decode.fields,
        )

    def reset(self, seed: int) -> View:
        self._steps = 0
        return self._own_view(*self._reset(seed))

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self.settings.action_repeat):
            view, reward, terminated, truncated = self._step(self.native(action))
            total += reward
            self._steps += 1
            cut = self._steps >= self.limit and not (terminated or truncated)
            if terminated or truncated or cut or (view.legal is not None and not view.legal[action]):
                break
        statistics = self._statistics.metrics() if terminated or truncated or cut else None
        return Step(view, total, terminated, truncated or cut, cut, statistics=statistics)

    def step_copy(self, env: Any, action: Any) -> Step:
        """One step of a copy of the env."""
        observation, reward, terminated, truncated, info = env.step(self.native(action))
        view = self.view(observation, self._with_mask(env, info or {}))
        return Step(view, as_reward(reward), bool(terminated), bool(truncated))

    @property
    def state(self) -> gymnasium.Env[Any, Any]:
        """The user's own env."""
        return self._env

    def view(self, observation: Any, info: dict[str, Any]) -> View:
        frame = self.encode(observation)
        mask = observation["action_mask"] if self.has_mask_in_observation else info.get("action_mask")
        if mask is None or not self.settings.action_masks:
            return View(frame)
        legal, self.has_given_masks = np.array(mask, bool), True
        if self.spec.action_shape:
            raise InterfaceError("it gave an action mask, which only Discrete actions can have")
        if legal.shape != (self.spec.num_actions,):
            raise InterfaceError(f"the action mask has shape {legal.shape}, not ({self.spec.num_actions},)")
        return View(frame, legal)

    def native(self, action: Any) -> Any:
        return self.decode(action)

    @property
    def metadata(self) -> dict[str, Any]:
        return self._env.metadata

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _reset(self, seed: int | None) -> tuple[Any, dict[str, Any]]:
        self._statistics.clear()
        try:
            result = self._env.reset(seed=seed)
        except TypeError as error:
            if "reset() got an unexpected keyword argument" in str(error):
                raise InterfaceError(OLD_API) from error
            raise
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InterfaceError(OLD_API)
        return result

    def _step(self, native: Any) -> tuple[View, float, bool, bool]:
        result = self._env.step(native)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise InterfaceError(OLD_API)
        observation, reward, terminated, truncated, info = result
        if info:
            self._statistics.add(info)
        return self._own_view(observation, info or {}), as_reward(reward), bool(terminated), bool(truncated)

    def _own_view(self, observation: Any, info: dict[str, Any]) -> View:
        if self.keeps_observations:  # envs may share one buffer
            self.shown = copy.deepcopy(observation)
        return self.view(observation, self._with_mask(self._env, info))

    def _with_mask(self, env: Any, info: dict[str, Any]) -> dict[str, Any]:
        return info_from_mask_method(env) if self._has_mask_method else info

    def _own_limit(self) -> int | None:
        name = "_max_episode_steps"  # TimeLimit's
        limit = self._env.get_wrapper_attr(name) if self._env.has_wrapper_attr(name) else None
        return int(limit) if isinstance(limit, int | np.integer) and limit > 0 else None


def info_from_mask_method(env: Any) -> dict[str, Any]:
    """`action_masks()` is Stable-Baselines3's convention. It overrides the env's own info."""
    return {"action_mask": env.get_wrapper_attr("action_masks")()}


def as_reward(reward: Any) -> float:
    try:
        return float(reward if isinstance(reward, float | int) else np.asarray(reward).item())
    except TypeError, ValueError:
        raise InterfaceError(f"the reward must be one number, not {reward!r}") from None
