"""Batched tree search over a model. `plan` is the public interface: see docs/search.md."""

from muzero.search.planning import Plan, Root, Step, plan
from muzero.search.policies import Exploration
from muzero.search.search import Search

__all__ = ["Exploration", "Plan", "Root", "Search", "Step", "plan"]
