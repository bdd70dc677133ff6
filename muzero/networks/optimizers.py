"""The choice of optimiser."""

from typing import Any

import torch
from torch import Tensor, nn

from muzero.config.settings import LearnerSettings


def make_optimizer(
    parameters: list[nn.Parameter], hidden: list[nn.Parameter], settings: LearnerSettings
) -> torch.optim.Optimizer:
    usual_decay = 1e-4 if settings.optimizer in ("adam", "sgd") else 0.05
    decay = usual_decay if settings.weight_decay is None else settings.weight_decay
    options: dict[str, Any] = {"lr": settings.learning_rate, "weight_decay": decay}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(parameters, momentum=settings.momentum, **options)
    options |= {"betas": (settings.momentum, 0.999), "fused": True}
    if settings.optimizer == "muon":
        others = [parameter for parameter in parameters if not any(parameter is each for each in hidden)]
        return Muon([{"params": others}, {"params": hidden}], **options)
    return (torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam)(parameters, **options)


class Muon(torch.optim.AdamW):
    """AdamW on the first group; on the second, momentum made orthogonal (Jordan et al. 2024).

    torch's own Muon takes no convolutions, and works in bfloat16, which most CPUs emulate slowly.
    """

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group = self.param_groups[1]
        for weight in (each for each in group["params"] if each.grad is not None):
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
            momentum.lerp_(weight.grad, 1 - group["betas"][0])
            direction = orthogonalised(weight.grad.lerp(momentum, group["betas"][0]).flatten(1))
            # This scale gives the entries about the size of AdamW's steps, so one rate serves both.
            step_size = group["lr"] * 0.2 * max(direction.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                direction.view(weight.shape), alpha=step_size
            )
            weight.grad = None  # so that AdamW passes over it
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
