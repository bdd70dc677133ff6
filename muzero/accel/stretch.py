"""A stretch of a tape that needs no torch: the table that `run_loops` runs, and the memory that it names."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from muzero.accel import loops
from muzero.accel.compiled import aligned, round_up
from muzero.accel.plan import RefusedError
from muzero.jit.simd import PANEL
from muzero.records import Array

type Operand = Array | float
_LARGEST_RIGHT = 1 << 18  # numbers; beyond a core's cache, torch's blocking wins
_ABSENT = (0, [0] * loops.DEPTH, False)


class Stretch:
    def __init__(self, scratch: Callable[[str, int], Array]) -> None:
        """`scratch` gives floats by their use and number. A tape shares them, so they stay in the cache."""
        self.scratch, self._spare = scratch, scratch("blocks", loops.OPERANDS * loops.BLOCK)
        self._table = np.zeros(0, loops.LOOP)
        self._held: list[Array] = []

    def __call__(self) -> None:
        loops.run_loops(self._table, self._spare)

    def extend(self, other: Stretch) -> None:
        self._table = np.concatenate([self._table, other._table])
        self._held += other._held

    def loop(self, code: int, out: Array, *inputs: Operand, scale: float = 1.0) -> None:
        """Inputs are broadcast. An output that is broadcast too has them accumulate in it."""
        with np.errstate(over="ignore"):
            arrays = [each if isinstance(each, np.ndarray) else np.array(each, np.float32) for each in inputs]
        in_place = any(np.may_share_memory(out, each) for each in arrays)
        operands = np.broadcast_arrays(out, *arrays)
        axes = _fewest_axes(operands[0].shape, np.array([_strides(each) for each in operands]).T)
        sizes, strides = zip(*axes)
        self._add(code, sizes, operands, np.transpose(strides), scale=scale, in_place=in_place)

    def total(self, out: Array, a: Operand, b: Operand = 1.0) -> None:
        """Sum a * b over the axes along which `out` is broadcast."""
        self.loop(loops.COPY, out, 0.0)
        self.loop(loops.ACCUMULATE, out, a, b)

    def product(
        self, out: Array, left: Array, right: Array, added: Array | None, beta: float, alpha: float
    ) -> None:
        (rows, depth), columns = left.shape, right.shape[1]
        is_plain = added is None or (added.shape in [(columns,), out.shape] and added.flags.c_contiguous)
        # Torch ignores a NaN in a term whose weight is 0.
        if not (is_plain and beta and alpha and out.flags.c_contiguous and right.size <= _LARGEST_RIGHT):
            raise RefusedError("torch suits this product")
        width = round_up(columns)
        scratch = [self.scratch("panels", width * (depth + 1)), self.scratch("padded", rows * width)]
        scratch.append(_strides(left)[0] * np.arange(rows, dtype=np.int64))
        self._held += scratch
        operands = [out, left, right, *([] if added is None else [np.broadcast_to(added, out.shape)])]
        strides = [[*_strides(each), 0] for each in operands]
        fields = {"scale": alpha, "beta": beta, "scratch": list(map(_address, scratch))}
        self._add(loops.PRODUCT, (rows, depth, columns), operands, strides, **fields)

    def _add(self, code: int, sizes: Any, operands: Any, strides: Any, **fields: Any) -> None:
        row = np.zeros(1, loops.LOOP)
        named = [(_address(each), steps, each.dtype == bool) for each, steps in zip(operands, strides)]
        named += [_ABSENT] * (loops.OPERANDS - len(named))
        for name, value in {"code": code, "sizes": sizes, "operands": named, **fields}.items():
            row[name][0] = value
        self._table = np.concatenate([self._table, row])
        self._held += operands


def shared_scratch() -> Callable[[str, int], Array]:
    return functools.cache(lambda _, floats: aligned(floats))


def _address(array: Array) -> int:
    return array.__array_interface__["data"][0] // array.itemsize


def _strides(array: Array) -> list[int]:
    return [stride // array.itemsize for stride in array.strides]


def _fewest_axes(shape: tuple[int, ...], strides: Array) -> list[tuple[int, Array]]:
    """A loop's axes, outermost first, each with its size and every operand's stride."""
    axes: list[tuple[int, Array]] = []
    long_ones = [(size, steps) for size, steps in zip(shape, strides) if size > 1]
    for size, steps in sorted(long_ones, key=lambda axis: -axis[1].max()):
        if axes and (axes[-1][1] == size * steps).all():
            size *= axes.pop()[0]
        axes.append((size, steps))
    if len(axes) > loops.DEPTH:
        raise RefusedError("it has too many axes")
    if axes and axes[-1][0] < PANEL:  # a short innermost loop would be all overhead
        axes.sort(key=lambda axis: axis[0])
    return [(1, np.zeros(strides.shape[-1], np.int64))] * (loops.DEPTH - len(axes)) + axes
