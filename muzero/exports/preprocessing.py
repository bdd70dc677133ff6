"""An env's own encoding of observations, run on tensors, so that ONNX can hold it."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor, nn

from muzero.envs.observations import LUMA, Encoder
from muzero.envs.open_spiel_env import OpenSpielEnv


class Preprocess(nn.Module):
    """From [B, *raw], or [B, frames, *raw] if several are stacked, to the model's input."""

    def __init__(self, env: Any, frames: int, floats: str) -> None:
        """`floats` is the dtype of observations that are not bytes."""
        super().__init__()
        self._env, self._frames, self._floats = env, frames, getattr(torch, floats)
        self.raw_shape, self.raw_dtype = env.spec.shape, floats
        self.needs_player = isinstance(env, OpenSpielEnv) and env.spec.num_players == 2
        if isinstance(env, OpenSpielEnv):
            self.raw_shape = (env.game.observation_tensor_size(),)
        elif isinstance(env.encode.space, spaces.Discrete):
            self.raw_shape, self.raw_dtype = (), "int64"
        elif env.encode.is_array:
            is_flat_game = (
                env.spec.return_bounds and len(env.encode.space.shape) == 2
            )  # it gets a channel axis
            self.raw_shape = env.spec.shape if is_flat_game else env.encode.space.shape
            self.raw_dtype = "uint8" if env.encode.dtype == "uint8" else floats
        if env.spec.kind == "image":
            self._rows, self._columns = map(_box_filter, env.encode.frame_shape, env.spec.shape[:2])

    def forward(self, raw: Tensor, player: Tensor | None) -> Tensor:
        env, raw = self._env, raw.reshape(-1, *self.raw_shape)
        if isinstance(env, OpenSpielEnv):
            frames = env.encode(torch, raw, player)
        elif self.raw_dtype == "int64":
            (digits,) = env.encode.digits[()]
            frames = digits.flags(torch, raw - env.encode.space.start)
        elif env.spec.kind != "vector":
            frames = env.encode.arranged(torch, raw.to(self._floats), self._shrunk)
        else:
            frames = raw
        return torch.cat(frames.to(self._floats).reshape(-1, self._frames, *env.spec.shape).unbind(1), -1)

    def _shrunk(self, images: Tensor) -> Tensor:
        """The encoder leaves this to Pillow. These are Pillow's own weights, and its rounding."""
        encode: Encoder = self._env.encode

        def stored(values: Tensor) -> Tensor:
            return (values + 0.5001).floor() if self.raw_dtype == "uint8" else values

        if encode.grayscale:
            images = stored(images @ images.new_tensor(LUMA)[:, None])
        if encode.kind != "image":
            return images
        return stored(self._rows @ stored(images.movedim(-1, 1) @ self._columns.T)).movedim(1, -1)


def _box_filter(before: int, after: int) -> Tensor:
    """[after, before]: what Pillow's box filter does along one axis."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((before, after), Image.Resampling.BOX)))
