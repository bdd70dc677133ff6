"""An observation of several parts is their bytes side by side. So each keeps its dtype, in one array."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from muzero.records import Array, EnvSpec, PartSpec


def packed(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel().view(np.uint8) for array in arrays])


def unpacked(xp: Any, observations: Any, parts: Sequence[PartSpec]) -> list[Any]:
    """From [..., frames * bytes] to each part's [..., *shape], with stacked frames joined on the last axis.

    `xp` is numpy or torch.
    """
    *lead, size = observations.shape
    frame_bytes = sum(part.bytes for part in parts)
    frames, start, pieces = size // frame_bytes, 0, []
    for part in parts:
        piece = observations.reshape(-1, frame_bytes)[:, start : start + part.bytes]
        if part.dtype != "uint8":  # a copy is aligned
            piece = xp.asarray(piece.reshape(-1), copy=True).view(getattr(xp, part.dtype))
        *cells, channels = part.shape
        piece = piece.reshape(math.prod(lead), frames, math.prod(cells), channels).swapaxes(1, 2)
        pieces.append(piece.reshape(*lead, *cells, frames * channels))
        start += part.bytes
    return pieces


def are_finite(frames: Array, spec: EnvSpec) -> Array:
    """bool [N]."""
    finite = np.ones(len(frames), bool)
    for piece in unpacked(np, frames, spec.parts) if spec.parts else [frames]:
        if piece.dtype != np.uint8:
            finite &= np.isfinite(piece).all(tuple(range(1, piece.ndim)))
    return finite
