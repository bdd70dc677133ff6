"""The model as search calls it. It keeps the latent state of every node."""

import math
from typing import Protocol

import numpy as np

from muzero.accel.compiled import CompiledStep
from muzero.accel.plan import Program
from muzero.config import Config
from muzero.records import Array, EnvSpec, Positions, Weights


class Step(Protocol):
    def load(self, arrays: dict[str, Array]) -> None: ...

    def __call__(self, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array) -> None:
        """For each sample b, take sources[picks[b], b] and actions[b]; fill states[b] and outputs[b]."""


class Inference:
    memory: Array | None = None  # a core's, after it has read the latest roots

    def __init__(
        self, config: Config, spec: EnvSpec, weights: Weights, simulations: int, then: str = "recurrent"
    ) -> None:
        """`then` is the model's method that `expand` runs."""

        def step(program: Program | None, method: str, source_shape: tuple[int, ...]) -> Step:
            if program:
                return CompiledStep(program, weights.arrays)
            from muzero.agents.eager import EagerStep

            return EagerStep(config, spec, method, source_shape)

        plan = weights.plan
        if plan is None:  # as in a checkpoint
            from muzero.agents.models import make_plan

            plan = make_plan(config, spec, then=then)
        self._initial = step(plan.initial, "initial", spec.stacked_shape(config.env.stacked_frames))
        self._later = [step(plan.recurrent, then, plan.state_shape)] if simulations else []
        self.core = None
        if config.model.core:
            from muzero.agents.eager import EagerCore

            self.core = EagerCore(config, spec)
        self._states = np.empty((simulations + 1, 0, math.prod(plan.state_shape)), np.float32)  # [N, B, size]
        self._widths = plan.outputs, plan.later_outputs
        # The compiled step reads float32, so float64 is centred before it.
        self._centres = spec.dtype == "float64" and plan.initial is not None
        self._dtype = np.float64 if spec.dtype == "float64" and not self._centres else np.float32
        self.load(weights)

    def load(self, weights: Weights) -> None:
        arrays = weights.arrays
        if self._centres:
            self._centre = arrays["standardise.mean"].copy()
            arrays = arrays | {"standardise.mean": np.zeros_like(self._centre)}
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
        observations = positions.observation
        if self._centres:
            observations = (observations - self._centre).clip(-1e38, 1e38)
        observations = np.require(observations, self._dtype, ["C", "W"]).reshape(1, count, -1)
        actions = np.array(positions.past_actions, np.int64, order="C")
        self._initial(observations, np.zeros(count, np.int64), actions, self._states[0], outputs)
        if self.core:
            self.memory = self.core(self.root_states(), outputs, positions.memory)
        return outputs

    def root_states(self) -> Array:
        return self._states[0, : len(self._outputs)]

    def expand(self, parents: Array, actions: Array, node: int) -> Array:
        actions = actions[:, None] if actions.ndim == 1 else actions
        self._later[0](self._states, parents, actions, self._states[node], self._outputs)
        return self._outputs
