"""The kernel that runs a stretch of a tape: a table of loops over strided memory, and matrix products.

At a dense model's sizes, a call to torch costs more than its arithmetic, and search's product beats torch's.
"""

import math
from typing import Any

import numba
import numpy as np
from numba import types

from muzero.jit.compiling import array, helper, kernel
from muzero.jit.simd import NO_FLOOR, PANEL, at_address, exp_of_negative, multiply, pointer
from muzero.records import Array

COPY, ADD, MULTIPLY, DIVIDE, ADD_PRODUCT, ADD_QUOTIENT, LERP, CLAMP, WHERE, ABOVE, ROOT = range(11)
ACCUMULATE, PRODUCT, ELU = range(11, 14)
DEPTH = 3  # of a loop's nesting
BLOCK = 1024  # numbers that a loop works on at once
OPERANDS = 4  # the output, and three inputs

# Addresses and strides count numbers, not bytes. An input that is absent has the address 0.
OPERAND = [("address", "i8"), ("steps", "i8", DEPTH), ("is_bool", "i8")]
LOOP = np.dtype(
    [
        ("code", "i8"),
        ("in_place", "i8"),
        ("sizes", "i8", DEPTH),
        ("operands", np.dtype(OPERAND), OPERANDS),
        ("scratch", "i8", 3),  # a product's addresses: its panels, its padded output, and its rows' starts
        ("scale", "f4"),
        ("beta", "f4"),
    ]
)
f32 = np.float32


@helper
def _expm1(x: np.float32) -> np.float32:
    """For x <= 0."""
    series = x * (f32(1) + x * (f32(1 / 2) + x * (f32(1 / 6) + x * f32(1 / 24))))
    return exp_of_negative(x) - f32(1) if x < f32(-0.05) else series


@helper
def _apply(code: int, out: Array, a: Array, b: Array, c: Array, scale: np.float32, size: int) -> None:
    if code == COPY:
        for i in range(size):
            out[i] = a[i]
    elif code == ADD:
        for i in range(size):
            out[i] = a[i] + scale * b[i]
    elif code == MULTIPLY:
        for i in range(size):
            out[i] = a[i] * b[i]
    elif code == DIVIDE:
        for i in range(size):
            out[i] = a[i] / b[i]
    elif code == ADD_PRODUCT:
        for i in range(size):
            out[i] = a[i] + scale * b[i] * c[i]
    elif code == ADD_QUOTIENT:
        for i in range(size):
            out[i] = a[i] + scale * b[i] / c[i]
    elif code == LERP:  # from the nearer end, so that both ends are exact
        for i in range(size):
            start, end, weight = a[i], b[i], c[i]
            is_near = weight < f32(0.5)
            out[i] = (start if is_near else end) + (end - start) * (weight if is_near else weight - f32(1))
    elif code == CLAMP:  # a NaN in `a` stays
        for i in range(size):
            x, low, high = a[i], b[i], c[i]
            x = low if x < low else x
            out[i] = high if x > high else x
    elif code == WHERE:
        for i in range(size):
            if_so, if_not = b[i], c[i]
            out[i] = if_so if a[i] else if_not
    elif code == ABOVE:
        for i in range(size):
            if_so, if_not = b[i], c[i]
            out[i] = if_not if a[i] <= scale else if_so
    elif code == ROOT:
        for i in range(size):
            out[i] = math.sqrt(a[i])
    else:
        for i in range(size):
            out[i] = a[i] if a[i] > 0 else scale * _expm1(-abs(a[i]))


@helper
def _place(operand: Any, plane: int, row: int, first: int) -> int:
    strides = operand.steps
    return operand.address + plane * strides[0] + row * strides[1] + first * strides[2]


@helper
def _read(operand: Any, plane: int, row: int, first: int, size: int, spare: Array) -> Array:
    """A block of an input, as adjacent floats: where it lies if it is that already, and else in `spare`."""
    if not operand.address:
        return spare
    place, stride = _place(operand, plane, row, first), operand.steps[2]
    if operand.is_bool:
        flags = at_address(place, np.uint8(0))
        for i in range(size):
            spare[i] = flags[i * stride]
        return spare
    numbers = at_address(place, f32(0))
    if stride == 1:
        return numbers
    if stride:
        for i in range(size):
            spare[i] = numbers[i * stride]
    else:
        number = numbers[0]
        for i in range(size):
            spare[i] = number
    return spare


@helper
def _block(loop: Any, plane: int, row: int, first: int, spare: Array) -> None:
    operands, scale, size = loop.operands, loop.scale, min(BLOCK, loop.sizes[2] - first)
    a = _read(operands[1], plane, row, first, size, pointer(spare, BLOCK))
    b = _read(operands[2], plane, row, first, size, pointer(spare, 2 * BLOCK))
    c = _read(operands[3], plane, row, first, size, pointer(spare, 3 * BLOCK))
    out, stride = at_address(_place(operands[0], plane, row, first), f32(0)), operands[0].steps[2]
    if loop.code != ACCUMULATE:
        is_direct = stride == 1 and not loop.in_place  # LLVM would not vectorise a loop in place
        _apply(loop.code, out if is_direct else spare, a, b, c, scale, size)
        for i in range(0 if is_direct else size):
            out[i * stride] = spare[i]
    elif stride:
        for i in range(size):
            out[i * stride] += a[i] * b[i]
    else:
        total = f32(0)
        for i in range(size):
            total += a[i] * b[i]
        out[0] += total


@helper
def _product(loop: Any) -> None:
    """out = beta * added + scale * left @ right."""
    rows, depth, columns, alpha, beta = loop.sizes[0], loop.sizes[1], loop.sizes[2], loop.scale, loop.beta
    left, right, added = loop.operands[1], loop.operands[2], loop.operands[3]
    out, extra = at_address(loop.operands[0].address, f32(0)), at_address(added.address, f32(0))
    panels, padded = at_address(loop.scratch[0], f32(0)), at_address(loop.scratch[1], f32(0))
    is_bias, down, across = added.address and not added.steps[0], right.steps[0], right.steps[1]
    width = -(-columns // PANEL) * PANEL
    bias = pointer(panels, width * depth)
    for column in range(columns):
        bias[column] = beta * extra[column] if is_bias else 0
    for first in range(0, columns, PANEL):
        lanes = min(PANEL, columns - first)
        for line in range(depth):
            source = at_address(right.address + line * down + first * across, f32(0))
            target = pointer(panels, first * depth + line * PANEL)
            if across == 1 and lanes == PANEL:
                for lane in range(PANEL):
                    target[lane] = alpha * source[lane]
            else:
                for lane in range(lanes):
                    target[lane] = alpha * source[lane * across]
    starts = at_address(loop.scratch[2], np.int64(0))
    runs = at_address(left.address, f32(0)), starts, rows, 1, depth, left.steps[1]
    is_direct = width == columns and (is_bias or not added.address)
    place = out if is_direct else padded, width
    multiply(runs, (panels, PANEL, depth * PANEL), (bias, 0), place, width, NO_FLOOR)
    for row in range(0 if is_direct else rows):
        if is_bias or not added.address:
            for column in range(columns):
                out[row * columns + column] = padded[row * width + column]
        else:
            for column in range(columns):
                out[row * columns + column] = (
                    padded[row * width + column] + beta * extra[row * columns + column]
                )


@kernel(types.Array(numba.from_dtype(LOOP), 1, "C"), array("float32"))
def run_loops(loops: Array, spare: Array) -> None:
    """`spare` holds a BLOCK for each operand."""
    for index in range(len(loops)):
        loop = loops[index]
        if loop.code == PRODUCT:
            _product(loop)
            continue
        for plane in range(loop.sizes[0]):
            for row in range(loop.sizes[1]):
                for first in range(0, loop.sizes[2], BLOCK):
                    _block(loop, plane, row, first, pointer(spare, 0))
