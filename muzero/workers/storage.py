"""Holds the newest weights and their training step."""

from muzero.records import Weights


class Storage:
    def __init__(self) -> None:
        self._weights: Weights | None = None

    def publish(self, weights: Weights) -> None:
        if not self._weights or weights.training_step >= self._weights.training_step:
            self._weights = weights

    def fetch(self, newer_than: int = -1) -> Weights | None:
        return self._weights if self._weights and self._weights.training_step > newer_than else None
