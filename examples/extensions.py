"""Three ways to change the agent from a file of your own. docs/extending.md explains each.

muzero train --env cartpole --model.dynamics examples/extensions.py:GatedDynamics
muzero train --env cartpole --learner.extra-losses examples/extensions.py:InverseModel
muzero train --env MountainCar-v0 --self-play.reward-bonus examples/extensions.py:Novelty
"""

from collections import Counter

import numpy as np
import torch
from torch import Tensor, nn


class GatedDynamics(nn.Module):
    """The action is a GRU's input, and the latent its state."""

    def __init__(self, latent_size: int, action_size: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(action_size, latent_size)

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        return self.cell(action, latent)


def smoothness(unroll) -> Tensor:
    """Keeps successive latents near each other, with a weight that warms up."""
    weight = 0.1 * min(1.0, unroll.training_step / 100)
    return weight * (unroll.latents[1:] - unroll.latents[:-1]).square().mean()


class InverseModel(nn.Module):
    """Predicts each of two actions from the latents before and after it, with a head of its own."""

    def __init__(self, latent_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.head = nn.Linear(2 * latent_shape[-1], 2)

    def forward(self, unroll) -> Tensor:
        logits = self.head(torch.cat([unroll.latents[:-1], unroll.latents[1:]], -1))
        return nn.functional.cross_entropy(logits.flatten(0, 1), unroll.example.action.flatten())


class Novelty:
    """Pays for reaching observations that this actor has seldom seen."""

    def __init__(self) -> None:
        self.visits: Counter[bytes] = Counter()

    def __call__(
        self, observations: np.ndarray, actions: np.ndarray, next_observations: np.ndarray
    ) -> list[float]:
        cells = [observation.round(2).tobytes() for observation in next_observations]
        self.visits.update(cells)
        return [0.5 / self.visits[cell] ** 0.5 for cell in cells]
