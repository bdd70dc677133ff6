"""How to read an env's observations, where the settings leave that open.

A wrong guess here must cost speed at worst. So only a known photograph may lose detail.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from muzero.config.settings import EnvSettings, PartSettings
from muzero.errors import InputError

LARGEST_BOARD = 19
_SMALLEST_PHOTOGRAPH = 64
_SMALLEST_FLAT_GRID = 32  # smaller arrays of two axes are more often tables
_MOST_COLOURS = 4
_MOST_CATEGORIES, _MOST_CATEGORIES_IF_LARGE = 256, 32
_COARSE_FLOAT32 = 4096  # from here on, float32 keeps no more than three decimals


class Part(NamedTuple):
    """A space that holds no others, and the keys that lead to it in an observation."""

    keys: tuple[Any, ...]
    space: Any

    @property
    def name(self) -> str:
        return "the observation" + "".join(f"[{key!r}]" for key in self.keys)

    @property
    def label(self) -> str:
        """Its name in settings, and for a user's torso."""
        return ".".join(map(str, self.keys))

    @property
    def is_text(self) -> bool:
        return self.space.dtype is not None and self.space.dtype.kind in "US"

    @property
    def is_array(self) -> bool:
        return isinstance(self.space, spaces.Box | spaces.MultiBinary)

    @property
    def is_category(self) -> bool:
        return isinstance(self.space, spaces.Discrete | spaces.MultiDiscrete)

    @property
    def is_flags(self) -> bool:
        """Whether the model reads only zeros and ones from it."""
        return self.is_category or isinstance(self.space, spaces.MultiBinary) or self.space.dtype == np.bool_

    def of(self, observation: Any) -> Any:
        for key in self.keys:
            observation = observation[key]
        return observation


def parts_of(space: spaces.Space[Any], keys: tuple[Any, ...] = ()) -> Iterator[Part]:
    """In the order of `gymnasium.spaces.flatten`."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        yield Part(keys, space)
        return
    for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
        yield from parts_of(inner, (*keys, key))


def readable_parts(space: spaces.Space[Any]) -> list[Part]:
    """Text is left out, if there is anything else."""
    every = list(parts_of(space))
    parts = [part for part in every if not part.is_text]
    for part in parts or every:
        if not (parts and (part.is_array or part.is_category or _is_flattenable(part.space))):
            raise InputError(
                f"Observations must be numbers, of a fixed size, but {part.name} is {part.space}."
            )
    return parts


def settled(settings: EnvSettings, space: spaces.Space[Any], sample: Any, is_atari: bool) -> EnvSettings:
    """The settings with nothing about observations left open. `sample` is one of them, or None."""
    parts = readable_parts(space)
    if settings.observation_kind == "parts" or (parts[0].keys and not settings.observation_kind):
        by_part = _settled_parts(settings, parts, sample)
        if settings.observation_kind or any(
            each["observation_kind"] != "vector" for each in by_part.values()
        ):
            # The packed bytes have no reading of their own. These only mark it as settled.
            unused = {"observation_dtype": "uint8", "channels": "last", "scaling": "plain"}
            whole = {name: getattr(settings, name) or value for name, value in unused.items()}
            return settings.model_copy(update=whole | {"observation_kind": "parts", "parts": by_part})
    if settings.parts:
        raise InputError("env.parts needs a Dict or Tuple that is read with env.observation_kind 'parts'.")
    shape = parts[0].space.shape if parts[0].is_array and not parts[0].keys else ()
    channels = settings.channels or guess_channels(shape)
    kind = settings.observation_kind or _guess_kind(space, shape, channels, settings, is_atari)
    if kind != "vector" and not 2 <= len(shape) <= 4:
        raise InputError(f"env.observation_kind '{kind}' needs an array of 2 to 4 axes, not {space}.")
    dtype = settings.observation_dtype or np.result_type(*(_dtype_for(part, sample) for part in parts)).name
    if kind == "image" and dtype == "float64" and not settings.observation_dtype:
        dtype = "float32"
    one_scale = is_atari or all(part.is_flags for part in parts)
    scaling = "background" if kind == "image" else "plain" if one_scale else "robust"
    found = {"observation_kind": kind, "observation_dtype": dtype, "channels": channels}
    return settings.model_copy(update=found | {"scaling": settings.scaling or scaling})


def _settled_parts(settings: EnvSettings, parts: list[Part], sample: Any) -> dict[str, dict[str, str]]:
    labels = [part.label for part in parts]
    if not parts[0].keys:
        raise InputError(f"env.observation_kind 'parts' needs a Dict or a Tuple, not {parts[0].space}.")
    if len(set(labels)) < len(labels):
        raise InputError(f"Two parts of the observation have the same name, among {labels}.")
    for label in settings.parts.keys() - labels:
        raise InputError(f"env.parts names '{label}', but the observation's parts are {labels}.")
    found = {}
    for part in parts:
        value = None
        with contextlib.suppress(LookupError, TypeError):  # the encoder names such faults
            value = part.of(sample)
        own = settled(settings.for_part(part.label), part.space, value, is_atari=False)
        found[part.label] = own.model_dump(include=set(PartSettings.__annotations__))
    return found


def category_bounds(space: Any, sides: tuple[int, ...]) -> tuple[int, int] | None:
    """Of a grid whose whole numbers may name things. MiniGrid declares all of a byte's, and uses a few."""
    if not (isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind in "iu"):
        return None
    low, high = int(space.low.min()), int(space.high.max())
    most = _MOST_CATEGORIES if max(sides) < _SMALLEST_FLAT_GRID else _MOST_CATEGORIES_IF_LARGE
    return (low, high) if 2 <= high - low < most and max(-low, high) < _COARSE_FLOAT32 else None


def guess_channels(shape: tuple[int, ...]) -> str:
    """Channels are few, or else the two other sides are the nearer to a square."""
    if len(shape) < 3:
        return "last"
    first, middle, last = shape[-3:]
    if first <= _MOST_COLOURS and first < min(middle, last):
        return "first"
    if last <= _MOST_COLOURS and last < min(first, middle):
        return "last"
    return "first" if abs(math.log(middle / last)) < abs(math.log(first / middle)) else "last"


def grid_shape(shape: tuple[int, ...], channels: str | None) -> tuple[int, int, int]:
    """Height, width, and the channels of one frame."""
    if len(shape) == 2:
        return shape[0], shape[1], 1
    first, middle, last = shape[-3:]
    return (middle, last, first) if channels == "first" else (first, middle, last)


def _guess_kind(
    space: Any, shape: tuple[int, ...], channels: str, settings: EnvSettings, is_atari: bool
) -> str:
    if not 2 <= len(shape) <= 4:
        return "vector"
    height, width, depth = grid_shape(shape, channels)
    is_rgb = depth == 3 and space.dtype == np.uint8 and (space.low == 0).all() and (space.high == 255).all()
    if min(height, width) >= _SMALLEST_PHOTOGRAPH and (is_rgb or is_atari):
        return "image"
    is_large = max(height, width) > LARGEST_BOARD
    if is_large and (settings.grayscale or settings.image_size != EnvSettings().image_size):
        return "image"  # the user has asked for what only an image gets
    is_table = len(shape) == 2 and min(shape) < _SMALLEST_FLAT_GRID
    if len(shape) == 4 or (is_table and not (min(shape) > 1 and category_bounds(space, shape))):
        return "vector"
    return "grid" if is_large else "board"


def _dtype_for(part: Part, sample: Any) -> str:
    """The smallest that holds what the space declares, and what the env was seen to give."""
    if part.is_category:
        return "uint8"
    if not part.is_array:
        return "float32"
    space, given = part.space, np.zeros(1, np.uint8)
    with contextlib.suppress(LookupError, TypeError, ValueError):  # the encoder names such faults
        if (array := np.asarray(part.of(sample))).dtype.kind in "biuf":
            given = array
    largest = np.abs(given, dtype=np.float64).max(initial=0)
    if largest >= _COARSE_FLOAT32 and not np.can_cast(given.dtype, np.float32):
        return "float64"
    if space.dtype in (np.uint8, np.bool_) and are_bytes(given):
        return "uint8"
    if np.can_cast(space.dtype, np.float32) and np.can_cast(given.dtype, np.float32):
        return "float32"
    if isinstance(space, spaces.MultiBinary):
        return "float32"
    low, high = space.low.astype(np.float64), space.high.astype(np.float64)
    bound = np.maximum(np.abs(low), np.abs(high))
    has_no_offset = (bound < _COARSE_FLOAT32).all() and (bound <= 16 * (high - low)).all()
    return "float32" if has_no_offset else "float64"


def are_bytes(values: np.ndarray) -> bool:
    return values.dtype in (np.uint8, np.bool_) or bool((values == np.rint(values).clip(0, 255)).all())


def _is_flattenable(space: Any) -> bool:
    return isinstance(space, spaces.OneOf) and space.is_np_flattenable
