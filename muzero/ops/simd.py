"""Arithmetic that LLVM does not vectorise by itself: the matrix-product tile, and exp."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from muzero.ops.jit import helper

PANEL = 16  # output columns in a tile: with 6 rows it fills AVX2's registers


def _tile(rows: int) -> Any:
    @intrinsic
    def tile(_: Any, *arguments: Any) -> Any:
        """out[r, :PANEL] = max(floor, bias + sum over taps t of source[starts[r, t]:][:depth] @ weights[t])

        Arguments: memory, starts, first_start, taps, depth, parameters, panel, out, stride, floor.
        `memory` holds both the source and the output. A panel is its bias, then [taps, depth, PANEL].
        """
        packed = types.StarArgTuple.from_types(arguments[0].types if len(arguments) == 1 else arguments)
        return types.void(packed), emit

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds = signature.args[0].types
        values = cgutils.unpack_tuple(builder, arguments[0])
        memory, starts, parameters = (
            context.make_array(kinds[index])(context, builder, values[index]).data for index in (0, 1, 5)
        )
        first_start, taps, depth, panel, out, stride = (values[index] for index in (2, 3, 4, 6, 7, 8))
        vector = ir.VectorType(ir.FloatType(), PANEL)
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{PANEL}f32"
        )

        def offset(base: Any, index: Any, step: Any) -> Any:
            index, step = (ir.IntType(64)(x) if isinstance(x, int) else x for x in (index, step))
            return builder.add(base, builder.mul(index, step))

        def vector_at(data: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

        def spread(scalar: Any) -> Any:
            lane = builder.insert_element(vector(ir.Undefined), scalar, ir.IntType(32)(0))
            return builder.shuffle_vector(lane, lane, ir.VectorType(ir.IntType(32), PANEL)([0] * PANEL))

        bias = builder.load(vector_at(parameters, panel), align=4)
        sums = [cgutils.alloca_once_value(builder, bias) for _ in range(rows)]
        with cgutils.for_range(builder, taps) as tap:
            entries = [offset(builder.add(first_start, tap.index), row, taps) for row in range(rows)]
            sources = [builder.gep(memory, [builder.load(builder.gep(starts, [at]))]) for at in entries]
            weights = offset(offset(panel, 1, PANEL), builder.mul(tap.index, depth), PANEL)
            with cgutils.for_range(builder, depth) as channel:
                line = builder.load(vector_at(parameters, offset(weights, channel.index, PANEL)), align=4)
                for source, total in zip(sources, sums):
                    factor = spread(builder.load(builder.gep(source, [channel.index])))
                    builder.store(builder.call(multiply_add, [factor, line, builder.load(total)]), total)
        floor = spread(values[9])
        for row, total in enumerate(sums):
            result = builder.load(total)
            result = builder.select(builder.fcmp_ordered("<", result, floor), floor, result)
            builder.store(result, vector_at(memory, offset(out, row, stride)), align=4)

    return tile


tile_of_6, tile_of_4, tile_of_1 = _tile(6), _tile(4), _tile(1)


@intrinsic
def pointer(_: Any, data: Any, start: Any) -> Any:
    """`data` from flat index `start` on, without the bounds arithmetic of a slice."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(context.make_array(data)(context, builder, arguments[0]).data, [arguments[1]])

    return types.CPointer(data.dtype)(data, types.int64), emit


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
