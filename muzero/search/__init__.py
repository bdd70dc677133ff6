"""Batched tree search over a model."""

from muzero.search.search import Exploration, Search

__all__ = ["Exploration", "Search"]
