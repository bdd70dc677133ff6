"""The envs' encoding of observations, again as torch operations, which ONNX can hold."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor, nn

from muzero.envs.gym_env import GymEnv
from muzero.envs.open_spiel_env import OpenSpielEnv
from muzero.envs.protocol import Env
from muzero.envs.user_game import UserGameEnv


class Preprocess(nn.Module):
    """From [B, *raw], or [B, frames, *raw] if several are stacked, to the model's input."""

    def __init__(self, env: Env, frames: int, floats: str) -> None:
        """`floats` is the dtype of observations that are not bytes."""
        super().__init__()
        self._env: Any = env
        self._frames, self._shape = frames, env.spec.shape
        self.raw_shape, self.raw_dtype = env.spec.shape, floats
        self._floats = getattr(torch, floats)
        self.needs_player = isinstance(env, OpenSpielEnv) and env.spec.num_players == 2
        if isinstance(env, OpenSpielEnv):
            self.raw_shape = (env.game.observation_tensor_size(),)
        elif isinstance(env, GymEnv) and isinstance(env.encode.space, spaces.Discrete):
            self.raw_shape, self.raw_dtype = (), "int64"
        elif isinstance(env, GymEnv) and env.encode.is_array:
            self.raw_shape = env.encode.space.shape or ()
            self.raw_dtype = "uint8" if env.encode.dtype == "uint8" else floats
        elif isinstance(env, UserGameEnv) and env.spec.kind != "vector" and env.encode.channels_first:
            self.raw_shape = env.encode.space.shape or ()
        if isinstance(env, GymEnv) and env.spec.kind == "image":
            self._rows, self._columns = map(_shrinking, env.encode.frame_shape, self._shape[:2])

    def forward(self, raw: Tensor, player: Tensor | None) -> Tensor:
        env, raw = self._env, raw.reshape(-1, *self.raw_shape)
        if isinstance(env, OpenSpielEnv):
            frames = self._board(raw, player)
        elif self.raw_dtype == "int64":
            ((base, places),) = env.encode.digits[()]
            digits = (raw[:, None] - env.encode.space.start) // base ** torch.arange(places) % base
            frames = (digits[..., None] == torch.arange(base)).float()
        elif env.spec.kind != "vector":
            frames = self._picture(raw.to(self._floats))
        else:
            frames = raw.to(self._floats)
        return torch.cat(frames.reshape(-1, self._frames, *self._shape).unbind(1), -1)

    def _picture(self, raw: Tensor) -> Tensor:
        encode = self._env.encode

        def stored(image: Tensor) -> Tensor:
            return (image + 0.5001).floor() if self.raw_dtype == "uint8" else image

        image = (raw.movedim(-3, -1) if encode.channels_first else raw).reshape(-1, *encode.frame_shape)
        if encode.grayscale:
            image = stored(image @ image.new_tensor([[0.299], [0.587], [0.114]]))
        if encode.kind == "image":
            planes = stored(image.movedim(-1, 1) @ self._columns.T)
            image = stored(self._rows @ planes).movedim(1, -1)
        own_frames = math.prod(self.raw_shape[:-3])  # those that the env itself has stacked
        return torch.cat(image.reshape(-1, own_frames, *image.shape[1:]).unbind(1), -1)

    def _board(self, tensors: Tensor, player: Tensor | None) -> Tensor:
        env, seats = self._env, None if player is None else player.reshape(-1, *[1] * len(self._shape))
        if env.spec.kind == "board":
            planes = tensors.reshape(-1, *env.tensor_shape)
            if env.swap and seats is not None:
                planes = torch.where(seats == 1, planes[:, env.swap], planes)
            tensors = planes.movedim(1, -1)
        if len(env.levels):
            tensors = (tensors[..., None] == torch.from_numpy(env.levels)).flatten(-2).float()
        return tensors if seats is None else torch.cat([tensors, seats + 0 * tensors[..., :1]], -1)


def _shrinking(before: int, after: int) -> Tensor:
    """[after, before]: what Pillow's box filter does along one axis."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((before, after), Image.Resampling.BOX)))
