"""Torch's commonest float32 operations, as loops. Any other stays a call to torch.

A rule takes a Stretch and the operation's outputs, and then its arguments, with arrays for tensors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from muzero.accel.loops import (
    ABOVE,
    ADD,
    ADD_PRODUCT,
    ADD_QUOTIENT,
    CLAMP,
    COPY,
    DIVIDE,
    ELU,
    LERP,
    MULTIPLY,
    ROOT,
    WHERE,
)
from muzero.accel.nests import map_tensors, tensors_in
from muzero.accel.plan import RefusedError
from muzero.accel.stretch import Operand, Stretch
from muzero.records import Array

type Rule = Callable[..., None]
type Axes = Sequence[int] | None


def translate(stretch: Stretch, op: Any, arguments: Any, options: Any, outputs: list[Tensor]) -> None:
    """Raises RefusedError, and the stretch is then of no use."""
    _, _, name = op._schema.name.partition("::")
    name = f"{name}.{op._schema.overload_name}".rstrip(".")
    rule = _RULES.get(name) or _RULES.get(name.replace("_.", ".").removesuffix("_"))  # or its twin in place
    inputs = tensors_in([arguments, options])
    if not (
        rule
        and all(each.dtype == torch.float32 for each in outputs)
        and all(map(_is_plain, inputs + outputs))
    ):
        raise RefusedError(f"no loop does {op}")
    out, arrays = map_tensors(np.from_dlpack, (outputs, arguments))  # `numpy()` would bar resizing
    rule(stretch, out[0] if len(out) == 1 else out, *arrays, **options)


def _is_plain(tensor: Tensor) -> bool:
    is_aligned = tensor.data_ptr() % tensor.itemsize == 0
    return (
        tensor.dtype in (torch.float32, torch.bool)
        and tensor.numel() > 0
        and is_aligned
        and not tensor.is_neg()
    )


def _direct(code: int) -> Rule:
    """For an operation whose arguments are the loop's own."""
    return lambda s, out, *inputs, alpha=1, value=1: s.loop(code, out, *inputs, scale=alpha * value)


def _copy(s: Stretch, out: Array, source: Array, **_: Any) -> None:
    s.loop(COPY, out, source)


def _constant(s: Stretch, out: Array, *_: Any, **__: Any) -> None:
    s.loop(COPY, out, float(out.flat[0]))


def _copy_each(s: Stretch, _: Any, targets: list[Array], sources: list[Array], *__: Any) -> None:
    if any(each.dtype == bool for each in targets):
        raise RefusedError("loops write only floats")
    for target, source in zip(targets, sources):
        s.loop(COPY, target, source)


def _concatenate(s: Stretch, out: Array, parts: list[Array], axis: int = 0) -> None:
    ends = np.cumsum([part.shape[axis] for part in parts])
    _copy_each(s, None, np.split(out, ends[:-1], axis), parts)


def _stack(s: Stretch, out: Array, parts: list[Array], axis: int = 0) -> None:
    _concatenate(s, out, [np.expand_dims(part, axis) for part in parts], axis)


def _slice_backward(s: Stretch, out: Array, gradient: Array, _: Any, axis: int, *bounds: int) -> None:
    s.loop(COPY, out, 0.0)
    s.loop(COPY, out.swapaxes(0, axis)[slice(*bounds)].swapaxes(0, axis), gradient)


def _clamp(s: Stretch, out: Array, x: Array, low: float | None = None, high: float | None = None) -> None:
    bounds = -math.inf if low is None else low, math.inf if high is None else high
    if any(map(math.isnan, bounds)):
        raise RefusedError("no loop spreads a bound's NaN")
    s.loop(CLAMP, out, x, *bounds)


def _power(s: Stretch, out: Array, x: Array, exponent: float) -> None:
    if exponent not in (1, 2):
        raise RefusedError("no loop does this power")
    s.loop(MULTIPLY, out, x, x if exponent == 2 else 1.0)


def _elu(s: Stretch, out: Array, x: Array, alpha: float = 1, *scales: float) -> None:
    if any(each != 1 for each in scales):
        raise RefusedError("no loop scales an ELU")
    s.loop(ELU, out, x, scale=alpha)


def _elu_backward(s: Stretch, out: Array, gradient: Array, alpha: float, *others: Any) -> None:
    scale, input_scale, is_result, x = others
    if is_result:
        raise RefusedError("no loop starts from an ELU's result")
    _elu(s, out, x, alpha, scale, input_scale)
    s.loop(ADD, out, out, alpha)
    s.loop(ABOVE, out, x, 1.0, out, scale=0)
    s.loop(MULTIPLY, out, out, gradient)


def _sigmoid_backward(s: Stretch, out: Array, gradient: Array, y: Array) -> None:
    s.loop(ADD_PRODUCT, out, y, y, y, scale=-1)
    s.loop(MULTIPLY, out, out, gradient)


def _tanh_backward(s: Stretch, out: Array, gradient: Array, y: Array) -> None:
    s.loop(ADD_PRODUCT, out, 1.0, y, y, scale=-1)
    s.loop(MULTIPLY, out, out, gradient)


def _with_kept_axes(out: Array, x: Array, axes: Axes) -> Array:
    """As in torch, no axes means all of them."""
    reduced = {axis % max(x.ndim, 1) for axis in axes or range(x.ndim)}
    return out.reshape([1 if axis in reduced else size for axis, size in enumerate(x.shape)], copy=False)


def _sum(s: Stretch, out: Array, x: Array, axes: Axes = None, *_: Any, **__: Any) -> None:
    s.total(_with_kept_axes(out, x, axes), x)


def _mean(s: Stretch, out: Array, x: Array, axes: Axes = None, *_: Any, **__: Any) -> None:
    _sum(s, out, x, axes)
    s.loop(DIVIDE, out, out, x.size / out.size)


def _norm(s: Stretch, out: Array, x: Array, order: float = 2, axes: Axes = None, *_: Any, **__: Any) -> None:
    if order != 2:
        raise RefusedError("no loop does this norm")
    s.total(_with_kept_axes(out, x, axes), x, x)
    s.loop(ROOT, out, out)


def _layer_norm(s: Stretch, outputs: list[Array], x: Array, shape: list[int], *others: Any) -> None:
    (out, mean, inverse), (weight, bias, epsilon), count = outputs, others, math.prod(shape)
    s.total(mean, x)
    s.loop(DIVIDE, mean, mean, count)
    s.loop(ADD, out, x, mean, scale=-1)
    s.total(inverse, out, out)
    s.loop(ADD, inverse, epsilon, inverse, scale=1 / count)
    s.loop(ROOT, inverse, inverse)
    s.loop(DIVIDE, inverse, 1.0, inverse)
    s.loop(MULTIPLY, out, out, inverse)
    if weight is not None or bias is not None:
        s.loop(ADD_PRODUCT, out, 0.0 if bias is None else bias, out, 1.0 if weight is None else weight)


def _layer_norm_backward(s: Stretch, out: Array, gradient: Array, x: Array, *others: Any) -> None:
    shape, mean, inverse, weight, _, wanted = others
    if weight is not None or list(wanted) != [True, False, False]:
        raise RefusedError("no loop gives the gradients of a norm's weights")
    count = math.prod(shape)
    normalised = s.scratch("normalised", x.size).reshape(x.shape)
    along = s.scratch("along", mean.size).reshape(mean.shape)
    s.loop(ADD, out, x, mean, scale=-1)
    s.loop(MULTIPLY, normalised, out, inverse)
    s.total(along, gradient, normalised)
    s.loop(ADD_PRODUCT, out, gradient, normalised, along, scale=-1 / count)
    s.total(along, gradient)
    s.loop(ADD, normalised, out, along, scale=-1 / count)
    s.loop(MULTIPLY, out, normalised, inverse)


def _subtract(s: Stretch, out: Array, a: Operand, b: Operand, alpha: float = 1) -> None:
    s.loop(ADD, out, a, b, scale=-alpha)


_BY_NAMES: dict[str, Rule] = {
    "mm": lambda s, out, left, right: s.product(out, left, right, None, 1, 1),
    "addmm": lambda s, out, added, a, b, beta=1, alpha=1: s.product(out, a, b, added, beta, alpha),
    "add.Tensor": _direct(ADD),
    "sub.Tensor": _subtract,
    "rsub.Scalar": lambda s, out, a, b, alpha=1: _subtract(s, out, b, a, alpha),
    "neg": lambda s, out, x: s.loop(MULTIPLY, out, x, -1.0),
    "mul.Tensor mul.Scalar": _direct(MULTIPLY),
    "div.Tensor div.Scalar": _direct(DIVIDE),
    "reciprocal": lambda s, out, x: s.loop(DIVIDE, out, 1.0, x),
    "addcmul": _direct(ADD_PRODUCT),
    "addcdiv": _direct(ADD_QUOTIENT),
    "lerp.Scalar lerp.Tensor": _direct(LERP),
    "where.self": _direct(WHERE),
    "sqrt": _direct(ROOT),
    "pow.Tensor_Scalar": _power,
    "clamp": _clamp,
    "relu": lambda s, out, x: _clamp(s, out, x, 0),
    "threshold_backward": lambda s, out, gradient, x, at: s.loop(ABOVE, out, x, gradient, 0.0, scale=at),
    "elu": _elu,
    "elu_backward": _elu_backward,
    "sigmoid_backward": _sigmoid_backward,
    "tanh_backward": _tanh_backward,
    "sum sum.dim_IntList": _sum,
    "mean mean.dim": _mean,
    "linalg_vector_norm": _norm,
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "clone": _copy,
    "_foreach_copy_": _copy_each,
    "cat": _concatenate,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "zeros new_zeros zeros_like ones_like scalar_tensor": _constant,
}
_RULES = {name: rule for names, rule in _BY_NAMES.items() for name in names.split()}
