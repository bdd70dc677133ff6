"""The model as search calls it. It keeps the latent state of every node."""

import math
from typing import Any, Protocol

import numpy as np

from muzero.accel.plan import Program
from muzero.agents.graphs import GraphCore, GraphStep
from muzero.config import Config
from muzero.ops.packing import unpacked
from muzero.records import Array, EnvSpec, Graphs, Positions, Weights

_CACHED_FLOATS = 1 << 17  # observations become floats a few at a time, and are read while still in the cache


class Step(Protocol):
    def load(self, arrays: dict[str, Array]) -> None: ...

    def __call__(self, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array) -> None:
        """For each sample b, take sources[picks[b], b] and actions[b]; fill states[b] and outputs[b]."""


def wide_means(spec: EnvSpec) -> dict[int, str]:
    """A compiled step reads float32, so float64 is centred before it: by these weights, for these parts."""
    means = [f"standardise.scalings.{index}.mean" for index in range(len(spec.parts))] or ["standardise.mean"]
    return {  # categories are small enough as they are, and must stay whole
        index: name
        for index, (name, each) in enumerate(zip(means, spec.arrays))
        if each.dtype == "float64" and not each.categories
    }


class Inference:
    memory: Array | None = None  # a core's, after it has read the latest roots

    def __init__(
        self, config: Config, spec: EnvSpec, weights: Weights, simulations: int, then: str = "recurrent"
    ) -> None:
        """`then` is the model's method that `expand` runs."""

        def step(program: Program | bytes | None, method: str, source_shape: tuple[int, ...]) -> Step:
            if isinstance(program, bytes):
                return GraphStep(program)
            if program:
                from muzero.accel.compiled import CompiledStep

                return CompiledStep(program, weights.arrays)
            from muzero.agents.eager import EagerStep

            return EagerStep(config, spec, method, source_shape)

        plan = weights.plan
        if plan is None:  # as in a checkpoint
            from muzero.agents.models import make_plan

            plan = make_plan(config, spec, then=then)
        self._initial = step(plan.initial, "initial", spec.stacked_shape(config.env.stacked_frames))
        self._later = [step(plan.recurrent, then, plan.state_shape)] if simulations else []
        self.core: Any = None
        if config.model.core and isinstance(plan, Graphs):
            self.core = GraphCore(plan)
        elif config.model.core:
            from muzero.agents.eager import EagerCore

            self.core = EagerCore(config, spec)
        self._states = np.empty((simulations + 1, 0, math.prod(plan.state_shape)), np.float32)  # [N, B, size]
        self._widths = plan.outputs, plan.later_outputs
        self._parts, self._is_compiled = spec.parts, plan.initial is not None
        self._wide_means = wide_means(spec) if self._is_compiled else {}
        self.load(weights)

    def load(self, weights: Weights) -> None:
        arrays = weights.arrays
        self._centres = {index: arrays[name].copy() for index, name in self._wide_means.items()}
        arrays = arrays | {name: np.zeros_like(arrays[name]) for name in self._wide_means.values()}
        for step in (self._initial, *self._later):
            step.load(arrays)
        if self.core:
            self.core.load(weights.arrays)
        self.value_range = float(weights.arrays.get("value.limit", 0))

    def initial(self, positions: Positions) -> Array:
        count = len(positions.legal)
        nodes, capacity, size = self._states.shape
        if count > capacity:
            self._states = np.empty((nodes, count, size), np.float32)
        outputs, self._outputs = (np.empty((count, width), np.float32) for width in self._widths)
        observations, actions = positions.observation, np.array(positions.past_actions, np.int64, order="C")
        at_once = (
            6 * max(_CACHED_FLOATS // (6 * math.prod(observations.shape[1:])), 1)
            if self._is_compiled
            else count
        )
        for first in range(0, count, at_once):
            some = slice(first, min(first + at_once, count))
            sources, picks = self._sources(observations[some]), np.zeros(some.stop - first, np.int64)
            self._initial(sources, picks, actions[some], self._states[0, some], outputs[some])
        if self.core:
            self.memory = self.core(self.root_states(), outputs, positions.memory)
        return outputs

    def _sources(self, observations: Array) -> Array:
        """[1, B, numbers]"""
        count = len(observations)
        if not self._is_compiled:
            return observations.reshape(1, count, -1)
        pieces = unpacked(np, observations, self._parts) if self._parts else [observations]
        for index, centre in self._centres.items():
            pieces[index] = (pieces[index] - centre).clip(-1e38, 1e38)
        return np.ascontiguousarray(
            np.concatenate([each.reshape(1, count, -1) for each in pieces], -1, dtype=np.float32)
        )

    def root_states(self) -> Array:
        return self._states[0, : len(self._outputs)]

    def expand(self, parents: Array, actions: Array, node: int) -> Array:
        actions = actions[:, None] if actions.ndim == 1 else actions
        self._later[0](self._states, parents, actions, self._states[node], self._outputs)
        return self._outputs
