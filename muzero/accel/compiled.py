"""Lay a Program and its weights out in memory for the interpreter."""

import numpy as np

from muzero.accel import interpreter, winograd
from muzero.accel.plan import COPY, GATHER, KEYPOINTS, MATMUL, WINOGRAD, Operation, Program
from muzero.jit.simd import PANEL
from muzero.records import Array

_CACHE_FLOATS = 1 << 16  # intermediate results should stay in a core's own cache


class CompiledStep:
    def __init__(self, program: Program, arrays: dict[str, Array]) -> None:
        self._operations = program.operations
        chunk = 6 * min(max(_CACHE_FLOATS // (6 * sum(program.sizes)), 1), 8)
        padding = round_up(max((value.channels for op in self._operations for value in op.inputs), default=1))
        places = np.cumsum([padding, *(round_up(chunk * size) for size in program.sizes)])
        offsets = np.cumsum([0, *(round_up(_pack(op, arrays).size) for op in self._operations)])
        instructions = np.zeros(len(self._operations), interpreter.INSTRUCTION)
        starts: list[Array] = [np.zeros(0, np.int64)]
        scratch = 0
        for instruction, op, offset in zip(instructions, self._operations, offsets):
            instruction["code"], instruction["constant"] = op.code, op.constant
            instruction["parameters"] = offset
            instruction["cells"] = op.output.cells
            instruction["channels"] = (op.inputs[0] if op.inputs else op.output).channels
            for name, value in zip(["out", "a", "b"], [op.output, *op.inputs]):
                instruction[name], instruction[f"{name}_stride"] = (
                    places[value.buffer] + value.offset,
                    value.stride,
                )
            if op.code == MATMUL:
                table, instruction["depth"] = _input_runs(op, instruction["a"], chunk)
                instruction["starts"], instruction["taps"] = sum(map(len, starts)), table.shape[1]
                starts.append(table.ravel())
            elif op.code == WINOGRAD:  # its scratch follows all buffers
                instruction["b"], instruction["depth"] = places[-1], op.output.shape[1]
                instruction["starts"] = sum(map(len, starts))
                starts.append(winograd.row_starts(_shape_of(op)))
                scratch = max(scratch, winograd.scratch_floats(_shape_of(op)))
            elif op.code == GATHER:
                instruction["starts"], instruction["taps"] = sum(map(len, starts)), len(op.places[0])
                instruction["depth"] = op.column
                starts.append(np.array(op.places, np.int64).ravel())
            elif op.code == KEYPOINTS:
                instruction["taps"], instruction["depth"] = op.inputs[0].shape[:2]
            else:
                instruction["out" if op.code == COPY else "depth"] += op.column
                instruction["starts"], instruction["taps"] = op.slots.start, len(op.slots)
        ends = [places[value.buffer] for value in (program.source, program.state, program.outputs)]
        layout = np.array([chunk, *ends], np.int64)
        self._machine = interpreter.Machine(
            instructions, layout, np.concatenate(starts), aligned(offsets[-1]), aligned(places[-1] + scratch)
        )

    def load(self, arrays: dict[str, Array]) -> None:
        for op, offset in zip(self._operations, self._machine.instructions["parameters"].tolist()):
            if op.parameters:
                packed = _pack(op, arrays)
                self._machine.parameters[offset : offset + packed.size] = packed

    def __call__(self, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array) -> None:
        picks, actions = np.ascontiguousarray(picks, np.int64), np.ascontiguousarray(actions)
        interpreter.for_actions(actions.dtype)(self._machine, sources, picks, actions, states, outputs)


def round_up(floats: int) -> int:
    return -(-floats // PANEL) * PANEL


def aligned(floats: int) -> Array:
    """Zeros that begin on a cache line."""
    spare = np.zeros(floats + PANEL, np.float32)
    return spare[-spare.ctypes.data % (4 * PANEL) // 4 :][:floats]


def _pack(op: Operation, arrays: dict[str, Array]) -> Array:
    parameters = [arrays[name] for name in op.parameters]
    if op.code == WINOGRAD:
        return winograd.packed(winograd.kernel_transform(_shape_of(op)), *parameters)
    if op.code != MATMUL:
        return np.concatenate([np.empty(0, np.float32), *(each.ravel() for each in parameters)])
    (weight, *bias), columns = parameters, op.output.stride
    packed, lines = (
        np.zeros(columns * (1 + weight[0].size), np.float32),
        np.zeros((columns, weight[0].size), np.float32),
    )
    packed[: len(weight)] = bias[0] if bias else 0
    lines[: len(weight)] = (weight.transpose(0, 2, 3, 1) if op.window else weight).reshape(len(weight), -1)
    packed[columns:].reshape(columns // PANEL, -1, PANEL)[:] = lines.reshape(
        columns // PANEL, PANEL, -1
    ).swapaxes(1, 2)
    return packed


def _shape_of(op: Operation) -> winograd.Shape:
    height, width, outputs = op.output.shape
    return winograd.Shape(height, width, op.inputs[0].channels, outputs)


def _input_runs(op: Operation, place: int, samples: int) -> tuple[Array, int]:
    """Where the runs of input for each output row begin, [rows, taps], and their length."""
    source = op.inputs[0]
    cells = place + source.stride * np.arange(samples * source.cells, dtype=np.int64)
    if not op.window:
        return cells[:, None], source.channels
    size, stride, padding = op.window
    margin = (padding, padding)
    grid = np.pad(cells.reshape(samples, *source.shape[:2]), [(0, 0), margin, margin])
    windows = np.lib.stride_tricks.sliding_window_view(grid, (size, size), (1, 2))[:, ::stride, ::stride]
    if not padding and source.stride == source.channels:  # a window's row is one run
        return windows[..., 0].reshape(-1, size), size * source.channels
    return windows.reshape(-1, size * size), source.channels
