"""Products of fixed matrices by search's own kernel, which beats torch's at a dense model's sizes."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from numba import types
from torch import Tensor

from muzero.accel.compiled import aligned, round_up
from muzero.jit.compiling import array, kernel
from muzero.jit.simd import PANEL, multiply, pointer
from muzero.records import Array

_LARGEST_RIGHT = 1 << 18  # numbers; beyond a core's cache, torch's blocking wins


@kernel(
    array("float32"),
    array("int64"),
    types.int64,
    array("float32"),
    *[types.int64] * 2,
    array("float32", 2),
    *[types.float32] * 2,
    array("float32", 3),
    *[array("float32", 2)] * 2,
)
def _product(
    left: Array,
    starts: Array,
    step: int,
    right: Array,
    down: int,
    across: int,
    added: Array,
    beta: float,
    alpha: float,
    panels: Array,
    padded: Array,
    out: Array,
) -> None:
    (rows, columns), depth = out.shape, panels.shape[1] - 1
    for column in range(columns):  # the product starts from a bias
        panels[column // PANEL, 0, column % PANEL] = beta * added[0, column] if len(added) == 1 else 0
    for panel in range(len(panels)):
        width = min(PANEL, columns - panel * PANEL)
        for line in range(depth):
            source = pointer(right, line * down + panel * PANEL * across)
            target = pointer(panels, (panel * (depth + 1) + 1 + line) * PANEL)
            if across == 1 and width == PANEL:
                for lane in range(PANEL):
                    target[lane] = alpha * source[lane]
            else:
                for lane in range(width):
                    target[lane] = alpha * source[lane * across]
    runs = pointer(left, 0), pointer(starts, 0), rows, 1, depth, step
    multiply(runs, pointer(panels, 0), pointer(padded, 0), padded.shape[1], np.float32(-np.inf))
    if len(added) > 1:
        for row in range(rows):
            for column in range(columns):
                out[row, column] = padded[row, column] + beta * added[row, column]
    elif padded.shape[1] != columns:
        for row in range(rows):
            for column in range(columns):
                out[row, column] = padded[row, column]


class Products:
    """They share their scratch memory, so that it stays in the cache. Run one at a time."""

    def __init__(self) -> None:
        self._panels, self._padded = functools.cache(aligned), functools.cache(aligned)

    def plan(
        self,
        added: Tensor | None,
        left: Tensor,
        right: Tensor,
        out: Tensor,
        beta: float = 1,
        alpha: float = 1,
    ) -> Callable[[], None] | None:
        """A call that sets `out` as addmm does, from the matrices as they then are. None if torch should."""
        (rows, depth), columns = left.shape, right.shape[1]
        is_plain = added is None or (added.shape in [(columns,), out.shape] and added.is_contiguous())
        if not (
            is_plain
            and beta  # at 0, torch ignores a NaN in what is added
            and out.is_contiguous()
            and out.dtype == torch.float32
            and rows
            and 0 < right.numel() <= _LARGEST_RIGHT
        ):
            return None
        width = round_up(columns)
        return functools.partial(
            _product,
            *(_flat(left), left.stride(0) * np.arange(rows, dtype=np.int64), left.stride(1)),
            *(_flat(right), *right.stride()),
            np.zeros((0, 0), np.float32) if added is None else added.numpy().reshape(-1, columns),
            *(float(beta), float(alpha)),
            self._panels(width * (depth + 1)).reshape(-1, depth + 1, PANEL),
            out.numpy() if width == columns else self._padded(rows * width).reshape(rows, width),
            out.numpy(),
        )


def _flat(matrix: Tensor) -> Array:
    """All the memory that it spans."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(matrix.shape, matrix.stride()))
    return matrix.as_strided((span,), (1,)).numpy()
