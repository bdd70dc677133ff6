"""The distributions that a policy head's outputs stand for: a product of categoricals, or a Gaussian."""

import itertools
import math

import torch
from torch import Tensor, nn

from muzero.ops.actions import choice_counts, control_limits, gaussian_std
from muzero.records import EnvSpec

_ILLEGAL = -1e9  # a logit; -inf would make the entropy's gradient NaN
_MOST_SPREAD = 1.0  # a deviation of 1.6, where the bounds are -1 and 1


class Categorical:
    def __init__(self, spec: EnvSpec) -> None:
        self._counts = list(choice_counts(spec))

    def cross_entropy(self, outputs: Tensor, target: Tensor) -> Tensor:
        return -(self._log_probs(outputs) * target).sum(-1)

    def log_prob_and_entropy(self, outputs: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The actions' log-probabilities, and the entropy."""
        log_probs = self._log_probs(outputs.masked_fill(~legal, _ILLEGAL))
        return self._picked(log_probs, action), -(log_probs.exp() * log_probs).sum(-1)

    def log_prob(self, policy: Tensor, action: Tensor) -> Tensor:
        """Under a policy as a SearchResult has it."""
        return self._picked(policy.clamp(min=1e-30).log(), action)

    def excess(self, outputs: Tensor) -> Tensor | float:
        return 0.0

    def draw(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """[B, parts] choices, given Gumbel noise for each logit."""
        return torch.stack([part.argmax(-1) for part in (outputs + noise).split(self._counts, -1)], -1)

    def _picked(self, log_probs: Tensor, action: Tensor) -> Tensor:
        starts = action.new_tensor([0, *itertools.accumulate(self._counts[:-1])])
        return log_probs.gather(-1, action.view(*log_probs.shape[:-1], -1) + starts).sum(-1)

    def _log_probs(self, outputs: Tensor) -> Tensor:
        if len(self._counts) == 1:
            return outputs.log_softmax(-1)
        return torch.cat([part.log_softmax(-1) for part in outputs.split(self._counts, -1)], -1)


class Gaussian(nn.Module):
    limits: Tensor

    def __init__(self, spec: EnvSpec, min_std: float) -> None:
        super().__init__()
        self._min_std = min_std
        self.register_buffer("limits", torch.from_numpy(control_limits(spec)), persistent=False)

    def cross_entropy(self, outputs: Tensor, target: Tensor) -> Tensor:
        """Times the deviation (Seitzer et al. 2022), or a narrow policy's gradient would swamp the rest."""
        (mean, std), (wanted, variance) = self._moments(outputs), target.chunk(2, -1)
        negative_log_likelihood = (std / self._min_std).log() + (variance + (wanted - mean).square()) / (
            2 * std.square()
        )
        return (negative_log_likelihood * std.detach() * (variance > 0)).sum(-1)

    def log_prob_and_entropy(self, outputs: Tensor, legal: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        mean, std = self._moments(outputs)
        return _log_density(mean, std, action), _entropy(std)

    def entropy(self, outputs: Tensor) -> Tensor:
        return _entropy(self._moments(outputs)[1])

    def draw(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """Controls within their bounds, given normal noise for each."""
        mean, std = self._moments(outputs)
        return (mean + std * noise).clamp(*self.limits)

    def unclipped(self, outputs: Tensor, noise: Tensor) -> Tensor:
        """A draw to pull on. Its spread is capped, or a steep pull would outgrow `excess` exponentially."""
        mean, spread = outputs.float().chunk(2, -1)
        return mean + gaussian_std(spread.clamp(max=_MOST_SPREAD).exp(), self._min_std) * noise

    def log_prob(self, policy: Tensor, action: Tensor) -> Tensor:
        mean, variance = policy.chunk(2, -1)
        return _log_density(mean, variance.clamp(min=1e-12).sqrt(), action)

    def excess(self, outputs: Tensor) -> Tensor | float:
        """A penalty for straying to where every draw is clipped alike, and nothing more is learned."""
        mean, spread = outputs.chunk(2, -1)
        beyond = mean - mean.clamp(*self.limits)
        return (beyond.square() + spread.relu().square()).sum(-1)

    def _moments(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        mean, spread = outputs.float().chunk(2, -1)
        return mean, gaussian_std(spread.exp(), self._min_std)


def _entropy(std: Tensor) -> Tensor:
    return (std.log() + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


def _log_density(mean: Tensor, std: Tensor, action: Tensor) -> Tensor:
    return -(0.5 * ((action - mean) / std).square() + std.log() + 0.5 * math.log(2 * math.pi)).sum(-1)


def distribution_for(spec: EnvSpec, min_std: float) -> Categorical | Gaussian:
    return Gaussian(spec, min_std) if spec.controls else Categorical(spec)
