"""The learner's passes that need no gradient, such as bootstrap values."""

import numpy as np
import torch
from torch import Tensor

from muzero.agents.inference import Inference
from muzero.agents.models import make_plan
from muzero.agents.muzero.model import WorldModel
from muzero.config import Config
from muzero.records import EnvSpec, Positions, Weights


class NoGradPass:
    """A method of the model, in eval mode, on the weights as of the last `refresh`.

    On one core it runs as search's inference does, which keeps each sample's work in the cache.
    """

    def __init__(self, model: WorldModel, method: str, config: Config, spec: EnvSpec) -> None:
        self._model, self._method, self._fast = model, method, None
        may_be_fast = config.accelerate and config.learner.threads == 1 and next(model.parameters()).is_cpu
        if may_be_fast and (plan := make_plan(config, spec, method)).initial:
            names = {name for operation in plan.initial.operations for name in operation.parameters}
            paths = {name: name.rpartition(".") for name in names}
            self._sources = {
                name: (model.get_submodule(owner), own) for name, (owner, _, own) in paths.items()
            }
            self._fast = Inference(config, spec, self._weights()._replace(plan=plan), 0)

    def refresh(self) -> None:
        if self._fast:
            self._fast.load(self._weights())

    @torch.no_grad()
    def __call__(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        """The first of the method's results, with each sample flattened."""
        if self._fast:
            legal = np.empty((len(observation), 0))
            self._fast.initial(Positions(observation.numpy(), past_actions.numpy(), legal))
            return torch.from_numpy(self._fast.root_states())
        was_training = self._model.training
        try:
            return getattr(self._model.eval(), self._method)(observation, past_actions)[0].flatten(1)
        finally:
            self._model.train(was_training)

    def _weights(self) -> Weights:
        """Looked up each time, since a module may replace a buffer."""
        return Weights(0, {name: getattr(*source).detach().numpy() for name, source in self._sources.items()})
