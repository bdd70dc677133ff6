"""A tape's convolutions and their gradients, on search's matrix product. Channels are last in memory."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import types
from torch import Tensor

from muzero.accel import winograd
from muzero.accel.compiled import aligned, round_up
from muzero.accel.plan import RefusedError
from muzero.jit.compiling import array, helper, kernel, record
from muzero.jit.simd import NO_FLOOR, PANEL, multiply, pointer
from muzero.records import Array

aten = torch.ops.aten
_GRIDS, _FLOATS, _TABLE = array("float32", 4), array("float32"), array("int64", 2)
_SHAPE = record(winograd.Shape, *[types.int64] * 4)


@kernel(_GRIDS, _GRIDS, _SHAPE, _FLOATS, array("int64"), _FLOATS)
def _by_tiles(
    out: Array, grids: Array, shape: winograd.Shape, weights: Array, starts: Array, scratch: Array
) -> None:
    winograd.convolve(out, grids, len(grids), shape, weights, pointer(starts, 0), scratch, NO_FLOOR)


@kernel(_FLOATS, _GRIDS, _GRIDS, _SHAPE, array("int64"), _FLOATS)
def _weights_by_tiles(
    total: Array, grids: Array, gradients: Array, shape: winograd.Shape, counting: Array, scratch: Array
) -> None:
    winograd.add_weight_gradient(total, grids, gradients, len(grids), shape, pointer(counting, 0), scratch)


@helper
def _padded(grids: Array, sample: int, frame: Array) -> Array:
    """A sample within the zeros of `frame`, if that is larger."""
    _, height, width, channels = grids.shape
    padding, line = (len(frame) - height) // 2, width * channels
    for y in range(height if padding else 0):
        source = pointer(grids, (sample * height + y) * line)
        target = pointer(frame, ((y + padding) * frame.shape[1] + padding) * channels)
        for i in range(line):
            target[i] = source[i]
    return pointer(frame, 0) if padding else pointer(grids, sample * height * line)


@kernel(_GRIDS, _GRIDS, array("float32", 3), _TABLE, array("float32", 2), _FLOATS)
def _by_windows(out: Array, grids: Array, frame: Array, starts: Array, weights: Array, bias: Array) -> None:
    (cells, size), outputs = starts.shape, len(bias)
    for sample in range(len(grids)):
        runs = _padded(grids, sample, frame), pointer(starts, 0), cells, size, len(weights) // size, 1
        place = pointer(out, sample * cells * outputs), outputs
        multiply(runs, (pointer(weights, 0), outputs, PANEL), (pointer(bias, 0), 0), place, outputs, NO_FLOOR)


@kernel(array("float32", 2), _GRIDS, _GRIDS, array("float32", 3), _TABLE, types.int64)
def _weights_by_windows(
    total: Array, grids: Array, gradients: Array, frame: Array, starts: Array, step: int
) -> None:
    samples, height, width, outputs = gradients.shape
    sums = pointer(total, 0), outputs
    for sample in range(samples):
        runs = _padded(grids, sample, frame), pointer(starts, 0), len(total), height, width, step
        right = pointer(gradients, sample * height * width * outputs), outputs, PANEL
        multiply(runs, right, sums, sums, outputs, NO_FLOOR)


@kernel(_GRIDS, _GRIDS, array("float32", 3), _TABLE, array("float32", 2), array("int64"), _FLOATS)
def _inputs_by_windows(
    out: Array, gradients: Array, frame: Array, starts: Array, weights: Array, rows: Array, windows: Array
) -> None:
    """Each window's gradient, added to where the window lies. `windows` begins with a row of zeros."""
    (samples, height, width, channels), (cells, size), (outputs, columns) = (
        out.shape,
        starts.shape,
        weights.shape,
    )
    padding, run, flat = (len(frame) - height) // 2, size * channels, pointer(frame, 0)
    for sample in range(samples):
        runs = pointer(gradients, sample * cells * outputs), pointer(rows, 0), cells, 1, outputs, 1
        right, place = (pointer(weights, 0), columns, PANEL), (pointer(windows, columns), columns)
        multiply(runs, right, (pointer(windows, 0), 0), place, columns, NO_FLOOR)
        for i in range(frame.size):
            flat[i] = 0
        for cell in range(cells):
            for y in range(size):
                source, target = (
                    pointer(windows, (1 + cell) * columns + y * run),
                    pointer(flat, starts[cell, y]),
                )
                for i in range(run):
                    target[i] += source[i]
        for y in range(height):
            source = pointer(flat, ((y + padding) * frame.shape[1] + padding) * channels)
            target = pointer(out, (sample * height + y) * width * channels)
            for i in range(width * channels):
                target[i] = source[i]


@kernel(_FLOATS, _GRIDS)
def _sum_cells(total: Array, grids: Array) -> None:
    for cell in range(grids.size // len(total)):
        source = pointer(grids, cell * len(total))
        for i in range(len(total)):
            total[i] += source[i]


class _Windows:
    """Any square convolution, as a product of its windows. Weights are torch's [outputs, inputs, y, x]."""

    def __init__(self, shape: winograd.Shape, window: tuple[int, int, int]) -> None:
        (size, stride, padding), channels = window, shape.inputs
        height, width = shape.height + 2 * padding, shape.width + 2 * padding
        self._frame, self._gradient_frame = np.zeros((2, height, width, channels), np.float32)
        places = np.arange(self._frame.size, dtype=np.int64).reshape(self._frame.shape)
        windows = np.lib.stride_tricks.sliding_window_view(places, (size, size), (0, 1))[::stride, ::stride]
        self._starts = windows[:, :, 0, :, 0].reshape(-1, size).copy()  # [cells, window's rows]
        self._weight_starts = windows[:, 0].transpose(2, 3, 1, 0).reshape(-1, len(windows)).copy()
        self._step, self._numbers = stride * channels, size * size * channels
        self._rows = shape.outputs * np.arange(len(self._starts), dtype=np.int64)
        self._lines = np.zeros((shape.outputs, round_up(self._numbers)), np.float32)
        self._windows = aligned((1 + len(self._starts)) * round_up(self._numbers))

    def forward(self, out: Array, grids: Array, weight: Array, bias: Array) -> None:
        lines = weight.transpose(2, 3, 1, 0).reshape(self._numbers, -1).copy()
        _by_windows(out, grids, self._frame, self._starts, lines, bias)

    def input_gradient(self, out: Array, gradients: Array, weight: Array) -> None:
        self._lines[:, : self._numbers] = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
        _inputs_by_windows(
            out, gradients, self._gradient_frame, self._starts, self._lines, self._rows, self._windows
        )

    def weight_gradient(self, grids: Array, gradients: Array) -> Array:
        """[y, x, inputs, outputs], flattened anyhow."""
        total = np.zeros((self._numbers, gradients.shape[-1]), np.float32)
        _weights_by_windows(total, grids, gradients, self._frame, self._weight_starts, self._step)
        return total


class _Tiles:
    """As _Windows, where winograd.py suits."""

    def __init__(self, shape: winograd.Shape, scratch: Callable[[str, int], Array]) -> None:
        self._shape, self._reversed = shape, shape._replace(inputs=shape.outputs, outputs=shape.inputs)
        self._starts, self._reversed_starts = map(winograd.row_starts, (shape, self._reversed))
        self._transform, self._shared = winograd.kernel_transform(shape), scratch
        self._floats = winograd.scratch_floats(shape)

    @property
    def _scratch(self) -> Array:
        return self._shared(f"tiles of thread {threading.get_ident()}", self._floats)

    def forward(self, out: Array, grids: Array, weight: Array, bias: Array) -> None:
        weights = winograd.packed(self._transform, weight, bias)
        _by_tiles(out, grids, self._shape, weights, self._starts, self._scratch)

    def input_gradient(self, out: Array, gradients: Array, weight: Array) -> None:
        turned, no_bias = weight.swapaxes(0, 1)[..., ::-1, ::-1], np.zeros(self._shape.inputs, np.float32)
        weights = winograd.packed(self._transform, turned, no_bias)
        _by_tiles(out, gradients, self._reversed, weights, self._reversed_starts, self._scratch)

    def weight_gradient(self, grids: Array, gradients: Array) -> Array:
        shape = self._shape
        total = np.zeros((len(self._transform), shape.inputs * shape.outputs), np.float32)
        counting = np.arange(shape.inputs, dtype=np.int64)
        _weights_by_tiles(total.ravel(), grids, gradients, shape, counting, self._scratch)
        return self._transform.T @ total


class Piece(NamedTuple):
    kernel: Callable[[], None]
    outputs: list[Tensor]
    can_wait: bool = False  # the rest of a backward pass does not need it


def convolution_kernels(
    op: Any, arguments: Any, outputs: list[Tensor], scratch: Callable[[str, int], Array]
) -> list[Piece]:
    """What fills `outputs` as `op` would. Raises RefusedError."""
    if op not in (aten.convolution.default, aten.convolution_backward.default) or torch.get_num_threads() > 1:
        raise RefusedError("it is no convolution for one thread")
    gradient = arguments[0] if op is aten.convolution_backward.default else None
    source, weight, bias, stride, padding, dilation, is_transposed, _, groups, *mask = arguments[
        gradient is not None :
    ]
    is_plain = weight.ndim == 4 and set(dilation) == {1} and groups == 1 and not is_transposed
    is_square = all(len(set(pair)) == 1 for pair in (weight.shape[2:], stride, padding))
    if not (
        is_plain
        and is_square
        and weight.dtype == torch.float32
        and source.numel()
        and not len(weight) % PANEL
    ):
        raise RefusedError("torch suits this convolution")
    grids, weights = _channels_last(source), np.from_dlpack(weight)
    shape, window = winograd.Shape(*grids.shape[1:], len(weight)), (weight.shape[2], stride[0], padding[0])  # type: ignore[call-arg]
    method = _Tiles(shape, scratch) if winograd.suits(shape, window) else _Windows(shape, window)
    if gradient is None:
        out, biases = (
            _writable(outputs[0]),
            np.zeros(len(weight), np.float32) if bias is None else np.from_dlpack(bias),
        )

        def forward() -> None:
            method.forward(out, np.ascontiguousarray(grids), weights, np.ascontiguousarray(biases))

        return [Piece(forward, outputs)]

    if len(outputs) != sum(mask[0]):
        raise RefusedError("torch gave gradients that were not asked for")
    given, gradients = iter(outputs), _channels_last(gradient)
    for_source = _writable(next(given)) if mask[0][0] else None
    for_weight, for_bias = (np.from_dlpack(next(given)) if is_wanted else None for is_wanted in mask[0][1:])

    def to_source() -> None:
        if for_source is not None:
            method.input_gradient(for_source, np.ascontiguousarray(gradients), weights)

    def to_parameters() -> None:
        adjacent = np.ascontiguousarray(gradients)
        if for_weight is not None:
            total = method.weight_gradient(np.ascontiguousarray(grids), adjacent)
            for_weight.transpose(2, 3, 1, 0)[:] = total.reshape(window[0], window[0], *shape[2:])
        if for_bias is not None:
            for_bias[:] = 0
            _sum_cells(for_bias, adjacent)

    first = int(mask[0][0])
    pieces = Piece(to_parameters, outputs[first:], can_wait=True), Piece(to_source, outputs[:first])
    return [piece for piece in pieces if piece.outputs]


def _channels_last(tensor: Tensor) -> Array:
    return np.from_dlpack(tensor).transpose(0, 2, 3, 1)


def _writable(tensor: Tensor) -> Array:
    if not (grids := _channels_last(tensor)).flags.c_contiguous:
        raise RefusedError("its channels do not come last")
    return grids
