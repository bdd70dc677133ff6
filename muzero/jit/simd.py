"""Arithmetic that LLVM does not vectorise by itself: the matrix-product tile, and exp."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from muzero.jit.compiling import helper
from muzero.records import Array

Runs = tuple[Array, Array, int, int, int, int]
PANEL = 16  # output columns in a tile: with 6 rows it fills AVX2's registers
# AVX-512 has room for two panels, and needs them to keep its multipliers busy.
_WIDE = "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features())


def _tile(rows: int, panels: int) -> Any:
    @intrinsic
    def tile(_: Any, *arguments: Any) -> Any:
        """Some rows of `multiply`, with its arguments, for the panels at the start of `weights`."""
        packed = types.StarArgTuple.from_types(arguments[0].types if len(arguments) == 1 else arguments)
        return types.void(packed), emit

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, starts, taps, depth, step, weights, out, stride, floor = cgutils.unpack_tuple(
            builder, arguments[0]
        )
        vector, whole = ir.VectorType(ir.FloatType(), PANEL), ir.IntType(64)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{PANEL}f32"
        )

        def moved(address: Any, count: Any, size: Any = 1) -> Any:
            count, size = (whole(x) if isinstance(x, int) else x for x in (count, size))
            return builder.gep(address, [builder.mul(count, size)])

        def as_vector(address: Any) -> Any:
            return builder.bitcast(address, vector.as_pointer())

        def spread(scalar: Any) -> Any:
            lane = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), PANEL)([0] * PANEL))

        lines_in_panel = builder.add(builder.mul(taps, depth), whole(1))
        heads = [moved(weights, lines_in_panel, panel * PANEL) for panel in range(panels)]
        biases = [builder.load(as_vector(head), align=4) for head in heads]
        sums = [[cgutils.alloca_once_value(builder, bias) for bias in biases] for _ in range(rows)]
        with cgutils.for_range(builder, taps) as tap:
            entries = [moved(moved(starts, row, taps), tap.index) for row in range(rows)]
            runs = [moved(source, builder.load(entry)) for entry in entries]
            first_line = builder.add(builder.mul(tap.index, depth), whole(1))
            with cgutils.for_range(builder, depth) as channel:
                number = builder.add(first_line, channel.index)
                lines = [builder.load(as_vector(moved(head, number, PANEL)), align=4) for head in heads]
                for run, totals in zip(runs, sums):
                    factor = spread(builder.load(moved(run, channel.index, step)))
                    for line, total in zip(lines, totals):
                        builder.store(builder.call(multiply_add, [factor, line, builder.load(total)]), total)
        least = spread(floor)
        for row, totals in enumerate(sums):
            for panel, total in enumerate(totals):
                result = builder.load(total)
                result = builder.select(builder.fcmp_ordered("<", result, least), least, result)
                builder.store(result, as_vector(moved(moved(out, row, stride), panel * PANEL)), align=4)

    return tile


def _strip(panels: int) -> Any:
    of_6, of_4, of_1 = (_tile(rows, panels) for rows in (6, 4, 1))

    @helper
    def strip(runs: Runs, weights: Array, out: Array, stride: int, floor: np.float32) -> None:
        source, starts, rows, taps, depth, step = runs
        row = 0
        while row < rows:
            first, place = pointer(starts, row * taps), pointer(out, row * stride)
            if rows - row >= 6 and rows - row != 8:
                of_6(source, first, taps, depth, step, weights, place, stride, floor)
                row += 6
            elif rows - row >= 4:
                of_4(source, first, taps, depth, step, weights, place, stride, floor)
                row += 4
            else:
                of_1(source, first, taps, depth, step, weights, place, stride, floor)
                row += 1

    return strip


_narrow_strip, _wide_strip = _strip(1), _strip(2 if _WIDE else 1)


@helper
def multiply(runs: Runs, weights: Array, out: Array, stride: int, floor: np.float32) -> None:
    """out[r, :stride] = max(floor, bias + the sum over taps t of run[r, t] @ weights[t]), all by pointer.

    `runs` is (source, starts, rows, taps, depth, step): run[r, t] is `depth` numbers of `source`, `step`
    apart, from starts[r, t] on. `weights` are panels, each its bias and then [taps, depth, PANEL].
    """
    column, lines = 0, runs[3] * runs[4] + 1
    while column < stride:
        panel, place = pointer(weights, column * lines), pointer(out, column)
        if _WIDE and stride - column >= 2 * PANEL:
            _wide_strip(runs, panel, place, stride, floor)
            column += 2 * PANEL
        else:
            _narrow_strip(runs, panel, place, stride, floor)
            column += PANEL


@intrinsic
def pointer(_: Any, data: Any, start: Any) -> Any:
    """An array or a pointer from flat index `start` on, with no bounds arithmetic."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_array = isinstance(data, types.Array)
        first = context.make_array(data)(context, builder, arguments[0]).data if is_array else arguments[0]
        return builder.gep(first, [arguments[1]])

    return types.CPointer(data.dtype)(data, types.int64), emit


@intrinsic
def at_address(_: Any, address: Any, like: Any) -> Any:
    """A pointer to numbers such as `like`, from an address that counts in them."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        in_bytes = builder.mul(arguments[0], ir.IntType(64)(like.bitwidth // 8))
        return builder.inttoptr(in_bytes, context.get_value_type(signature.return_type))

    return types.CPointer(like)(types.int64, like), emit


@intrinsic
def _float_from_bits(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.FloatType())

    return types.float32(types.int32), emit


@helper
def exp_of_negative(x: np.float32) -> np.float32:
    """exp(x) for x <= 0, to a relative 1e-5; exactly 0 under -80."""
    f32 = np.float32
    power = max(x, f32(-80)) * f32(1.4426950408889634)
    whole = f32(np.int32(power - f32(0.5)))  # the nearest whole number, since power <= 0
    t = (power - whole) * f32(0.6931471805599453)
    tail = f32(1 / 6) + t * (f32(1 / 24) + t * (f32(1 / 120) + t * f32(1 / 720)))
    series = f32(1) + t * (f32(1) + t * (f32(0.5) + t * tail))
    result = series * _float_from_bits(np.int32((np.int32(whole) + np.int32(127)) << np.int32(23)))
    return f32(0) if x < f32(-80) else result
