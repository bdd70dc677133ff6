"""One gradient step on an Example, in plain torch."""

import torch
from torch import Tensor

from muzero.agents.muzero.extra_losses import Clock, ExtraLosses, Unroll
from muzero.agents.muzero.loss import Example, unrolled_loss
from muzero.agents.muzero.model import WorldModel
from muzero.config.settings import LearnerSettings
from muzero.learning.data_parallel import Peers
from muzero.learning.optimizers import Optimizer


class GradientStep:
    def __init__(
        self,
        model: WorldModel,
        extra_losses: ExtraLosses,
        optimizer: Optimizer,
        settings: LearnerSettings,
        precision: torch.autocast,
    ) -> None:
        self._model, self._extra_losses, self._optimizer = model, extra_losses, optimizer
        self._settings, self._precision, self._peers = settings, precision, Peers()
        self.clock = Clock()

    def __call__(self, rates: Tensor, *fields: Tensor) -> dict[str, Tensor]:
        """The value errors and the metrics, from the optimiser's rates and a flat Example."""
        example = Example.from_flat(fields)
        with self._precision:
            loss = unrolled_loss(self._model, example, self._settings)
            extra = self._extra_losses(Unroll(loss.latents, loss.example, self._model, self.clock))
        extra = {name: term / self._peers.count for name, term in extra.items()}  # learners' terms are summed
        total = sum(extra.values(), loss.total)
        self._optimizer.differentiate(total)
        self._peers.all_reduce(self._optimizer.gradient)
        return {
            "value_errors": loss.value_errors,
            "loss": total.detach(),
            **{f"{name}_loss": term.detach() for name, term in (loss.terms | extra).items()},
            **{name: each / self._peers.count for name, each in loss.measures.items()},
            "gradient_norm": self._optimizer.step(rates),
        }
