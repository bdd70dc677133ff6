"""Activation functions for the interpreter, in forms that vectorise and cannot overflow."""

import numpy as np

from muzero.accel.plan import ACTIVATIONS
from muzero.jit.compiling import helper
from muzero.jit.simd import exp_of_negative
from muzero.records import Array

f32 = np.float32
_LEAKY_RELU, _ELU, _SIGMOID, _TANH, _SILU, _GELU, _GELU_TANH = map(
    ACTIVATIONS.index, ("leaky_relu", "elu", "sigmoid", "tanh", "silu", "gelu", "gelu_tanh")
)


@helper
def _sigmoid(x: np.float32) -> np.float32:
    small = exp_of_negative(-abs(x))
    return (f32(1) if x > 0 else small) / (f32(1) + small)


@helper
def _gelu(x: np.float32) -> np.float32:
    """With erfc from Abramowitz and Stegun, 7.1.26."""
    t = f32(1) / (f32(1) + f32(0.3275911 / 2**0.5) * abs(x))
    series = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
    tail = (
        f32(0.5)
        * t
        * (f32(0.254829592) + t * (f32(-0.284496736) + t * series))
        * exp_of_negative(f32(-0.5) * x * x)
    )
    return x * (f32(1) - tail if x > 0 else tail)


@helper
def _mish(x: np.float32) -> np.float32:
    """tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2)."""
    small = exp_of_negative(-abs(x))
    above = f32(1) + f32(2) * small if x > 0 else small * (small + f32(2))
    return x * above / (above + f32(2) * (small * small if x > 0 else f32(1)))


@helper
def activate(kind: int, out: Array, x: Array, size: int, slope: np.float32) -> None:
    if kind == _LEAKY_RELU:
        for i in range(size):
            out[i] = x[i] if x[i] > 0 else slope * x[i]
    elif kind == _ELU:
        for i in range(size):
            out[i] = x[i] if x[i] > 0 else slope * (exp_of_negative(-abs(x[i])) - f32(1))
    elif kind == _SIGMOID:
        for i in range(size):
            out[i] = _sigmoid(x[i])
    elif kind == _TANH:
        for i in range(size):
            out[i] = f32(2) * _sigmoid(f32(2) * x[i]) - f32(1)
    elif kind == _SILU:
        for i in range(size):
            out[i] = x[i] * _sigmoid(x[i])
    elif kind == _GELU:
        for i in range(size):
            out[i] = _gelu(x[i])
    elif kind == _GELU_TANH:
        for i in range(size):
            out[i] = x[i] * _sigmoid(f32(1.5957691216) * x[i] * (f32(1) + f32(0.044715) * x[i] * x[i]))
    else:
        for i in range(size):
            out[i] = _mish(x[i])
