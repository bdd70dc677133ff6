"""Choosing actions straight from the policy."""

import numpy as np

from muzero.agents.inference import Inference
from muzero.config import Config
from muzero.errors import RunError
from muzero.jobs.stopwatch import OFF, Stopwatch
from muzero.ops.actions import gaussian_std, joined, parts_of, sample_actions
from muzero.ops.sampling import softmax
from muzero.records import LOGITS, VALUE, EnvSpec, Positions, SearchResult, Weights
from muzero.search import Exploration


class DirectPolicy:
    def __init__(self, config: Config, spec: EnvSpec, weights: Weights, watch: Stopwatch = OFF) -> None:
        self._spec, self._settings = spec, config.model
        self._model = Inference(config, spec, weights, 0)
        watch.attach(self._model, initial="network")
        self.load(weights)

    def load(self, weights: Weights) -> None:
        self._model.load(weights)
        self._mean, self._spread = (weights.arrays[f"value.{name}"].copy() for name in ("mean", "spread"))

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        spec, outputs = self._spec, self._model.initial(positions)
        if not np.isfinite(outputs).all():
            raise RunError("The model's output is not finite.")
        if spec.controls:
            action, spread = parts_of(spec, outputs[:, LOGITS:])
            policy = np.concatenate([action, gaussian_std(np.exp(spread), self._settings.min_std) ** 2], 1)
        else:
            parts = parts_of(spec, np.where(positions.legal, outputs[:, LOGITS:], -np.inf))
            policy = np.concatenate(list(map(softmax, parts)), 1)
            action = joined(spec, [part.argmax(-1) for part in parts])
        if explore:
            action = sample_actions(spec, policy, 1.0, explore.rng)
        value = self._mean + self._spread * outputs[:, VALUE]
        return SearchResult(action, policy, value, np.zeros((len(value), 0), np.int32), self._model.memory)
