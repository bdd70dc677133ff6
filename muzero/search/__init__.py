"""Batched tree search over a model."""

from muzero.search.policies import Exploration
from muzero.search.search import Search

__all__ = ["Exploration", "Search"]
