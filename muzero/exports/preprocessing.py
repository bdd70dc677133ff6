"""An env's own encoding of observations, run on tensors, so that ONNX can hold it."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from PIL import Image
from torch import Tensor, nn

from muzero.envs.observations import LUMA, Encoder
from muzero.envs.open_spiel_env import OpenSpielEnv
from muzero.records import PartSpec


class Preprocess(nn.Module):
    """From [B, *raw], or [B, frames, *raw] if several are stacked, to the model's input or a part of it."""

    def __init__(self, env: Any, frames: int, floats: str, part: PartSpec | None = None) -> None:
        """`floats` is the dtype of observations that are not bytes."""
        super().__init__()
        self._spec, self._frames, self._floats = part or env.spec, frames, getattr(torch, floats)
        self._encode = encode = env.encode.encoders[part.name] if part else env.encode
        self._is_open_spiel = isinstance(env, OpenSpielEnv)
        self.input = f"observation.{part.name}" if part else "observation"
        self.raw_shape, self.raw_dtype = self._spec.shape, floats
        self.needs_player = self._is_open_spiel and env.spec.num_players > 1
        if self._is_open_spiel:
            self.raw_shape = (math.prod(env.tensor_shape),)
        elif isinstance(encode.space, spaces.Discrete):
            self.raw_shape, self.raw_dtype = (), "int64"
        elif encode.is_array:
            is_flat_game = env.spec.return_bounds and len(encode.space.shape) == 2  # it gets a channel axis
            self.raw_shape = env.spec.shape if is_flat_game else encode.space.shape
            self.raw_dtype = "uint8" if encode.dtype == "uint8" else floats
        self.digits = encode.digits_by_count if isinstance(encode, Encoder) else {}
        if self._spec.kind == "image":
            self._rows, self._columns = map(_box_filter, encode.frame_shape, self._spec.shape[:2])

    def forward(self, raw: Tensor, player: Tensor | None) -> Tensor:
        encode, spec, raw = self._encode, self._spec, raw.reshape(-1, *self.raw_shape)
        if self._is_open_spiel:
            frames = encode(torch, raw, player)
        elif self.raw_dtype == "int64":
            ((digits,),) = encode.digits.values()
            frames = digits.flags(torch, raw - encode.space.start)
        elif spec.kind != "vector":
            frames = encode.arranged(torch, raw.to(self._floats), self._shrunk)
        else:
            frames = raw
        return torch.cat(frames.to(self._floats).reshape(-1, self._frames, *spec.shape).unbind(1), -1)

    def _shrunk(self, images: Tensor) -> Tensor:
        """The encoder leaves this to Pillow. These are Pillow's own weights, and its rounding."""
        encode: Encoder = self._encode

        def stored(values: Tensor) -> Tensor:
            return (values + 0.5001).floor() if self.raw_dtype == "uint8" else values

        if encode.grayscale:
            images = stored(images @ images.new_tensor(LUMA)[:, None])
        if encode.kind != "image":
            return images
        rows, columns = self._rows.to(images), self._columns.to(images)
        return stored(rows @ stored(images.movedim(-1, 1) @ columns.T)).movedim(1, -1)


def _box_filter(before: int, after: int) -> Tensor:
    """[after, before]: what Pillow's box filter does along one axis."""
    identity = Image.fromarray(np.eye(before, dtype=np.float32))
    return torch.tensor(np.asarray(identity.resize((before, after), Image.Resampling.BOX)))
