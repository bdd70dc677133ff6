"""From a Gymnasium observation to the one array that the model reads."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces
from PIL import Image

from muzero.config.settings import EnvSettings
from muzero.errors import InputError
from muzero.records import Array

LARGEST_BOARD = 19


class Encoder:
    kind: Literal["vector", "board", "image"]
    dtype: Literal["float32", "uint8"]
    shape: tuple[int, ...]

    def __init__(self, space: spaces.Space[Any], settings: EnvSettings) -> None:
        if not space.is_np_flattenable or _has_text(space):
            raise InputError(f"Observations must have a fixed size, which {space} does not.")
        self.space = space
        self.is_array = isinstance(space, spaces.Box | spaces.MultiBinary)
        self.dtype = "uint8" if self.is_array and space.dtype in (np.uint8, np.bool_) else "float32"
        shape = space.shape if self.is_array and space.shape else ()
        if len(shape) == 3 or (len(shape) == 2 and min(shape) > LARGEST_BOARD):
            self.channels_first = len(shape) == 3 and shape[0] < min(shape[1:]) and shape[0] <= 4 < shape[2]
            height, width, channels = (*shape[1:], shape[0]) if self.channels_first else (*shape, 1)[:3]
            self.kind = "image" if max(height, width) > LARGEST_BOARD else "board"
            size = settings.image_size if self.kind == "image" else LARGEST_BOARD
            self.grayscale = settings.grayscale and channels == 3
            self.shape = (min(height, size), min(width, size), 1 if self.grayscale else channels)
        else:
            self.kind, self.shape = "vector", (spaces.flatdim(space),)

    def __call__(self, observation: Any) -> Array:
        if not self.is_array:
            if isinstance(self.space, spaces.Discrete) and not self.space.contains(int(observation)):
                raise ValueError(f"the observation {observation} is not in {self.space}")
            return np.asarray(spaces.flatten(self.space, observation), self.dtype)
        array = np.asarray(observation, self.dtype)
        if array.shape != self.space.shape:
            raise ValueError(f"the observation has shape {array.shape}, not {self.space.shape}")
        if self.kind == "vector":
            return array.ravel()
        return self._shrunk(np.moveaxis(array, 0, -1) if self.channels_first else np.atleast_3d(array))

    def _shrunk(self, image: Array) -> Array:
        if self.grayscale:
            image = grey(image)[..., None]
        height, width, _ = self.shape
        if image.shape == self.shape:
            return image
        planes = [Image.fromarray(image[..., channel]) for channel in range(image.shape[-1])]
        return np.stack(
            [np.asarray(plane.resize((width, height), Image.Resampling.BOX)) for plane in planes], -1
        )


def grey(image: Array) -> Array:
    if image.dtype == np.uint8:
        return np.asarray(Image.fromarray(image).convert("L"))
    return image @ np.array([0.299, 0.587, 0.114], image.dtype)


def _has_text(space: spaces.Space[Any]) -> bool:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(_has_text, space.values() if isinstance(space, spaces.Dict) else space))
    return isinstance(space, spaces.Text)
