"""A network as a list of operations: plain data, which an actor can run without importing torch."""

from typing import NamedTuple

MATMUL, ADD, NORMALISE, EMBED, STANDARDISE, EXPECT, FILL, COPY, CONTROLS, LOG_TAIL = range(10)
SUBTRACT, MULTIPLY, DIVIDE, WEIGHT, ACTIVATE, MIN_MAX, LOOK_UP, WINOGRAD, KEYPOINTS, GATHER = range(10, 20)
ACTIVATIONS = ("leaky_relu", "elu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh", "mish")


class RefusedError(Exception):
    """Why a piece of torch code has to run as it is."""


class Value(NamedTuple):
    """One sample's worth of an intermediate result: `cells` rows of `channels`, `stride` apart."""

    buffer: int
    shape: tuple[int, ...]
    cells: int
    channels: int
    stride: int
    offset: int = 0  # of its first channel in each row


class Operation(NamedTuple):
    code: int
    output: Value
    inputs: tuple[Value, ...] = ()
    parameters: tuple[str, ...] = ()  # names among the weights
    constant: float = 0.0  # a floor, a FILL's value, a limit, a slope, an epsilon, or the lowest category
    window: tuple[int, int, int] | None = None  # a convolution's size, stride and padding
    column: int = 0  # where in a row a COPY writes; a table's rows per slot; a WEIGHT's size; an activation
    slots: range = range(0)  # the columns of the actions that an EMBED reads
    places: tuple[tuple[int, ...], ...] = ()  # a GATHER's. Its runs are `column` long


class Program(NamedTuple):
    operations: list[Operation]
    sizes: list[int]  # floats per sample, by buffer
    source: Value
    state: Value
    outputs: Value


class Plan(NamedTuple):
    state_shape: tuple[int, ...]
    outputs: int
    later_outputs: int  # those of `recurrent`
    initial: Program | None  # None: only torch can run it
    recurrent: Program | None
    refusals: str = ""  # why, where it was asked for
