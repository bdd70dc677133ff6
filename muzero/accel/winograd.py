"""3x3 convolutions with a padding of 1, in a third of the multiplications (Lavin and Gray 2016).

A grid is cut into tiles. Each tile of the output is A'[(G g G') * (B' d B)]A, for the kernel g and the tile d
of the input. The product in the middle sums over channels: one matrix product for each point of a tile.
Grids are [samples, height, width, channels], by pointer, and channels come in whole panels.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from muzero.jit.compiling import helper
from muzero.jit.simd import NO_FLOOR, PANEL, Side, combination, multiply, pointer
from muzero.records import Array

_ROWS = 24  # tiles that are worked on at once, which stay in a core's cache
_INPUT, _OUTPUT, _GRADIENT = range(3)  # B', A', and A


class Shape(NamedTuple):
    height: int
    width: int
    inputs: int
    outputs: int


def _cook_toom(tile: int) -> tuple[Array, Array, Array]:
    """A', G and B' along one axis. They evaluate polynomials at a few points, and at infinity."""
    points = np.array([0.0, 1, -1, 2, -2][: tile + 1])
    others = [np.delete(points, index) for index in range(len(points))]

    def powers(count: int) -> Array:
        return np.vstack([polynomial.polyvander(points, count - 1), np.eye(count)[-1]])

    scales = [*(np.prod(point - rest) for point, rest in zip(points, others)), 1]
    basis = [*(np.append(polynomial.polyfromroots(rest), 0) for rest in others)]
    return (
        powers(tile).T,
        powers(3) / np.array(scales)[:, None],
        np.array([*basis, polynomial.polyfromroots(points)]),
    )


_MATRICES = {tile: _cook_toom(tile) for tile in (3, 4)}
_input_3, _input_4 = (combination(matrices[2]) for matrices in _MATRICES.values())
_output_3, _output_4 = (combination(matrices[0]) for matrices in _MATRICES.values())
_gradient_3, _gradient_4 = (combination(matrices[0].T) for matrices in _MATRICES.values())


@helper
def _tile(side: int) -> int:
    """The one with the fewer points along this side."""
    return 3 if 5 * -(-side // 3) <= 6 * -(-side // 4) else 4


def suits(shape: Shape, window: tuple[int, int, int]) -> bool:
    """`window` is the convolution's size, stride and padding."""
    return window == (3, 1, 1) and not (shape.inputs % PANEL or shape.outputs % PANEL)


def kernel_transform(shape: Shape) -> Array:
    """[points, 9]: G g G', for a flattened kernel."""
    return np.kron(*(_MATRICES[_tile.py_func(side)][1] for side in shape[:2])).astype(np.float32)


def packed(transform: Array, weight: Array, bias: Array) -> Array:
    """The bias, and then [points, inputs, outputs], from torch's [outputs, inputs, 3, 3]."""
    return np.concatenate([bias, (transform @ weight.transpose(2, 3, 1, 0).reshape(9, -1)).ravel()])


def scratch_floats(shape: Shape) -> int:
    tiles, channels = math.prod(-(-side // 3) for side in shape[:2]), max(shape[2:])
    return 8 * shape.width * channels + 2 * 36 * (max(tiles, _ROWS) * channels + PANEL)


class _Layout(NamedTuple):
    tall: int  # a tile's height
    wide: int
    down: int  # tiles
    across: int
    samples: int  # at once
    plane: int  # floats between one point's rows and the next's. It is odd in cache lines
    line: int  # floats in a row of the grid


@helper
def _prepare(shape: Shape, scratch: Array) -> _Layout:
    """Scratch holds a line of zeros, one for what falls outside, six for a row of tiles, and then planes."""
    tall, wide, channels = _tile(shape.height), _tile(shape.width), max(shape.inputs, shape.outputs)
    down, across = -(-shape.height // tall), -(-shape.width // wide)
    samples = max(_ROWS // (down * across), 1)
    for i in range(shape.width * channels):
        scratch[i] = 0
    plane = samples * down * across * channels + PANEL
    return _Layout(tall, wide, down, across, samples, plane, shape.width * channels)


@helper
def _combine(kind: int, tile: int, out: Side, source: Side, size: int, floor: np.float32) -> None:
    if kind == _INPUT and tile == 3:
        _input_3(out, source, size, floor)
    elif kind == _INPUT:
        _input_4(out, source, size, floor)
    elif kind == _OUTPUT and tile == 3:
        _output_3(out, source, size, floor)
    elif kind == _OUTPUT:
        _output_4(out, source, size, floor)
    elif tile == 3:
        _gradient_3(out, source, size, floor)
    else:
        _gradient_4(out, source, size, floor)


@helper
def _to_points(
    kind: int,
    planes: Array,
    grids: Array,
    count: int,
    shape: Shape,
    channels: int,
    at: _Layout,
    scratch: Array,
) -> None:
    """planes[point][tile, channel], from `count` grids."""
    line, margin = shape.width * channels, 1 if kind == _INPUT else 0
    zeros, between = pointer(scratch, 0), pointer(scratch, 2 * at.line)
    for band in range(count * at.down):
        grid, top = pointer(grids, band // at.down * shape.height * line), band % at.down * at.tall - margin
        rows = grid, top, shape.height, line, zeros
        _combine(kind, at.tall, (between, 0, 6, line, zeros), rows, line, NO_FLOOR)
        for y in range(at.tall + 2):
            for x in range(at.across):
                out = pointer(planes, y * (at.wide + 2) * at.plane + (band * at.across + x) * channels)
                cells = pointer(between, y * line), x * at.wide - margin, shape.width, channels, zeros
                _combine(kind, at.wide, (out, 0, 6, at.plane, zeros), cells, channels, NO_FLOOR)


@helper
def _from_points(
    grids: Array, planes: Array, count: int, shape: Shape, at: _Layout, scratch: Array, floor: np.float32
) -> None:
    channels = shape.outputs
    line, outside, between = shape.width * channels, pointer(scratch, at.line), pointer(scratch, 2 * at.line)
    for band in range(count * at.down):
        for y in range(at.tall + 2):
            for x in range(at.across):
                source = pointer(planes, y * (at.wide + 2) * at.plane + (band * at.across + x) * channels)
                cells = pointer(between, y * line), x * at.wide, shape.width, channels, outside
                _combine(_OUTPUT, at.wide, cells, (source, 0, 6, at.plane, outside), channels, NO_FLOOR)
        grid = pointer(grids, band // at.down * shape.height * line)
        rows = grid, band % at.down * at.tall, shape.height, line, outside
        _combine(_OUTPUT, at.tall, rows, (between, 0, 6, line, outside), line, floor)


@helper
def convolve(
    out: Array,
    grids: Array,
    samples: int,
    shape: Shape,
    weights: Array,
    starts: Array,
    scratch: Array,
    floor: np.float32,
) -> None:
    """`weights` are `packed`. `starts` are the multiples of `shape.inputs`, from `row_starts`."""
    at, (height, width, inputs, outputs) = _prepare(shape, scratch), shape
    points = (at.tall + 2) * (at.wide + 2)
    before, after = pointer(scratch, 8 * at.line), pointer(scratch, 8 * at.line + points * at.plane)
    for first in range(0, samples, at.samples):
        count = min(at.samples, samples - first)
        _to_points(
            _INPUT, before, pointer(grids, first * height * width * inputs), count, shape, inputs, at, scratch
        )
        for point in range(points):
            runs = pointer(before, point * at.plane), starts, count * at.down * at.across, 1, inputs, 1
            right = pointer(weights, outputs + point * inputs * outputs), outputs, PANEL
            # A' adds the point (1, 1) to every cell, so the bias goes there.
            start = pointer(weights, 0) if point == at.wide + 3 else pointer(scratch, 0)
            multiply(runs, right, (start, 0), (pointer(after, point * at.plane), outputs), outputs, NO_FLOOR)
        _from_points(pointer(out, first * height * width * outputs), after, count, shape, at, scratch, floor)


def row_starts(shape: Shape) -> Array:
    return shape.inputs * np.arange(max(math.prod(shape[:2]), _ROWS), dtype=np.int64)


@helper
def add_weight_gradient(
    total: Array, grids: Array, gradients: Array, samples: int, shape: Shape, counting: Array, scratch: Array
) -> None:
    """`total` is [points, inputs, outputs]. `counting` is 0, 1, 2 and on, for each input."""
    at, (height, width, inputs, outputs) = _prepare(shape, scratch), shape
    points = (at.tall + 2) * (at.wide + 2)
    before, after = pointer(scratch, 8 * at.line), pointer(scratch, 8 * at.line + points * at.plane)
    for first in range(0, samples, at.samples):
        count, cells = min(at.samples, samples - first), first * height * width
        _to_points(_INPUT, before, pointer(grids, cells * inputs), count, shape, inputs, at, scratch)
        _to_points(_GRADIENT, after, pointer(gradients, cells * outputs), count, shape, outputs, at, scratch)
        for point in range(points):
            runs = pointer(before, point * at.plane), counting, inputs, 1, count * at.down * at.across, inputs
            sums = pointer(total, point * inputs * outputs), outputs
            multiply(runs, (pointer(after, point * at.plane), outputs, PANEL), sums, sums, outputs, NO_FLOOR)
