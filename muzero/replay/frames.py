"""A batch as it travels. Its stacks of frames overlap, so each frame is sent once, as it is stored."""

import numpy as np

from muzero.ops.stacking import stack_frames
from muzero.records import Array, Batch, TrainingBatch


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
        observation=stack_frames(frames[batch.observation]),
        bootstrap_observation=stack_frames(frames[batch.bootstrap_observation]),
        frames=None,
    )
