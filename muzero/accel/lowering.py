"""Derive a Plan from the torch model, by tracing it."""

import math
import operator
import threading
from typing import Any

import torch
from torch import Tensor, fx, nn

from muzero.accel import plan
from muzero.accel.plan import Operation, Plan, Program, Value
from muzero.config import Config
from muzero.jit.simd import PANEL
from muzero.networks.layers import ActionEmbedding, Constant, Controls, Conv, Expectation
from muzero.networks.model import Network, WorldModel, make_model
from muzero.networks.scaling import RobustStandardise, Standardise
from muzero.records import EnvSpec

_LEAVES = (ActionEmbedding, Constant, Controls, Conv, Expectation, Standardise)
_TRACING = threading.Lock()  # torch.fx patches nn.Module, and fork_rng swaps the one global generator


@torch.no_grad()
def lower(config: Config, spec: EnvSpec, first: str = "initial") -> Plan:
    """`first` is the model's method for observations."""
    with _TRACING, torch.random.fork_rng(devices=[]):
        return _plan_of(make_model(config, spec).eval(), config, first)


def _plan_of(model: Network, config: Config, first: str) -> Plan:
    observation = torch.zeros(1, *model.input_shape)
    past_actions = torch.zeros(1, config.env.stacked_actions, dtype=torch.int64)
    state, outputs = getattr(model, first)(observation, past_actions)
    has_lstm = bool(config.model.value_prefix)
    initial = None if has_lstm or config.model.torso else _lower(model, first, observation, past_actions)
    recurrent = None
    if isinstance(model, WorldModel) and first == "initial" and not has_lstm:
        recurrent = _lower(model, "recurrent", state, model.any_action())
    return Plan(tuple(state.shape[1:]), outputs.shape[1], initial, recurrent)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, _LEAVES) or super().is_leaf_module(module, name)


def _lower(model: Network, method: str, source: Tensor, actions: Tensor) -> Program:
    tracer = _Tracer()
    tracer.traced_func_name = method
    graph = tracer.trace(model)
    interpreter = fx.Interpreter(model, garbage_collect_values=False, graph=graph)
    interpreter.run(source, actions)  # for the shapes
    builder = _Builder()
    first, _, *steps, last = graph.nodes
    values = {first: builder.new_value(tuple(source.shape[1:]))}
    for node in steps:
        arguments = [values[argument] for argument in node.all_input_nodes if argument in values]
        shape = tuple(interpreter.env[node].shape[1:])
        if node.op == "call_module":
            alone = len(node.all_input_nodes[0].users) == 1
            module = model.get_submodule(node.target)
            values[node] = builder.layer(module, node.target, shape, arguments, alone)
        elif node.target is operator.add:
            values[node] = builder.emit(plan.ADD, shape, arguments, constant=-math.inf)
        elif node.target is torch.cat:
            values[node] = builder.join([values[part] for part in node.args[0]], shape)
        else:
            raise NotImplementedError(f"No fast form of {node.target}")
    state, outputs = (builder.compact(values[node], values[node].shape) for node in last.args[0])
    return Program(builder.operations, builder.sizes, values[first], state, outputs)


class _Builder:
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

    def join(self, parts: list[Value], shape: tuple[int, ...]) -> Value:
        output, column = self.new_value(shape), 0
        for part in parts:
            self.operations.append(Operation(plan.COPY, output, (part,), column=column))
            column += part.channels
        return output

    def layer(
        self, module: Any, name: str, shape: tuple[int, ...], inputs: list[Value], alone: bool
    ) -> Value:
        """`alone` says that nothing else reads this layer's input."""

        def emit(code: int, *parameters: str, **details: Any) -> Value:
            names = tuple(f"{name}.{parameter}" for parameter in parameters)
            return self.emit(code, shape, inputs, parameters=names, **details)

        match module:
            case nn.Linear():
                return emit(plan.MATMUL, "weight", "bias", constant=-math.inf)
            case Conv():
                window = (module.kernel_size[0], module.stride[0], module.padding[0])
                return emit(plan.MATMUL, "weight", "bias", constant=-math.inf, window=window)
            case nn.ReLU():
                before = self.operations[-1]
                if alone and before.code in (plan.MATMUL, plan.ADD) and before.output == inputs[0]:
                    self.operations[-1] = before._replace(constant=0.0)  # the floor of its result
                    return before.output
            case nn.Flatten() | nn.Unflatten():
                return self.compact(inputs[0], shape)
            case nn.LayerNorm(elementwise_affine=False):
                return emit(plan.NORMALISE, constant=module.eps)
            case ActionEmbedding():
                return emit(
                    plan.EMBED, "table", column=len(module.table) // len(module.slots), slots=module.slots
                )
            case Controls():
                return emit(plan.CONTROLS)
            case RobustStandardise():  # each cell has its own scale, so the sample is one row
                row, names = (math.prod(shape),), (f"{name}.mean", f"{name}.gain")
                flat = self.compact(inputs[0], row)
                scaled = self.emit(plan.STANDARDISE, row, [flat], parameters=names, constant=module.LIMIT)
                return self.compact(self.emit(plan.LOG_TAIL, row, [scaled], constant=module.KNEE), shape)
            case Standardise():
                return emit(plan.STANDARDISE, "mean", "gain", constant=module.LIMIT)
            case Expectation():
                return emit(plan.EXPECT, "bins")
            case Constant():
                return emit(plan.FILL, constant=module.value)
        raise NotImplementedError(f"No fast form of {type(module).__name__}")
