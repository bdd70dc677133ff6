"""The model's own methods as ONNX graphs, for an exported agent's search."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from muzero.agents.inference import wide_means
from muzero.agents.models import blank_model
from muzero.config import Config
from muzero.exports.onnx import as_onnx
from muzero.records import EnvSpec, Graphs, Weights

_READ_OUTSIDE = ("value.limit", "value.mean", "value.spread")


class _Method(nn.Module):
    def __init__(self, model: Any, name: str, source_shape: tuple[int, ...], has_second: bool = True) -> None:
        super().__init__()
        self.model, self._name, self._source_shape = model, name, source_shape
        self.inputs = ["source", "second"][: 1 + has_second]
        self.outputs = ["state", "outputs", "memory"][: 2 + (name == "recall")]

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        source, second, *_ = *tensors, None
        results = getattr(self.model, self._name)(source.unflatten(1, self._source_shape), second)
        return tuple(result.flatten(1) for result in results)


def as_graphs(config: Config, spec: EnvSpec, weights: Weights) -> Weights:
    """`weights` have their Plan."""
    model: Any = blank_model(config, spec).requires_grad_(False)
    means, plan = list(wide_means(spec).values()), weights.plan
    model.load_arrays(weights.arrays | {name: np.zeros_like(weights.arrays[name]) for name in means})

    def graph(name: str, source_shape: tuple[int, ...], second: Tensor) -> bytes:
        method = _Method(model, name, source_shape, bool(second.numel()))
        return as_onnx(method, [torch.zeros(2, math.prod(source_shape)), second][: len(method.inputs)])

    memory = torch.zeros(2, config.model.memory_size)
    unrolls = config.searches and config.learner.unroll
    graphs = Graphs(
        plan.state_shape,
        plan.outputs,
        plan.later_outputs,
        config.model.memory_size,
        graph("initial", model.input_shape, torch.zeros(2, config.env.stacked_actions, dtype=torch.int64)),
        graph("recurrent", plan.state_shape, model.any_action().repeat(2, 1)) if unrolls else None,
        graph("recall", plan.state_shape, memory) if config.model.core else None,
    )
    arrays = {name: array for name, array in weights.arrays.items() if name in (*_READ_OUTSIDE, *means)}
    return Weights(weights.training_step, arrays, graphs)
