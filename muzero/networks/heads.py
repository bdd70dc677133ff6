"""Heads that predict a number whose scale is not known beforehand."""

import torch
from torch import Tensor, nn

from muzero.networks.layers import zeroed
from muzero.ops.support import unit_bins


class Expectation(nn.Module):
    bins: Tensor

    def __init__(self, bins: Tensor) -> None:
        super().__init__()
        self.register_buffer("bins", bins)

    def forward(self, logits: Tensor) -> Tensor:  # [B, bins] -> [B, 1]
        return (logits.softmax(-1) * self.bins).sum(-1, keepdim=True)  # a product would be in half precision


class Expectations(nn.Module):
    def __init__(self, bins: Tensor) -> None:
        super().__init__()
        self.rows = nn.ModuleList(Expectation(row.clone()) for row in bins)

    def forward(self, logits: Tensor) -> Tensor:  # [B, bins] -> [B, rows]
        return torch.cat([row(logits) for row in self.rows], 1)


class Constant(nn.Module):
    def __init__(self, value: float) -> None:
        super().__init__()
        self.value = value

    def forward(self, like: Tensor) -> Tensor:
        return like.new_full((like.shape[0], 1), self.value)


class PopArt(nn.Module):
    """A number predicted in units that follow its targets (van Hasselt et al. 2016)."""

    mean: Tensor
    spread: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.layer = zeroed(nn.Linear(inputs, 1))
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("spread", torch.zeros(()))  # until a target is not zero

    def raw(self, scaled: Tensor) -> Tensor:
        return self.mean + self.spread * scaled

    def scaled(self, raw: Tensor) -> Tensor:
        return (raw - self.mean) / self.spread.clamp(min=1e-30)

    @torch.no_grad()
    def observe(self, targets: Tensor, rate: float) -> None:
        """Move the units towards those of the targets, and keep the predictions."""
        before, spread_before, shifts = self.mean.clone(), self.spread.clone(), (targets - self.mean).double()
        rate, shift = rate if self.spread else 1.0, shifts.mean()
        variance = (
            (1 - rate) * self.spread.double() ** 2 + rate * shifts.square().mean() - (rate * shift) ** 2
        )
        self.mean += rate * shift
        # Targets that are all alike would have their rounding learned.
        self.spread.copy_(torch.maximum(variance.clamp(min=0).sqrt(), 0.05 * self.mean.abs()))
        self.layer.weight *= spread_before / self.spread.clamp(min=1e-30)
        self.layer.bias.copy_(self.scaled(before + spread_before * self.layer.bias))


class TwoHotHead(nn.Module):
    """A number predicted as a two-hot distribution over bins, whose range grows to hold every target.

    Targets are split between bins by their raw values, so the expectation is unbiased.
    """

    HEADROOM = 1.5

    limit: Tensor

    def __init__(self, inputs: int, bins: int, limit: float = 0.0, seats: int = 0) -> None:
        """With `seats`, it predicts a number for each."""
        super().__init__()
        self.logits = zeroed(nn.Linear(inputs, bins * max(seats, 1)))
        self._by_seat = (seats, bins) if seats else None
        self.expectation = Expectation(limit * torch.from_numpy(unit_bins(bins)))
        self.register_buffer("limit", torch.tensor(float(limit)))

    def forward(self, features: Tensor) -> Tensor:
        return self.mean(self.logits(features))

    def mean(self, logits: Tensor) -> Tensor:
        """[B, seats or 1]"""
        if self._by_seat:
            return self.expectation(logits.unflatten(-1, self._by_seat)).flatten(1)
        return self.expectation(logits)

    @torch.no_grad()
    def cover(self, largest: float) -> None:
        """Widen the bins if a target of this size lies outside them, and keep the predictions."""
        limit = float(self.limit)
        if largest <= max(limit, 1e-30):
            return
        old = self.expectation.bins
        new = self.HEADROOM * largest * torch.from_numpy(unit_bins(len(old))).to(old)
        if limit:
            # Each old bin joins the nearest new one, which takes on the mean of their logits.
            nearest = (old[:, None] - new).abs().argmin(1)
            members = torch.nn.functional.one_hot(nearest, len(new)).T.to(old)
            counts = members.sum(1)
            merge = members / counts.clamp(min=1)[:, None]
            merge[counts == 0] = 1 / len(old)
            for weight, bias in zip(self.logits.weight.split(len(old)), self.logits.bias.split(len(old))):
                weight.copy_(merge @ weight)
                bias.copy_(merge @ bias + counts.clamp(min=0.01).log())
        else:  # every target so far was zero
            zeroed(self.logits)
        old.copy_(new)
        self.limit.copy_(new[-1])

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy to the two bins around each target; over seats, its mean."""
        if self._by_seat:
            return self._cross_entropy(logits.unflatten(-1, self._by_seat), targets).mean(-1)
        return self._cross_entropy(logits, targets)

    def _cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        bins = self.expectation.bins
        upper = torch.bucketize(targets, bins).clamp_(1, len(bins) - 1)
        low, high = bins[upper - 1], bins[upper]
        upper_weight = (targets - low) / (high - low).clamp_(min=1e-36)
        picked = logits.log_softmax(-1).gather(-1, torch.stack([upper - 1, upper], -1))
        return (picked * torch.stack([upper_weight - 1, -upper_weight], -1)).sum(-1)
