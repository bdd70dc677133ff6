"""Inference through torch, for models that the interpreter cannot run."""

import torch

from muzero.config import Config
from muzero.networks.model import WorldModel
from muzero.records import Array, EnvSpec


class EagerStep:
    def __init__(self, config: Config, spec: EnvSpec, method: str, source_shape: tuple[int, ...]) -> None:
        self._model = WorldModel(config, spec).eval()
        self._step = getattr(self._model, method)
        self._source_shape = source_shape

    def load(self, arrays: dict[str, Array]) -> None:
        self._model.load_arrays(arrays)

    @torch.inference_mode()
    def __call__(self, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array) -> None:
        source = sources[picks, range(len(picks))].reshape(-1, *self._source_shape)
        state, output = self._step(torch.from_numpy(source), torch.from_numpy(actions))
        states[: len(picks)], outputs[:] = state.flatten(1).numpy(), output.numpy()
