"""The one layout of stacked frames, shared by acting and replay."""

import numpy as np

from muzero.records import Array


def stack_frames(frames: Array) -> Array:
    """[S, ..., C] to [..., S * C], oldest first."""
    return frames[0] if len(frames) == 1 else np.concatenate(frames, axis=-1)
