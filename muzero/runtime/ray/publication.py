"""Weights on Ray. The learner puts them once, and actors get a reference with their next job.

So each node fetches them once, and they pass through no other actor.
"""

import pickle
from typing import Any, NamedTuple

import ray

from muzero.records import Weights


class Publication(NamedTuple):
    training_step: int
    reference: Any  # to the arrays and the pickled plan

    def fetch(self, with_plan: bool = True) -> Weights:
        """The arrays are read-only, and hold their place in Ray's object store."""
        arrays, plan = ray.get(self.reference)
        return Weights(self.training_step, arrays, pickle.loads(plan) if with_plan else None)


class Publisher:
    def __init__(self) -> None:
        self._plan = b""  # it never changes, and is slow to pickle

    def put(self, weights: Weights) -> Publication:
        self._plan = self._plan or pickle.dumps(weights.plan)
        return Publication(weights.training_step, ray.put((weights.arrays, self._plan)))
