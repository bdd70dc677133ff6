"""Choosing actions by search over the learned model."""

from typing import Any

import numpy as np

from muzero.config import Config
from muzero.errors import import_extra
from muzero.networks.inference import Inference
from muzero.records import EnvSpec, Positions, SearchResult, Weights
from muzero.search import Exploration, Search

MAX_NODES, MAX_GPU_NODES = 1 << 14, 1 << 18  # larger batches are searched in parts, to bound memory


class SearchPolicy:
    def __init__(
        self, config: Config, spec: EnvSpec, weights: Weights, simulations: int, device: str = "cpu"
    ) -> None:
        self.model: Any
        if device == "cpu":
            if weights.plan is None:
                from muzero.networks.lowering import lower

                weights = weights._replace(plan=lower(config, spec))
            self.model = Inference(config, spec, weights, simulations)
            self._search = Search(config.search, simulations, spec.num_actions)
        else:
            import_extra("numba_cuda", "cuda")
            from muzero.agents.muzero.cuda_acting import CudaInference, CudaSearch

            self.model = CudaInference(config, spec, weights, simulations, device)
            self._search = CudaSearch(config.search, simulations, spec.num_actions, stream=self.model.stream)
        self._max_trees = max(6, (MAX_NODES if device == "cpu" else MAX_GPU_NODES) // simulations)

    def load(self, weights: Weights) -> None:
        self.model.load(weights)

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        if len(positions.legal) > self._max_trees:
            parts = [
                self.decide(
                    Positions(*(field[start : start + self._max_trees] for field in positions)), explore
                )
                for start in range(0, len(positions.legal), self._max_trees)
            ]
            return SearchResult(*map(np.concatenate, zip(*parts)))
        model = self.model
        root = model.initial(positions)
        return self._search.run(root, positions.legal, model.expand, explore, model.value_range)
