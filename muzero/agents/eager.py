"""Inference through torch, for models that the interpreter cannot run."""

from typing import Any

import torch

from muzero.agents.models import blank_model
from muzero.config import Config
from muzero.records import Array, EnvSpec


class EagerStep:
    def __init__(self, config: Config, spec: EnvSpec, method: str, source_shape: tuple[int, ...]) -> None:
        self._model = blank_model(config, spec)
        self._step = getattr(self._model, method)
        self._source_shape = source_shape

    def load(self, arrays: dict[str, Array]) -> None:
        self._model.load_arrays(arrays)

    @torch.inference_mode()
    def __call__(self, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array) -> None:
        source = sources[picks, range(len(picks))].reshape(-1, *self._source_shape)
        state, output = self._step(torch.from_numpy(source), torch.from_numpy(actions))
        states[: len(picks)], outputs[:] = state.flatten(1).numpy(), output.numpy()


class EagerCore:
    """An actor-critic's recurrent layer, and the heads that read it."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self._model: Any = blank_model(config, spec)
        self.load = self._model.load_arrays

    @torch.inference_mode()
    def step(self, features: Array, memory: Array) -> tuple[Array, Array]:
        """The outputs, and the next memory."""
        mixed, after = self._model.remember(torch.from_numpy(features), torch.from_numpy(memory))
        return self._model.outputs(mixed).numpy(), after.numpy()
