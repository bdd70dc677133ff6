"""The learner's passes that need no gradient, such as bootstrap values."""

import copy

import numpy as np
import torch
from torch import Tensor

from muzero.agents.inference import Inference
from muzero.agents.models import make_plan
from muzero.agents.muzero.model import WorldModel
from muzero.config import Config
from muzero.records import EnvSpec, Positions, Weights


class NoGradPass:
    """A method of the model, and perhaps one that goes on from it, in eval mode, as of the last `refresh`.

    On one core they run as search's inference does, which keeps each sample's work in the cache.
    """

    def __init__(
        self, model: WorldModel, config: Config, spec: EnvSpec, first: str, then: str | None = None
    ) -> None:
        self._model, self._first, self._then, self._fast = model, first, then, None
        if model.core or not (
            config.accelerate and config.learner.threads == 1 and next(model.parameters()).is_cpu
        ):
            return
        plan = make_plan(config, spec, first, then)
        if not plan.refusals:
            operations = [each for part in (plan.initial, plan.recurrent) if part for each in part.operations]
            paths = {name: name.rpartition(".") for each in operations for name in each.parameters}
            self._sources = {
                name: (model.get_submodule(owner), own) for name, (owner, _, own) in paths.items()
            }
            self._make = lambda: Inference(config, spec, self._weights()._replace(plan=plan), int(bool(then)))
            self._fast = self._make()

    @property
    def is_fast(self) -> bool:
        return bool(self._fast)

    def twin(self) -> NoGradPass:
        """A fast one with memory of its own, for another thread."""
        twin = copy.copy(self)
        twin._fast = self._make()
        return twin

    def refresh(self) -> None:
        if self._fast:
            self._fast.load(self._weights())

    def first(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The method's two results, with each sample flattened."""
        if self._fast:
            legal = np.empty((len(observation), 0))
            outputs = self._fast.initial(Positions(observation.numpy(), past_actions.numpy(), legal))
            return torch.from_numpy(self._fast.root_states()), torch.from_numpy(outputs)
        self._state, plain_outputs = self._plain(self._first, observation, past_actions)
        return self._state.flatten(1), plain_outputs

    def then(self, action: Tensor) -> Tensor:
        """The outputs of the second method, from the states that `first` last gave."""
        assert self._then
        if self._fast:
            return torch.from_numpy(self._fast.expand(np.zeros(len(action), np.int64), action.numpy(), 1))
        return self._plain(self._then, self._state, action)[1]

    @torch.no_grad()
    def _plain(self, method: str, source: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        was_training = self._model.training
        try:
            return getattr(self._model.eval(), method)(source, actions)
        finally:
            self._model.train(was_training)

    def _weights(self) -> Weights:
        """Looked up each time, since a module may replace a buffer."""
        return Weights(0, {name: getattr(*source).detach().numpy() for name, source in self._sources.items()})
