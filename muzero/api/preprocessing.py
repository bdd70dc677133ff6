"""The envs' encoding of observations, again as torch operations, which ONNX can hold."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor, nn

from muzero.envs.gym_env import GymEnv
from muzero.envs.open_spiel_env import OpenSpielEnv
from muzero.envs.protocol import Env


class Preprocess(nn.Module):
    """From [B, *raw], or [B, frames, *raw] if several are stacked, to the model's input."""

    def __init__(self, env: Env, frames: int) -> None:
        super().__init__()
        self._env: Any = env
        self._frames, self._shape = frames, env.spec.shape
        self.raw_shape, self.raw_dtype = env.spec.shape, "float32"
        self.needs_player = isinstance(env, OpenSpielEnv) and env.spec.num_players == 2
        if isinstance(env, OpenSpielEnv):
            self.raw_shape = (env.game.observation_tensor_size(),)
        elif isinstance(env, GymEnv) and isinstance(env.encode.space, spaces.Discrete):
            self.raw_shape, self.raw_dtype = (), "int64"
        elif isinstance(env, GymEnv) and env.encode.is_array:
            self.raw_shape, self.raw_dtype = env.encode.space.shape or (), env.encode.dtype
        if isinstance(env, GymEnv) and env.spec.kind != "vector":
            sides = self.raw_shape[1:] if env.encode.channels_first else self.raw_shape[:2]
            self._rows, self._columns = map(_shrinking, sides, self._shape)

    def forward(self, raw: Tensor, player: Tensor | None) -> Tensor:
        env, raw = self._env, raw.reshape(-1, *self.raw_shape)
        if isinstance(env, OpenSpielEnv):
            frames = self._board(raw, player)
        elif self.raw_dtype == "int64":
            frames = (raw[:, None] == env.encode.space.start + torch.arange(self._shape[0])).float()
        elif isinstance(env, GymEnv) and env.spec.kind != "vector":
            frames = self._picture(raw.float())
        else:
            frames = raw.float()
        return torch.cat(frames.reshape(-1, self._frames, *self._shape).unbind(1), -1)

    def _picture(self, raw: Tensor) -> Tensor:
        encode = self._env.encode

        def stored(image: Tensor) -> Tensor:
            return (image + 0.5001).floor() if self.raw_dtype == "uint8" else image

        image = raw.movedim(1, -1) if encode.channels_first else raw.reshape(-1, *(*self.raw_shape, 1)[:3])
        if encode.grayscale:
            image = stored(image @ torch.tensor([[0.299], [0.587], [0.114]]))
        planes = stored(image.movedim(-1, 1) @ self._columns.T)
        return stored(self._rows @ planes).movedim(1, -1)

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
