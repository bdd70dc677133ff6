"""The distributions that a policy head's outputs stand for: a product of categoricals, or a Gaussian."""

import torch
from torch import Tensor

from muzero.ops.actions import START_STD, choice_counts
from muzero.records import EnvSpec


class Choices:
    def __init__(self, spec: EnvSpec) -> None:
        self._counts = list(choice_counts(spec))

    def cross_entropy(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(self._log_shares(outputs) * target).sum(-1)

    def _log_shares(self, outputs: Tensor) -> Tensor:
        if len(self._counts) == 1:
            return outputs.log_softmax(-1)
        return torch.cat([part.log_softmax(-1) for part in outputs.split(self._counts, -1)], -1)


class Gaussian:
    def __init__(self, min_std: float) -> None:
        self._min_std = min_std

    def cross_entropy(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Times the deviation (Seitzer et al. 2022), or a narrow policy's gradient would swamp the rest."""
        (mean, std), (wanted, variance) = self._moments(outputs), target.chunk(2, -1)
        surprise = (std / self._min_std).log() + (variance + (wanted - mean).square()) / (2 * std.square())
        return (surprise * std.detach() * (variance > 0)).sum(-1)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = outputs.float().chunk(2, -1)
        return mean, self._min_std + START_STD * spread.exp()


def distribution_for(spec: EnvSpec, min_std: float) -> Choices | Gaussian:
    return Gaussian(min_std) if spec.controls else Choices(spec)
