"""A copy of the model from a few updates ago, whose values end the n-step returns."""

import copy
import functools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from muzero.agents.muzero.model import WorldModel
from muzero.agents.muzero.no_grad import NoGradPass
from muzero.config import Config
from muzero.jobs.helper import Helper
from muzero.records import Array, Batch, EnvSpec

type Bootstraps = tuple[Tensor, Tensor]


class TargetNetwork:
    def __init__(
        self, model: WorldModel, config: Config, spec: EnvSpec, helper: Helper | None = None
    ) -> None:
        self._source, self.model = model, copy.deepcopy(model).eval()
        methods = ("propose", "evaluate") if model.action_value else ("bootstrap",)
        self._passes = deque([NoGradPass(self.model, config, spec, *methods)])  # those not in use
        self._helper = helper if self._passes[0].is_fast else None
        if self._helper:
            self._passes.append(self._passes[0].twin())
        self._ahead: dict[int, Callable[[], Bootstraps]] = {}  # by the id of each batch

    def catch_up(self) -> None:
        self.model.load_state_dict(self._source.state_dict())
        self._refresh()

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.model.load_arrays(arrays)
        self._refresh()

    def look_ahead(self, batches: Sequence[Batch]) -> None:
        """Let the helper begin on these. Their bootstraps must be taken before the weights change."""
        for batch in batches:
            if self._helper and len(batch.bootstrap_observation) and id(batch) not in self._ahead:
                self._ahead[id(batch)] = self._helper.start(functools.partial(self._of_arrays, batch))

    def bootstraps(self, batch: Batch, tensors: Any) -> Bootstraps:
        """The positions' latents; and [M, 1] their values, or else action values of draws from the policy."""
        begun = self._ahead.pop(id(batch), None)
        return begun() if begun else self._of_tensors(tensors)

    def _refresh(self) -> None:
        assert not self._ahead
        for each in self._passes:
            each.refresh()

    def _of_arrays(self, batch: Batch) -> Bootstraps:
        names = "bootstrap_observation", "bootstrap_past_actions", "bootstrap_noise"
        tensors: dict[str, Any] = {name: torch.tensor(getattr(batch, name)) for name in names}
        return self._of_tensors(batch._replace(**tensors))

    @torch.no_grad()
    def _of_tensors(self, batch: Any) -> Bootstraps:
        model, draw = self.model, self.model.distribution.draw
        if model.core:
            latent = model.read(batch.sequences)[1][batch.bootstrap_cell]
            features = model.state_neck(latent)
            if model.action_value:
                return latent, model.action_value(latent, draw(model.policy(features), batch.bootstrap_noise))
            return latent, model.value(features)
        mine = self._passes.pop()
        try:
            latent, outputs = mine.first(batch.bootstrap_observation, batch.bootstrap_past_actions)
            if model.action_value:
                outputs = mine.then(draw(outputs, batch.bootstrap_noise))
            return latent.clone() if self._helper else latent, outputs  # the pass reuses its latents' memory
        finally:
            self._passes.append(mine)
