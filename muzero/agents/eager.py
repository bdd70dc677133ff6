"""Inference through torch, for cores and for models that the interpreter cannot run."""

from typing import Any

import numpy as np
import torch

from muzero.agents.models import blank_model
from muzero.config import Config
from muzero.records import Array, EnvSpec, Sequences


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
    """A model's recurrent core, and the heads that read it."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        self._model: Any = blank_model(config, spec)
        self._size, self.load = config.model.memory_size, self._model.load_arrays

    @torch.inference_mode()
    def __call__(self, states: Array, outputs: Array, memory: Array | None) -> Array:
        """Revise `states` and `outputs` in place, and return the next memory."""
        before = torch.zeros(len(states), self._size) if memory is None else torch.tensor(memory)
        state, output, after = self._model.recall(torch.from_numpy(states), before)
        states[:], outputs[:] = state.flatten(1).numpy(), output.numpy()
        return after.numpy()

    @torch.inference_mode()
    def memory_at_end(self, sequences: Sequences) -> Array:
        """The memory with which each sequence's last position is to be read."""
        *_, memory = self._model.read(Sequences._make(torch.tensor(each[:-1]) for each in sequences))
        return np.where(sequences.restart[-1, :, None], sequences.memory[-1], memory.numpy())
