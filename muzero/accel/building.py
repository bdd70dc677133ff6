"""Puts a Program together from the interpreter's few operations."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from torch import nn

from muzero.accel import plan, winograd
from muzero.accel.plan import Operation, Value
from muzero.jit.simd import PANEL
from muzero.networks.layers import Gather
from muzero.networks.scaling import RobustStandardise, Standardise
from muzero.networks.vision import Keypoints


class Builder:
    def __init__(self) -> None:
        self.operations: list[Operation] = []
        self.sizes: list[int] = []

    def new_value(self, shape: tuple[int, ...], padded: bool = False) -> Value:
        cells, channels = math.prod(shape[:-1]), shape[-1]
        stride = -(-channels // PANEL) * PANEL if padded else channels
        self.sizes.append(cells * stride)
        return Value(len(self.sizes) - 1, shape, cells, channels, stride)

    def emit(self, code: int, shape: tuple[int, ...], inputs: list[Value], **details: Any) -> Value:
        output = self.new_value(shape, padded=code == plan.MATMUL)
        self.operations.append(Operation(code, output, tuple(inputs), **details))
        return output

    def compact(self, value: Value, shape: tuple[int, ...]) -> Value:
        """The same numbers with no padding between cells, seen as `shape`."""
        if value.stride != value.channels:
            value = self.emit(plan.COPY, value.shape, [value])
        return Value(value.buffer, shape, math.prod(shape[:-1]), shape[-1], shape[-1])

    def over_last(self, x: Value, axes: int, operation: Callable[[Value], Value]) -> Value:
        """An operation on rows, with the last `axes` taken together as the row."""
        if axes == 1:
            return operation(x)
        return self.compact(
            operation(self.compact(x, (*x.shape[:-axes], math.prod(x.shape[-axes:])))), x.shape
        )

    def join(self, parts: list[Value], shape: tuple[int, ...]) -> Value:
        output, column = self.new_value(shape), 0
        for part in parts:
            self.operations.append(Operation(plan.COPY, output, (part,), column=column))
            column += part.channels
        return output

    def split(self, x: Value, sizes: list[int]) -> tuple[Value, ...]:
        return tuple(
            x._replace(shape=(*x.shape[:-1], size), channels=size, offset=x.offset + start)
            for start, size in zip(itertools.accumulate(sizes, initial=0), sizes)
        )

    def weight(self, name: str, size: int, shape: tuple[int, ...]) -> Value:
        """One number, or one for each channel, in every row."""
        return self.emit(plan.WEIGHT, shape, [], parameters=(name,), column=size)

    def linear(self, x: Value, outputs: int, weight: str, bias: str | bool) -> Value:
        names = (weight, bias) if bias else (weight,)
        return self.emit(plan.MATMUL, (*x.shape[:-1], outputs), [x], parameters=names, constant=-math.inf)

    def convolution(self, x: Value, shape: tuple[int, ...], name: str, window: tuple[int, int, int]) -> Value:
        suits = winograd.suits(winograd.Shape(shape[0], shape[1], x.channels, shape[2]), window)
        code, source = (plan.WINOGRAD, self.compact(x, x.shape)) if suits else (plan.MATMUL, x)
        names = f"{name}.weight", f"{name}.bias"
        return self.emit(code, shape, [source], parameters=names, constant=-math.inf, window=window)

    def keypoints(self, module: Keypoints, x: Value) -> Value:
        rows = self.emit(plan.KEYPOINTS, (4 * x.channels,), [x], constant=module.EXTENT)
        places, peaks, _ = self.split(rows, [2 * x.channels, x.channels, x.channels])  # the last is scratch
        return self.join([places, self.arithmetic(plan.MULTIPLY, peaks, module.PEAK_GAIN)], (3 * x.channels,))

    def gather(self, module: Gather, x: Value) -> Value:
        flat, places = self.compact(x, (math.prod(x.shape),)), tuple(map(tuple, module.places.tolist()))
        runs = self.emit(plan.GATHER, (math.prod(module.shape),), [flat], column=module.size, places=places)
        return self.compact(runs, module.shape)

    def arithmetic(self, code: int, left: Value | float, right: Value | float) -> Value:
        shape = next(each.shape for each in (left, right) if isinstance(each, Value))
        inputs = [
            each if isinstance(each, Value) else self.emit(plan.FILL, shape, [], constant=each)
            for each in (left, right)
        ]
        return self.emit(code, shape, inputs, constant=-math.inf)

    def activation(self, x: Value, name: str, slope: float = 0.0, is_only_reader: bool = False) -> Value:
        before = self.operations[-1] if self.operations else None
        if (
            name == "relu"
            and is_only_reader
            and before
            and before.code in (plan.MATMUL, plan.WINOGRAD, plan.ADD)
            and before.output == x
        ):
            self.operations[-1] = before._replace(constant=0.0)  # the floor of its result
            return x
        kind = plan.ACTIVATIONS.index("leaky_relu" if name == "relu" else name)
        return self.emit(plan.ACTIVATE, x.shape, [x], constant=slope, column=kind)

    def layer_norm(self, module: nn.LayerNorm, name: str, x: Value) -> Value:
        def normalise(rows: Value) -> Value:
            rows = self.emit(plan.NORMALISE, rows.shape, [rows], constant=module.eps)
            for code, part in [(plan.MULTIPLY, "weight"), (plan.ADD, "bias")]:
                if getattr(module, part) is not None:
                    rows = self.arithmetic(
                        code, rows, self.weight(f"{name}.{part}", rows.channels, rows.shape)
                    )
            return rows

        return self.over_last(x, len(module.normalized_shape), normalise)

    def standardise(self, module: Standardise, name: str, x: Value) -> Value:
        def scale(rows: Value) -> Value:
            names = (f"{name}.mean", f"{name}.gain")
            rows = self.emit(plan.STANDARDISE, rows.shape, [rows], parameters=names, constant=module.LIMIT)
            if isinstance(module, RobustStandardise):
                return self.emit(plan.LOG_TAIL, rows.shape, [rows], constant=module.KNEE)
            return rows

        return self.over_last(x, module.mean.ndim, scale)

    def cell(self, module: nn.RNNCellBase, name: str, x: Value, carry: Any) -> Any:
        """torch's GRUCell and LSTMCell, by the equations in their documentation."""
        size, is_gru = module.hidden_size, isinstance(module, nn.GRUCell)
        if carry is None:
            zeros = self.emit(plan.FILL, (size,), [])
            carry = zeros if is_gru else (zeros, zeros)
        hidden, gates = (carry, 3) if is_gru else (carry[0], 4)
        from_input, from_hidden = (
            self.split(
                self.linear(
                    source, gates * size, f"{name}.weight_{part}", module.bias and f"{name}.bias_{part}"
                ),
                [size] * gates,
            )
            for source, part in [(x, "ih"), (hidden, "hh")]
        )

        def gate(index: int, activation: str = "sigmoid") -> Value:
            return self.activation(add(from_input[index], from_hidden[index]), activation)

        def add(left: Value, right: Value) -> Value:
            return self.arithmetic(plan.ADD, left, right)

        def times(left: Value, right: Value) -> Value:
            return self.arithmetic(plan.MULTIPLY, left, right)

        if is_gru:
            new = self.activation(add(from_input[2], times(gate(0), from_hidden[2])), "tanh")
            return add(new, times(gate(1), self.arithmetic(plan.SUBTRACT, hidden, new)))
        memory = add(times(gate(1), carry[1]), times(gate(0), gate(2, "tanh")))
        return times(gate(3), self.activation(memory, "tanh")), memory
