"""Gymnasium envs."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.config.settings import EnvSettings
from muzero.envs.actions import Decoder
from muzero.envs.observations import Encoder
from muzero.envs.protocol import DEFAULT_STEP_CAP, Step, View
from muzero.records import EnvSpec


class GymEnv:
    step_cap = DEFAULT_STEP_CAP

    def __init__(self, env: gymnasium.Env[Any, Any], settings: EnvSettings) -> None:
        self._env, self._settings = env, settings
        self.decode = Decoder(env.action_space)
        self.encode = Encoder(env.observation_space, settings)
        space = env.observation_space
        self._mask_in_observation = isinstance(space, spaces.Dict) and "action_mask" in space.spaces
        self._masks = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None
        self._limit = settings.max_episode_steps or _own_limit(env) or self.step_cap
        self._steps = 0
        self.spec = EnvSpec(
            name=settings.id,
            kind=self.encode.kind,
            shape=self.encode.shape,
            dtype=self.encode.dtype,
            max_episode_steps=self._limit,
            reward_threshold=env.spec.reward_threshold if env.spec else None,
            **self.decode.fields,
        )

    def reset(self, seed: int) -> View:
        self._steps = 0
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise TypeError("reset() must return (observation, info)")
        return self._own_view(*result)

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self._settings.action_repeat):
            observation, reward, terminated, truncated, info = self._env.step(self.native(action))
            total += float(reward)
            self._steps += 1
            truncated = truncated or self._steps >= self._limit
            view = self._own_view(observation, info)
            if terminated or truncated or (view.legal is not None and not view.legal[action]):
                break
        return Step(view, total, bool(terminated), bool(truncated))

    def view(self, observation: Any, info: dict[str, Any]) -> View:
        mask = observation["action_mask"] if self._mask_in_observation else info.get("action_mask")
        legal = None if mask is None else np.asarray(mask, bool)
        if legal is not None and self.spec.action_shape:
            raise ValueError("it gave an action mask, which only Discrete actions can have")
        if legal is not None and legal.shape != (self.spec.num_actions,):
            raise ValueError(f"the action mask has shape {legal.shape}, not ({self.spec.num_actions},)")
        return View(self.encode(observation), legal)

    def native(self, action: Any) -> Any:
        return self.decode(action)

    @property
    def metadata(self) -> dict[str, Any]:
        return self._env.metadata

    def render(self) -> Any:
        return self._env.render()

    def close(self) -> None:
        self._env.close()

    def _own_view(self, observation: Any, info: dict[str, Any]) -> View:
        return self.view(observation, {"action_mask": self._masks()} if self._masks else info)


def _own_limit(env: gymnasium.Env[Any, Any]) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None
