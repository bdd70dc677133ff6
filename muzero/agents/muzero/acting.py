"""Choosing actions by search."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from muzero.agents.inference import Inference
from muzero.agents.muzero.env_model import EnvModel
from muzero.agents.muzero.simulator import Simulator
from muzero.agents.muzero.transitions import AllActions, Branching, Transitions
from muzero.config import Config
from muzero.envs.game_env import GameEnv
from muzero.envs.source import EnvSource
from muzero.errors import import_extra
from muzero.jobs import pulse
from muzero.jobs.stopwatch import OFF, Stopwatch
from muzero.records import (
    Array,
    EnvSpec,
    Positions,
    Reanalysis,
    ReanalysisRequest,
    SearchResult,
    Weights,
)
from muzero.search import Exploration, Search

MAX_NODES, MAX_GPU_NODES = 1 << 14, 1 << 18  # larger batches are searched in parts, to bound memory


class SearchPolicy:
    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        weights: Weights,
        simulations: int,
        device: str = "cpu",
        watch: Stopwatch = OFF,
    ) -> None:
        self.model: Any
        self.seats = spec.seats
        learns_model = config.algorithm != "alphazero"
        has_rules = not learns_model and bool(spec.return_bounds)
        if device == "cpu":
            self.model = Inference(config, spec, weights, simulations * learns_model)
        else:
            import_extra("numba_cuda", "cuda")
            from muzero.agents.muzero.cuda_acting import CudaInference, CudaSearch

            self.model = CudaInference(config, spec, weights, simulations, device)
        watch.attach(self.model, initial="network", expand="network")
        self.network = self.model
        if not (learns_model or has_rules):
            self.model = EnvModel(self.network, config, spec, weights.training_step)
            watch.attach(self.model, initial="env", expand="env")
        self.transitions: Transitions = AllActions(spec, self.model)
        if has_rules:
            game = EnvSource(config.env).make()
            assert isinstance(game, GameEnv)
            self.transitions = Simulator(game, self.model, config, spec, simulations)
        elif config.search.candidates or config.model.chance_codes > 1:
            self.transitions = Branching(config, spec, self.model, simulations)
        watch.attach(self.transitions, expand="env" if has_rules else "tree")
        shape = config.search, simulations, self.transitions.width, spec.seats
        self.search = Search(*shape) if device == "cpu" else CudaSearch(*shape, stream=self.model.stream)
        watch.attach(self.search, run="tree")
        self._max_trees = max(6, (MAX_NODES if device == "cpu" else MAX_GPU_NODES) // simulations)

    def load(self, weights: Weights) -> None:
        self.model.load(weights)
        if isinstance(self.transitions, Simulator):
            self.transitions.evaluations.note_weights(weights.training_step)

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        if len(positions.legal) > self._max_trees:
            parts = [
                self.decide(positions.part(slice(start, start + self._max_trees)), explore)
                for start in range(0, len(positions.legal), self._max_trees)
            ]
            return _concatenated(parts)
        pulse.beat()
        with self.rooted(positions, explore) as (root, legal):
            result = self.search.run(root, legal, self.transitions.expand, explore, self.model.value_range)
        return self.transitions.in_actions(result)._replace(memory=self.model.memory)

    @contextlib.contextmanager
    def rooted(self, positions: Positions, explore: Exploration | None) -> Iterator[tuple[Array, Array]]:
        """`transitions` may be expanded within this."""
        try:
            yield self.transitions.root(positions, explore)
        finally:
            if isinstance(self.model, EnvModel):
                self.model.give_back()

    def reanalyse(self, request: ReanalysisRequest, explore: Exploration) -> Reanalysis:
        positions = request.positions
        if request.lead_up:
            positions = positions._replace(memory=self.model.core.memory_at_end(request.lead_up))
        result = self.decide(positions, explore)
        return Reanalysis(request.ids, result.policy, result.value)


def _concatenated(parts: list[SearchResult]) -> SearchResult:
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name, first in parts[0]._asdict().items()
        if first is not None
    }
    return SearchResult(**fields)
