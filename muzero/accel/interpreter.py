"""The kernel that runs a Program. All intermediate results live in one scratch array."""

import functools
from typing import Any, NamedTuple

import numpy as np

from muzero.accel import winograd
from muzero.accel.activations import activate
from muzero.accel.plan import (
    ACTIVATE,
    ADD,
    CONTROLS,
    COPY,
    DIVIDE,
    EMBED,
    EXPECT,
    FILL,
    GATHER,
    KEYPOINTS,
    LOG_TAIL,
    LOOK_UP,
    MATMUL,
    MIN_MAX,
    MULTIPLY,
    NORMALISE,
    STANDARDISE,
    SUBTRACT,
    WEIGHT,
    WINOGRAD,
)
from muzero.jit.compiling import array, helper, kernel, record, unchecked
from muzero.jit.simd import PANEL, exp_of_negative, multiply, pointer
from muzero.records import Array

f32 = np.float32

_INTEGERS = [
    "code",
    "cells",
    "channels",
    "out",
    "out_stride",
    "a",
    "a_stride",
    "b",
    "b_stride",
    "parameters",
    "starts",
    "taps",
    "depth",
]
INSTRUCTION = np.dtype([*((name, np.int64) for name in _INTEGERS), ("constant", f32)], align=True)
CHUNK, SOURCE, STATE, OUTPUTS = range(4)


class Machine(NamedTuple):
    instructions: Array  # INSTRUCTION [n]
    layout: Array  # int64 [4] samples that fit in memory at once; where source, state and outputs lie
    starts: Array  # int64, for each MATMUL [rows, taps]: where each input run begins
    parameters: Array  # float32
    memory: Array  # float32; begins with zeros, which convolutions read as padding


@helper
def _matmul(machine: Machine, op: np.void, rows: int) -> None:
    runs = pointer(machine.memory, 0), pointer(machine.starts, op["starts"]), rows, op["taps"], op["depth"], 1
    bias, columns = pointer(machine.parameters, op["parameters"]), op["out_stride"]
    panels = pointer(bias, columns), PANEL, op["taps"] * op["depth"] * PANEL
    multiply(runs, panels, (bias, 0), (pointer(machine.memory, op["out"]), columns), columns, op["constant"])


@helper
def _winograd(machine: Machine, op: np.void, samples: int) -> None:
    out, source, scratch = (
        pointer(machine.memory, op["out"]),
        pointer(machine.memory, op["a"]),
        pointer(machine.memory, op["b"]),
    )
    shape = winograd.Shape(op["cells"] // op["depth"], op["depth"], op["channels"], op["out_stride"])
    weights, starts = pointer(machine.parameters, op["parameters"]), pointer(machine.starts, op["starts"])
    winograd.convolve(out, source, samples, shape, weights, starts, scratch, op["constant"])


@helper
def _look_up(out: Array, values: Array, table: Array, op: np.void) -> None:
    count, width = op["depth"], op["out_stride"]
    for channel in range(op["channels"]):
        category = int(min(max(values[channel] - op["constant"], 0), count - 1))
        line = pointer(table, (channel * count + category) * width)
        for i in range(width):
            out[i] = out[i] + line[i] if channel else line[i]


@helper
def _gather(out: Array, source: Array, places: Array, op: np.void) -> None:
    size = op["depth"]
    for i in range(op["out_stride"]):
        out[i] = 0
    for run in range(op["out_stride"] // size):
        total = pointer(out, run * size)
        for tap in range(op["taps"]):
            place = places[run * op["taps"] + tap]
            picked = pointer(source, place * size)
            for i in range(size if place >= 0 else 0):
                total[i] += picked[i]


@helper
def _copy(out: Array, source: Array, size: int) -> None:
    for i in range(size):
        out[i] = source[i]


@helper
def _normalise(out: Array, x: Array, size: int, epsilon: np.float32) -> None:
    mean, variance = f32(0), f32(0)
    for i in range(size):
        mean += x[i]
    mean /= f32(size)
    for i in range(size):
        variance += (x[i] - mean) * (x[i] - mean)
    gain = f32(1) / np.sqrt(variance / f32(size) + epsilon)
    for i in range(size):
        out[i] = (x[i] - mean) * gain


@helper
def _min_max(out: Array, x: Array, size: int, epsilon: np.float32) -> None:
    low, high = x[0], x[0]
    for i in range(size):
        low, high = min(low, x[i]), max(high, x[i])
    for i in range(size):
        out[i] = (x[i] - low) / (high - low + epsilon)


@helper
def _expectation(logits: Array, bins: Array, size: int) -> np.float32:
    largest, total, weighted = logits[0], f32(0), f32(0)
    for i in range(size):
        largest = max(largest, logits[i])
    for i in range(size):
        weight = exp_of_negative(logits[i] - largest)
        total += weight
        weighted += weight * bins[i]
    return weighted / total


@helper
def _keypoints(out: Array, grid: Array, op: np.void) -> None:
    """`out` gets a row of channels for each of the places' y, their x, the peaks and the total weights."""
    height, width, channels, stride = op["taps"], op["depth"], op["channels"], op["a_stride"]
    down, across = pointer(out, 0), pointer(out, channels)
    peak, total = pointer(out, 2 * channels), pointer(out, 3 * channels)
    for i in range(channels):
        down[i], across[i], peak[i], total[i] = 0, 0, grid[i], 0
    for cell in range(height * width):
        values = pointer(grid, cell * stride)
        for i in range(channels):
            peak[i] = values[i] if values[i] > peak[i] else peak[i]
    for row in range(height):
        for column in range(width):
            values = pointer(grid, (row * width + column) * stride)
            y, x = f32(2 * row + 1 - height), f32(2 * column + 1 - width)
            for i in range(channels):
                weight = exp_of_negative(values[i] - peak[i])
                total[i] += weight
                down[i] += weight * y
                across[i] += weight * x
    for i in range(channels):
        down[i] *= op["constant"] / (f32(height) * total[i])
        across[i] *= op["constant"] / (f32(width) * total[i])
        peak[i] += np.log(total[i] / f32(height * width))


@helper
def _embed(machine: Machine, op: np.void, actions: Array) -> None:
    size = op["cells"] * op["channels"]
    for sample in range(len(actions)):
        out = pointer(machine.memory, op["out"] + sample * size)
        for slot in range(op["taps"]):
            line = 1 + int(actions[sample, op["starts"] + slot]) + slot * op["depth"]
            table = pointer(machine.parameters, op["parameters"] + line * size)
            for i in range(size):
                out[i] = out[i] + table[i] if slot else table[i]


@helper
def _by_row(machine: Machine, op: np.void, rows: int) -> None:
    code, channels, constant = op["code"], op["channels"], op["constant"]
    if code == ADD and op["a_stride"] == op["b_stride"] == channels:
        rows, channels = 1, rows * channels
    first = pointer(machine.parameters, op["parameters"])
    second = pointer(machine.parameters, op["parameters"] + channels)
    for row in range(rows):
        out = pointer(machine.memory, op["out"] + row * op["out_stride"])
        a = pointer(machine.memory, op["a"] + row * op["a_stride"])
        b = pointer(machine.memory, op["b"] + row * op["b_stride"])
        if code == ADD:
            for i in range(channels):
                total = a[i] + b[i]
                out[i] = constant if total < constant else total
        elif code == NORMALISE:
            _normalise(out, a, channels, constant)
        elif code == STANDARDISE:
            for i in range(channels):
                out[i] = min(max((a[i] - first[i]) * second[i], -constant), constant)
        elif code == LOG_TAIL:
            for i in range(channels):
                out[i] = a[i]
                if abs(a[i]) > constant:
                    out[i] = np.copysign(constant + np.log1p(f32(4) * (abs(a[i]) - constant)) / f32(4), a[i])
        elif code == EXPECT:
            out[0] = _expectation(a, first, channels)
        elif code == FILL:
            for i in range(channels):
                out[i] = constant
        elif code == COPY:
            _copy(out, a, channels)
        elif code == ACTIVATE:
            activate(op["depth"], out, a, channels, constant)
        elif code == MULTIPLY:
            for i in range(channels):
                out[i] = a[i] * b[i]
        elif code == SUBTRACT:
            for i in range(channels):
                out[i] = a[i] - b[i]
        elif code == DIVIDE:
            for i in range(channels):
                out[i] = a[i] / b[i]
        elif code == WEIGHT:
            for i in range(channels):
                out[i] = first[i if op["depth"] > 1 else 0]
        elif code == MIN_MAX:
            _min_max(out, a, channels, constant)
        elif code == LOOK_UP:
            _look_up(out, a, first, op)
        elif code == GATHER:
            _gather(out, a, pointer(machine.starts, op["starts"]), op)
        elif code == KEYPOINTS:  # a row of its output is a whole sample's
            _keypoints(
                out, pointer(machine.memory, op["a"] + row * op["taps"] * op["depth"] * op["a_stride"]), op
            )


def _run(
    machine: Machine, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array
) -> None:
    """For each sample b, take sources[picks[b], b] and actions[b]; fill states[b] and outputs[b]."""
    memory, layout = machine.memory, machine.layout
    source_size, state_size, output_size = sources.shape[2], states.shape[1], outputs.shape[1]
    for first in range(0, len(picks), layout[CHUNK]):
        count = min(layout[CHUNK], len(picks) - first)
        for i in range(count):
            source = pointer(sources, (picks[first + i] * sources.shape[1] + first + i) * source_size)
            _copy(pointer(memory, layout[SOURCE] + i * source_size), source, source_size)
        for op in machine.instructions:
            if op["code"] == MATMUL:
                _matmul(machine, op, count * op["cells"])
            elif op["code"] == WINOGRAD:
                _winograd(machine, op, count)
            elif op["code"] == EMBED:
                _embed(machine, op, actions[first : first + count])
            elif op["code"] == CONTROLS:
                for i in range(count):
                    _copy(pointer(memory, op["out"] + i * op["channels"]), actions[first + i], op["channels"])
            else:
                _by_row(machine, op, count * op["cells"])
        _copy(pointer(states, first * state_size), pointer(memory, layout[STATE]), count * state_size)
        _copy(pointer(outputs, first * output_size), pointer(memory, layout[OUTPUTS]), count * output_size)


@functools.cache
def for_actions(dtype: np.dtype) -> Any:
    """The kernel for whole-numbered actions, or for any. It does not check its arguments' types."""
    machine = record(Machine, array(INSTRUCTION), *[array("int64")] * 2, *[array("float32")] * 2)
    arguments = array("float32", 3), array("int64"), array(dtype, 2), *[array("float32", 2)] * 2
    return unchecked(kernel(machine, *arguments)(_run))
