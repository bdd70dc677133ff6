"""Arithmetic that LLVM does not vectorise by itself: the matrix-product tile, sums of rows, and exp."""

from collections.abc import Callable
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
Panels = tuple[Array, int, int]  # where they begin, and the floats between lines and between panels
Side = tuple[Array, int, int, int, Array]  # see `combination`
Rows = tuple[Array, int]  # where they begin, and the floats between them
PANEL = 16  # output columns in a tile: with 6 rows it fills AVX2's registers
NO_FLOOR = np.float32(-np.inf)  # for a result that no ReLU follows
_WHOLE = ir.IntType(64)
# AVX-512 has room for two panels, and needs them to keep its multipliers busy.
_WIDE = "+avx512f" in (numba.config.CPU_FEATURES or get_host_cpu_features())


class _Vectors:
    """Builds LLVM's instructions for vectors of floats."""

    def __init__(self, builder: Any, lanes: int) -> None:
        self._builder, self._lanes, self.type = builder, lanes, ir.VectorType(ir.FloatType(), lanes)
        self._multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(self.type, [self.type] * 3), f"llvm.fmuladd.v{lanes}f32"
        )

    def moved(self, address: Any, count: Any, size: Any = 1) -> Any:
        count, size = (_WHOLE(x) if isinstance(x, int) else x for x in (count, size))
        return self._builder.gep(address, [self._builder.mul(count, size)])

    def load(self, address: Any) -> Any:
        return self._builder.load(self._builder.bitcast(address, self.type.as_pointer()), align=4)

    def store(self, vector: Any, address: Any, least: Any) -> None:
        builder = self._builder
        vector = builder.select(builder.fcmp_ordered("<", vector, least), least, vector)
        builder.store(vector, builder.bitcast(address, self.type.as_pointer()), align=4)

    def spread(self, scalar: Any) -> Any:
        lane = self._builder.insert_element(self.type(ir.Undefined), scalar, ir.IntType(32)(0))
        return self._builder.shuffle_vector(
            lane, lane, ir.VectorType(ir.IntType(32), self._lanes)([0] * self._lanes)
        )

    def multiply_add(self, *vectors: Any) -> Any:
        return self._builder.call(self._multiply_add, vectors)


def _procedure(emit: Callable[..., None]) -> Any:
    """An intrinsic with no result. `emit` takes the builder, and then the arguments."""

    @intrinsic
    def procedure(_: Any, *arguments: Any) -> Any:
        packed = types.StarArgTuple.from_types(arguments[0].types if len(arguments) == 1 else arguments)
        return types.void(packed), lambda _, builder, __, given: emit(
            builder, *cgutils.unpack_tuple(builder, given[0])
        )

    return procedure


def _tile(rows: int, panels: int) -> Any:
    """Some rows of `multiply`, with its arguments, for the first panels."""

    def emit(builder: Any, runs: Any, right: Any, start: Any, out: Any, floor: Any) -> None:
        vectors = _Vectors(builder, PANEL)
        moved, (source, starts, _, taps, depth, step) = vectors.moved, cgutils.unpack_tuple(builder, runs)
        weights, line_stride, panel_stride = cgutils.unpack_tuple(builder, right)

        def places(where: Any, row: int) -> list[Any]:
            first, stride = cgutils.unpack_tuple(builder, where)
            return [moved(moved(first, row, stride), panel * PANEL) for panel in range(panels)]

        heads = [moved(weights, panel, panel_stride) for panel in range(panels)]
        sums = [
            [cgutils.alloca_once_value(builder, vectors.load(place)) for place in places(start, row)]
            for row in range(rows)
        ]
        with cgutils.for_range(builder, taps) as tap:
            entries = [moved(moved(starts, row, taps), tap.index) for row in range(rows)]
            sources = [moved(source, builder.load(entry)) for entry in entries]
            with cgutils.for_range(builder, depth) as channel:
                number = builder.add(builder.mul(tap.index, depth), channel.index)
                lines = [vectors.load(moved(head, number, line_stride)) for head in heads]
                for run, totals in zip(sources, sums):
                    factor = vectors.spread(builder.load(moved(run, channel.index, step)))
                    for line, total in zip(lines, totals):
                        builder.store(vectors.multiply_add(factor, line, builder.load(total)), total)
        for row, totals in enumerate(sums):
            for place, total in zip(places(out, row), totals):
                vectors.store(builder.load(total), place, vectors.spread(floor))

    return _procedure(emit)


def _strip(panels: int) -> Any:
    of_6, of_4, of_1 = (_tile(rows, panels) for rows in (6, 4, 1))

    @helper
    def strip(runs: Runs, right: Panels, start: Rows, out: Rows, floor: np.float32) -> None:
        source, starts, rows, taps, depth, step = runs
        row = 0
        while row < rows:
            rest = source, pointer(starts, row * taps), rows, taps, depth, step
            first, place = (
                (pointer(start[0], row * start[1]), start[1]),
                (pointer(out[0], row * out[1]), out[1]),
            )
            if rows - row >= 6 and rows - row != 8:
                of_6(rest, right, first, place, floor)
                row += 6
            elif rows - row >= 4:
                of_4(rest, right, first, place, floor)
                row += 4
            else:
                of_1(rest, right, first, place, floor)
                row += 1

    return strip


_narrow_strip, _wide_strip = _strip(1), _strip(2 if _WIDE else 1)


@helper
def multiply(runs: Runs, right: Panels, start: Rows, out: Rows, columns: int, floor: np.float32) -> None:
    """out[r, :columns] = max(floor, start[r] + the sum over taps t of run[r, t] @ right[t]), all by pointer.

    `runs` is (source, starts, rows, taps, depth, step): run[r, t] is `depth` numbers of `source`, `step`
    apart, from starts[r, t] on. `right` is whole panels, each [taps * depth, PANEL]. `start` may be `out`.
    """
    column = 0
    while column < columns:
        panel = pointer(right[0], column // PANEL * right[2]), right[1], right[2]
        first, place = (pointer(start[0], column), start[1]), (pointer(out[0], column), out[1])
        if _WIDE and columns - column >= 2 * PANEL:
            _wide_strip(runs, panel, first, place, floor)
            column += 2 * PANEL
        else:
            _narrow_strip(runs, panel, first, place, floor)
            column += PANEL


def combination(matrix: Array) -> Any:
    """A function of (out, source, size, floor) that makes rows of `size` floats: max(floor, matrix @ source).

    Either side is (pointer, first, count, stride, spare). Its rows are those from `first` on, of the `count`
    that lie `stride` apart. Any before or beyond those are at `spare`. The matrix's zeros cost nothing.
    """
    lanes = PANEL if _WIDE else PANEL // 2

    def emit(builder: Any, out: Any, source: Any, size: Any, floor: Any) -> None:
        vectors = _Vectors(builder, lanes)

        def places(side: Any, rows: int) -> list[Any]:
            origin, first, count, stride, spare = cgutils.unpack_tuple(builder, side)
            numbers = [builder.add(first, _WHOLE(row)) for row in range(rows)]
            return [
                builder.select(
                    builder.icmp_unsigned("<", each, count), vectors.moved(origin, each, stride), spare
                )
                for each in numbers
            ]

        outs, sources = places(out, len(matrix)), places(source, matrix.shape[1])
        with cgutils.for_range(builder, builder.udiv(size, _WHOLE(lanes))) as loop:
            rows = [vectors.load(vectors.moved(place, loop.index, lanes)) for place in sources]
            for place, factors in zip(outs, matrix.tolist()):
                terms = [
                    (vectors.type([factor] * lanes), row) for factor, row in zip(factors, rows) if factor
                ]
                total = builder.fmul(*terms.pop())
                for term in terms:
                    total = vectors.multiply_add(*term, total)
                vectors.store(total, vectors.moved(place, loop.index, lanes), vectors.spread(floor))

    return _procedure(emit)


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
