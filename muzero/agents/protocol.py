"""What workers know of an algorithm, beside training.py's Trainer."""

from typing import Protocol

import numpy as np

from muzero.records import (
    Positions,
    Reanalysis,
    ReanalysisRequest,
    SearchResult,
    Segment,
    TrainingBatch,
    Weights,
)
from muzero.replay.store import Store
from muzero.search import Exploration


class Policy(Protocol):
    def load(self, weights: Weights) -> None: ...

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        """Without `explore`, the best actions, with no randomness."""


class Memory(Protocol):
    store: Store

    @property
    def can_sample(self) -> bool: ...

    def add(self, segment: Segment) -> None: ...

    def sample(self, training_step: int, rng: np.random.Generator) -> TrainingBatch: ...

    def request_reanalysis(self, env_steps: int, rng: np.random.Generator) -> ReanalysisRequest | None: ...

    def write_back(self, reanalysis: Reanalysis) -> None: ...
