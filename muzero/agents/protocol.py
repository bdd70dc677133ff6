"""What workers know of an algorithm."""

from typing import Protocol

import numpy as np

from muzero.records import (
    Array,
    Batch,
    Positions,
    Priorities,
    Reanalysis,
    ReanalysisRequest,
    SearchResult,
    Segment,
    State,
    Weights,
)
from muzero.replay.store import Store
from muzero.search import Exploration


class Policy(Protocol):
    def load(self, weights: Weights) -> None: ...

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        """Without `explore`, the best actions, with no randomness."""

    def entropy(self, policy: Array) -> Array:
        """In nats, of each row of a result's `policy`."""


class Trainer(Protocol):
    step: int

    def update(self, batches: list[Batch]) -> list[tuple[Priorities, dict[str, float]]]: ...

    def weights(self) -> Weights: ...

    def state_dict(self) -> State: ...

    def load_state_dict(self, state: State) -> None: ...


class Memory(Protocol):
    store: Store

    def add(self, segment: Segment) -> None: ...

    def sample(self, training_step: int, rng: np.random.Generator) -> Batch: ...

    def request_reanalysis(self, env_steps: int, rng: np.random.Generator) -> ReanalysisRequest | None: ...

    def write_back(self, reanalysis: Reanalysis) -> None: ...
