"""From an env's observation to the one array that the model reads.

What takes `xp` runs on numpy's arrays or on torch's tensors, so that an ONNX export has this very code.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from PIL import Image

from muzero.config.settings import EnvSettings
from muzero.envs.layout import Part, are_bytes, category_bounds, grid_shape, readable_parts
from muzero.errors import InterfaceError
from muzero.ops.packing import packed
from muzero.records import Array, PartSpec

LUMA = (0.299, 0.587, 0.114)
_LARGEST_BASE = 256


class Digits(NamedTuple):
    """A category as one-hot digits. The first layer then adds up an embedding for each digit, so a million
    categories need 300 rows and not a million (Shi et al. 2020). With one digit this is plain one-hot.
    """

    base: int
    places: int

    @classmethod
    def of(cls, categories: int, max_one_hot: int) -> Digits:
        if categories <= max_one_hot:
            return cls(categories, 1)
        places = max(2, math.ceil(math.log(categories, _LARGEST_BASE)))
        base = int(categories ** (1 / places))
        while base**places < categories:
            base += 1
        return cls(base, places)

    def flags(self, xp: Any, indices: Any) -> Any:
        """bool [B, places, base], the lowest digit first."""
        digits = indices[:, None] // self.base ** xp.arange(self.places) % self.base
        return digits[..., None] == xp.arange(self.base)


class Encoder:
    def __init__(self, space: spaces.Space[Any], settings: EnvSettings, only: Part | None = None) -> None:
        """`settings` are settled: see layout.py. `only` is the one part to read, and `space` is its own."""
        assert settings.observation_kind and settings.observation_dtype
        self.space, self.kind, self.dtype = space, settings.observation_kind, settings.observation_dtype
        self.parts = [only] if only else readable_parts(space)
        self.is_array = self.parts[0].is_array and self.parts[0].space is space
        self.categories = None
        self.digits = {
            part.keys: [Digits.of(count, settings.max_one_hot) for count in _counts(part.space)]
            for part in self.parts
            if part.is_category
        }
        self._categories = {
            part.keys: tuple(
                zip(np.ravel(part.space.start).tolist(), _counts(part.space), self.digits[part.keys])
            )
            for part in self.parts
            if part.is_category
        }
        self.shape: tuple[int, ...] = (sum(map(self._size, self.parts)),)
        if self.kind != "vector":
            raw = space.shape or ()
            self.channels_first = len(raw) > 2 and settings.channels == "first"
            height, width, channels = self.frame_shape = grid_shape(raw, settings.channels)
            size = settings.image_size if self.kind == "image" else max(height, width)
            self.grayscale = settings.grayscale and channels == 3
            frames = math.prod(raw[:-3])
            self.shape = (min(height, size), min(width, size), frames * (1 if self.grayscale else channels))
            if self.kind != "image" and not self.grayscale:
                self.categories = category_bounds(space, (height, width))

    @property
    def fields(self) -> dict[str, Any]:
        """Those of an EnvSpec."""
        return {"kind": self.kind, "shape": self.shape, "dtype": self.dtype, "categories": self.categories}

    @property
    def digits_by_count(self) -> dict[int, Digits]:
        return {count: digits for each in self._categories.values() for _, count, digits in each}

    def __call__(self, observation: Any) -> Array:
        """Always a copy, since an env may refill the same array at each step."""
        if not self.is_array:
            return np.concatenate([self._flat(part, observation) for part in self.parts])
        array = self._numbers(self.parts[0], self._value(self.parts[0], observation))
        if self.kind == "vector":
            return array.ravel()
        return self.arranged(np, array[None], self._all_shrunk)[0]

    def arranged(self, xp: Any, arrays: Any, shrunk: Callable[[Any], Any]) -> Any:
        """[B, *raw] to [B, *shape]. Frames that the env itself has stacked become channels."""
        arrays = xp.moveaxis(arrays, -3, -1) if self.channels_first else arrays
        frames, stacked = (
            shrunk(arrays.reshape(-1, *self.frame_shape)),
            math.prod((self.space.shape or ())[:-3]),
        )
        if stacked == 1:
            return frames
        return xp.moveaxis(frames.reshape(-1, stacked, *frames.shape[1:]), 1, -2).reshape(-1, *self.shape)

    def _size(self, part: Part) -> int:
        if part.is_category:
            return sum(base * places for base, places in self.digits[part.keys])
        return spaces.flatdim(part.space)

    def _value(self, part: Part, observation: Any) -> Any:
        try:
            return part.of(observation)
        except LookupError, TypeError:
            raise InterfaceError(f"{part.name} is missing") from None

    def _flat(self, part: Part, observation: Any) -> Array:
        value = self._value(part, observation)
        if part.is_category:
            return self._one_hot(part, value)
        if part.is_array:
            return self._numbers(part, value).ravel()
        return np.asarray(spaces.flatten(part.space, value), self.dtype)

    def _one_hot(self, part: Part, value: Any) -> Array:
        try:
            return _one_hot(self._categories[part.keys], self.dtype, *np.asarray(value).ravel().tolist())
        except TypeError, ValueError:
            raise InterfaceError(f"{part.name} is {value!r}, which is not in {part.space}") from None

    def _numbers(self, part: Part, value: Any) -> Array:
        try:
            given = np.asarray(value)
            array = given.astype(self.dtype)
        except TypeError, ValueError:
            raise InterfaceError(
                f"{part.name} is a {type(value).__name__}, not an array of numbers"
            ) from None
        if array.shape != part.space.shape and (array.size != 1 or math.prod(part.space.shape) != 1):
            raise InterfaceError(f"{part.name} has shape {array.shape}, not {part.space.shape}")
        if self.dtype == "uint8" and not are_bytes(given):
            raise InterfaceError(
                f"{part.name} has {given.dtype} values that its dtype, uint8, cannot hold. Correct the "
                "observation_space, or pass --env.observation-dtype float32"
            )
        return array

    def _all_shrunk(self, images: Array) -> Array:
        return np.stack(list(map(self._shrunk, images))) if self.grayscale or self.kind == "image" else images

    def _shrunk(self, image: Array) -> Array:
        if self.grayscale:
            image = grey(image)[..., None]
        height, width, _ = self.shape
        if image.shape[:2] == (height, width):
            return image
        planes = [Image.fromarray(image[..., channel]) for channel in range(image.shape[-1])]
        return np.stack(
            [np.asarray(plane.resize((width, height), Image.Resampling.BOX)) for plane in planes], -1
        )


class PartsEncoder:
    """A Dict or Tuple whose parts keep their shapes and dtypes."""

    def __init__(self, space: spaces.Space[Any], settings: EnvSettings) -> None:
        self.space = space
        self.encoders = {
            part.label: Encoder(part.space, settings.for_part(part.label), part)
            for part in readable_parts(space)
        }
        parts = tuple(
            PartSpec(name, each.kind, each.shape, each.dtype, each.categories)
            for name, each in self.encoders.items()
        )
        size = sum(part.bytes for part in parts)
        self.fields: dict[str, Any] = {"kind": "parts", "shape": (size,), "dtype": "uint8", "parts": parts}

    def __call__(self, observation: Any) -> Array:
        return packed([encode(observation) for encode in self.encoders.values()])


@functools.lru_cache(1024)
def _one_hot(categories: tuple[tuple[int, int, Digits], ...], dtype: str, *numbers: Any) -> Array:
    """`categories` are each number's lowest value, how many it has, and its digits."""
    flags = []
    for number, (start, count, digits) in zip(numbers, categories, strict=True):
        if number % 1 or not 0 <= number - start < count:
            raise ValueError(number)
        flags.append(digits.flags(np, np.array([int(number) - start])).ravel())
    return np.concatenate(flags, dtype=dtype)


def grey(image: Array) -> Array:
    if image.dtype == np.uint8:
        return np.asarray(Image.fromarray(image).convert("L"))
    return image @ np.array(LUMA, image.dtype)


def _counts(space: Any) -> list[int]:
    return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()
