"""A copy of the model from a few updates ago, whose values end the n-step returns."""

import copy
from typing import Any

import torch
from torch import Tensor

from muzero.agents.muzero.model import WorldModel
from muzero.agents.muzero.no_grad import NoGradPass
from muzero.config import Config
from muzero.records import Array, EnvSpec


class TargetNetwork:
    def __init__(self, model: WorldModel, config: Config, spec: EnvSpec) -> None:
        self._source, self.model = model, copy.deepcopy(model).eval()
        methods = ("propose", "evaluate") if model.action_value else ("bootstrap",)
        self._pass = NoGradPass(self.model, config, spec, *methods)

    def catch_up(self) -> None:
        self.model.load_state_dict(self._source.state_dict())
        self._pass.refresh()

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.model.load_arrays(arrays)
        self._pass.refresh()

    @torch.no_grad()
    def bootstraps(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The positions' latents; and [M, 1] their values, or else action values of draws from the policy."""
        model, draw = self.model, self.model.distribution.draw
        if not model.core:
            latent, outputs = self._pass.first(batch.bootstrap_observation, batch.bootstrap_past_actions)
            if model.action_value:
                return latent, self._pass.then(draw(outputs, batch.bootstrap_noise))
            return latent, outputs
        latent = model.read(batch.sequences)[1][batch.bootstrap_cell]
        features = model.state_neck(latent)
        if model.action_value:
            return latent, model.action_value(latent, draw(model.policy(features), batch.bootstrap_noise))
        return latent, model.value(features)
