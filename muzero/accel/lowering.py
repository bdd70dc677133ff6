"""Traces a torch method into a Program, and checks that against torch."""

import copy
import math
import operator
import threading
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

from muzero.accel import plan
from muzero.accel.building import Builder
from muzero.accel.compiled import CompiledStep
from muzero.accel.guards import Guards, Trace, tracing
from muzero.accel.plan import Program, RefusedError, Value
from muzero.networks.heads import Constant, Expectation
from muzero.networks.layers import ActionEmbedding, Categories, Controls, Conv, Gather, MinMax
from muzero.networks.parts import Unpack
from muzero.networks.scaling import RobustStandardise, Standardise, SubtractBackground
from muzero.networks.vision import Keypoints

_SCALINGS = (Standardise, RobustStandardise, SubtractBackground)
_LEAVES = (
    ActionEmbedding,
    Categories,
    Constant,
    Controls,
    Conv,
    Expectation,
    Gather,
    Keypoints,
    MinMax,
    Unpack,
    *_SCALINGS,
)
_TRACING = threading.Lock()  # torch.fx patches nn.Module
_TOLERANCE = 1e-3
_ACTIVATIONS = {
    nn.ReLU: "relu",
    nn.GELU: "gelu",
    nn.SiLU: "silu",
    nn.Mish: "mish",
    nn.Tanh: "tanh",
    nn.Sigmoid: "sigmoid",
    nn.ELU: "elu",
    nn.LeakyReLU: "leaky_relu",
}
_ARITHMETIC = {
    "add": plan.ADD,
    "sub": plan.SUBTRACT,
    "mul": plan.MULTIPLY,
    "truediv": plan.DIVIDE,
    "div": plan.DIVIDE,
}
_RESHAPES = ("flatten", "unflatten", "view", "reshape", "contiguous", "float")


@torch.no_grad()
def lower_and_check(model: nn.Module, method: str, source: Tensor, actions: Tensor) -> Program:
    model = copy.deepcopy(model).eval()
    try:
        with _TRACING, torch.random.fork_rng(devices=[]):
            _require_pure(getattr(model, method), source, actions)
            # One sample fewer than the check has, so that a batch size that is built in shows.
            program = _Lowering(model, method).program(source[1:].clone(), actions[1:].clone())
            _check(program, model, method, source, actions)
    except RefusedError:
        raise
    except Exception as error:  # tracing fails in many ways, as on `if tensor`
        raise RefusedError(f"it cannot be traced ({str(error).strip().splitlines()[0][:120]})") from error
    return program


def _require_pure(method: Any, source: Tensor, actions: Tensor) -> None:
    """A trace would build in one outcome of a random choice, or one value of a counter."""
    with tracing(trace := Trace()):
        method(source.clone(), actions.clone())
    guards = Guards(method, trace)
    method(source.clone(), actions.clone())
    guards.require_unchanged()


def _check(program: Program, model: nn.Module, method: str, source: Tensor, actions: Tensor) -> None:
    """On inputs of two sizes, and on perturbed weights, since heads begin at zero and would hide a fault."""
    noise = torch.Generator().manual_seed(0)
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and tensor.numel():
            size = float(tensor.square().mean().sqrt()) or tensor[0].numel() ** -0.5 if tensor.ndim else 1.0
            tensor += 0.5 * size * torch.randn(tensor.shape, generator=noise)
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    step, count = CompiledStep(program, arrays), len(source)
    step.load(arrays)
    for scale in (1, 10):
        expected = [
            each.flatten(1).numpy() for each in getattr(model, method)(scale * source, actions.clone())
        ]
        found = [np.empty(each.shape, np.float32) for each in expected]
        sources = (scale * source).float().reshape(1, count, -1).numpy()
        step(sources, np.zeros(count, np.int64), actions.numpy(), *found)
        for ours, torchs in zip(found, expected):
            if not (np.abs(ours - torchs) <= _TOLERANCE * (1 + np.abs(torchs).max())).all():
                raise RefusedError(f"its fast form differed from torch by {np.abs(ours - torchs).max():.2g}")


class _Tracer(fx.Tracer):
    """While it traces, torch.fx sends it every thread's module calls. Other threads' must run as usual."""

    proxy_buffer_attributes = True  # or what is computed from a buffer would be built in

    def __init__(self) -> None:
        super().__init__()
        self._thread = threading.get_ident()

    def call_module(self, module: nn.Module, forward: Any, args: Any, kwargs: Any) -> Any:
        if threading.get_ident() != self._thread:
            return forward(*args, **kwargs)
        return super().call_module(module, forward, args, kwargs)

    def getattr(self, name: str, value: Any, proxies: Any) -> Any:
        return value if threading.get_ident() != self._thread else super().getattr(name, value, proxies)

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in _LEAVES or super().is_leaf_module(module, name)


class _Lowering:
    """Every operation that it knows works on each sample alone, and along the last axis."""

    def __init__(self, model: nn.Module, method: str) -> None:
        self._model, self._method, self._build = model, method, Builder()
        self._values: dict[fx.Node, Any] = {}  # Values, or tuples of them

    def program(self, source: Tensor, actions: Tensor) -> Program:
        tracer = _Tracer()
        tracer.traced_func_name = self._method
        self._names = set(self._model.state_dict())
        graph = tracer.trace(self._model)
        interpreter = fx.Interpreter(self._model, garbage_collect_values=False, graph=graph)
        interpreter.run(source, actions)
        self._examples, self._count = interpreter.env, len(source)
        first, self._actions, *steps, last = graph.nodes
        self._values[first] = self._build.new_value(self._shape(first))
        for node in steps:
            if node.op == "call_module":
                self._values[node] = self._module(node, self._model.get_submodule(node.target))
            elif node.op != "get_attr" and _has_tensors(self._examples[node]):  # shapes are known already
                self._values[node] = self._function(node)
        state, outputs = (self._build.compact(self._value(node), self._shape(node)) for node in last.args[0])
        return Program(self._build.operations, self._build.sizes, self._values[first], state, outputs)

    def _shape(self, node: fx.Node) -> tuple[int, ...]:
        example = self._examples[node]
        if not (isinstance(example, Tensor) and example.ndim > 1 and len(example) == self._count):
            raise RefusedError(f"`{node.name}` is not a tensor with the batch on its first axis, and another")
        return tuple(example.shape[1:])

    def _value(self, node: Any) -> Value:
        if not isinstance(value := self._values.get(node), Value):
            raise RefusedError(f"`{getattr(node, 'name', node)}` has no fast form where it is used")
        return value

    def _module(self, node: fx.Node, module: Any) -> Any:
        build, name, kind = self._build, str(node.target), type(module)
        if module._forward_hooks or module._forward_pre_hooks or node.kwargs:
            raise RefusedError(f"`{name}` has hooks or keyword arguments")
        if kind in (nn.GRUCell, nn.LSTMCell):
            carry: Any = node.args[1] if len(node.args) > 1 else None
            carry = (
                tuple(map(self._value, carry)) if isinstance(carry, tuple | list) else self._values.get(carry)
            )
            return build.cell(module, name, self._value(node.args[0]), carry)
        if kind is Unpack:
            pieces = build.split(self._value(node.args[0]), list(map(math.prod, module.shapes)))
            return tuple(map(build.compact, pieces, module.shapes))
        shape = self._shape(node)
        if kind in (ActionEmbedding, Controls):
            if node.args != (self._actions,):
                raise RefusedError(f"`{name}` is not given the actions as they are")
            if kind is Controls:
                return build.emit(plan.CONTROLS, shape, [])
            rows = len(module.table) // len(module.slots)
            return build.emit(
                plan.EMBED, shape, [], parameters=(f"{name}.table",), column=rows, slots=module.slots
            )
        x = self._value(node.args[0])
        if kind in _ACTIVATIONS:
            return self._activation(node, _ACTIVATIONS[kind], vars(module))
        if kind in (nn.Flatten, nn.Unflatten, nn.Identity):
            return build.compact(x, shape)
        if kind is nn.Linear:
            return build.linear(x, shape[-1], f"{name}.weight", module.bias is not None and f"{name}.bias")
        if kind is Conv:
            return build.convolution(
                x, shape, name, (module.kernel_size[0], module.stride[0], module.padding[0])
            )
        if kind is Gather:
            return build.gather(module, x)
        if kind is Keypoints:
            return build.keypoints(module, x)
        if kind is Categories:
            names = (f"{name}.table",)
            return build.emit(
                plan.LOOK_UP, shape, [x], parameters=names, constant=module.low, column=module.count
            )
        if kind is nn.LayerNorm:
            return build.layer_norm(module, name, x)
        if kind is MinMax:
            return build.over_last(
                x, len(shape), lambda row: build.emit(plan.MIN_MAX, row.shape, [row], constant=module.EPSILON)
            )
        if kind in _SCALINGS:
            return build.standardise(module, name, x)
        if kind is Expectation:
            return build.emit(plan.EXPECT, shape, [x], parameters=(f"{name}.bins",))
        if kind is Constant:
            return build.emit(plan.FILL, shape, [], constant=module.value)
        raise RefusedError(f"{kind.__name__} has no fast form")

    def _function(self, node: fx.Node) -> Any:
        target: Any = node.target
        name = target if isinstance(target, str) else target.__name__
        if not (isinstance(target, str) or (target.__module__ or "").startswith(("torch", "_operator"))):
            raise RefusedError(f"{name} has no fast form")
        build, arguments = self._build, node.args
        if name in _ACTIVATIONS.values() and len(arguments) == 1:
            return self._activation(node, name, node.kwargs)
        if name in _ARITHMETIC and not node.kwargs:
            return build.arithmetic(
                _ARITHMETIC[name], *(self._operand(each, self._shape(node)) for each in arguments)
            )
        if name in ("neg", "square") or (name == "pow" and arguments[1:] == (2,)):
            x = self._value(arguments[0])
            return build.arithmetic(plan.MULTIPLY, x, -1.0 if name == "neg" else x)
        if name in _RESHAPES and self._examples[node].dtype == torch.float32:
            return build.compact(self._value(arguments[0]), self._shape(node))
        if name in ("cat", "concat", "concatenate") and self._is_last_axis(node, 1, self._examples[node]):
            parts: Any = arguments[0] if arguments else node.kwargs["tensors"]
            parts = self._values[parts] if isinstance(parts, fx.Node) else map(self._value, parts)
            return build.join(list(parts), self._shape(node))
        if name in ("chunk", "split") and self._is_last_axis(node, 2, self._examples[node][0]):
            return build.split(self._value(arguments[0]), [each.shape[-1] for each in self._examples[node]])
        if target is operator.getitem:
            return self._item(node, *arguments)
        raise RefusedError(f"`{name}` has no fast form")

    def _activation(self, node: fx.Node, name: str, options: Any) -> Value:
        source: Any = node.args[0]
        x = self._value(source)
        views = [each for each, value in self._values.items() if getattr(value, "buffer", None) == x.buffer]
        is_only_reader = views == [source] and len(source.users) == 1 and source.op != "placeholder"
        if options.get("inplace") and any(user > node for each in views for user in each.users):
            raise RefusedError(f"an in-place {name} changes a tensor that is read again")
        if name == "gelu" and options.get("approximate") == "tanh":
            name = "gelu_tanh"
        slope = {"elu": options.get("alpha", 1.0), "leaky_relu": options.get("negative_slope", 0.01)}.get(
            name, 0.0
        )
        return self._build.activation(x, name, slope, is_only_reader)

    def _operand(self, argument: Any, shape: tuple[int, ...]) -> Value | float:
        if isinstance(argument, int | float):
            return float(argument)
        if argument.op == "get_attr" and argument.target in self._names:
            weight = self._examples[argument]
            if weight.numel() == 1 or weight.squeeze().shape == weight.shape[-1:] == shape[-1:]:
                return self._build.weight(argument.target, weight.numel(), shape)
        if self._value(argument).shape != shape:
            raise RefusedError(f"`{argument.name}` is broadcast")
        return self._value(argument)

    def _is_last_axis(self, node: fx.Node, position: int, example: Tensor) -> bool:
        axis = node.args[position] if len(node.args) > position else node.kwargs.get("dim", 0)
        return axis in (-1, example.ndim - 1)

    def _item(self, node: fx.Node, whole: Any, index: Any) -> Any:
        if isinstance(parts := self._values.get(whole), tuple) and not isinstance(parts, Value):
            return parts[index]
        x = self._value(whole)
        *before, last = index if isinstance(index, tuple) else (index,)
        if before in ([...], [slice(None)] * len(x.shape)) and isinstance(last, slice) and last.step is None:
            start = last.indices(x.channels)[0]
            return self._build.split(x, [start, self._shape(node)[-1]])[1]
        raise RefusedError("indexing has a fast form only for a slice of the last axis")


def _has_tensors(example: Any) -> bool:
    return isinstance(example, Tensor) or (
        isinstance(example, tuple | list) and any(map(_has_tensors, example))
    )
