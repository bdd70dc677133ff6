"""A batch as it travels. Its stacks of frames overlap, so each frame is sent once, as it is stored."""

import numpy as np

from muzero.jit.compiling import array, kernel
from muzero.ops.stacking import stack_frames
from muzero.records import Array, Batch, TrainingBatch


@kernel(array("uint32", 2), array("uint8", 2, readonly=True), array("int64", 2, readonly=True))
def _interleave(out: Array, frames: Array, places: Array) -> None:
    for stack in range(len(out)):
        a, b, c, d = places[0, stack], places[1, stack], places[2, stack], places[3, stack]
        for i in range(out.shape[1]):  # little-endian, as every platform with a wheel is
            out[stack, i] = frames[a, i] | frames[b, i] << 8 | frames[c, i] << 16 | frames[d, i] << 24


def stacked(frames: Array, places: Array) -> Array:
    """The stacks of the frames at `places`, [stacked frames, ...]. NumPy moves grey ones byte by byte."""
    if not (len(places) == 4 and frames.dtype == np.uint8 and frames.shape[-1] == 1 and frames.size):
        return stack_frames(frames[places])
    out = np.empty((places[0].size, frames[0].size), np.uint32)
    _interleave(out, frames.reshape(len(frames), -1), np.ascontiguousarray(places.reshape(4, -1), np.int64))
    return out.view(np.uint8).reshape(*places.shape[1:], *frames.shape[1:-1], 4)


def packed(batch: Batch, frames: Array) -> Batch:
    """The observations of `batch` are places in `frames`, [stacked frames, ...]."""
    first, second = batch.observation, batch.bootstrap_observation
    slots, places = np.unique(np.concatenate([first.ravel(), second.ravel()]), return_inverse=True)
    return batch._replace(
        observation=places[: first.size].reshape(first.shape),
        bootstrap_observation=places[first.size :].reshape(second.shape),
        frames=frames[slots],
    )


def unpacked(batch: TrainingBatch) -> TrainingBatch:
    if not isinstance(batch, Batch) or (frames := batch.frames) is None:
        return batch
    return batch._replace(
        observation=stacked(frames, batch.observation),
        bootstrap_observation=stacked(frames, batch.bootstrap_observation),
        frames=None,
    )
