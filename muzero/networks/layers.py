"""Layers. Channels are always the last axis."""

from typing import TypeVar

import torch
from torch import Tensor, nn

from muzero.ops.support import unit_bins

Layer = TypeVar("Layer", bound=nn.Linear | nn.Conv2d)


def zeroed(layer: Layer) -> Layer:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class Conv(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int, size: int = 3, stride: int = 1, padding: int = 1) -> None:
        super().__init__(inputs, outputs, size, stride, padding)
        nn.init.kaiming_uniform_(self.weight, nonlinearity="relu")
        self.weight.data = self.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Residual(nn.Module):
    """Starts as the identity on rectified input, so a stack of them needs no normalisation."""

    def __init__(self, first: nn.Linear | Conv, second: nn.Linear | Conv) -> None:
        super().__init__()
        self.branch = nn.Sequential(first, nn.ReLU(isinstance(first, nn.Linear)), zeroed(second))
        self.activation = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x + self.branch(x))


class ActionEmbedding(nn.Module):
    """The sum of one learned array of `shape` for each of `slots` actions, from column `first` on.

    Action -1 means none.
    """

    offsets: Tensor

    def __init__(
        self, num_actions: int, shape: tuple[int, ...], slots: int = 1, scale: float = 0.5, first: int = 0
    ) -> None:
        super().__init__()
        self.shape, self.slots = shape, range(first, first + slots)
        self.table = nn.Parameter(scale * torch.randn(slots * (num_actions + 1), *shape).flatten(1))
        self.register_buffer("offsets", 1 + (num_actions + 1) * torch.arange(slots), persistent=False)

    def forward(self, actions: Tensor) -> Tensor:
        lines = actions[:, self.slots.start : self.slots.stop].long() + self.offsets
        # index_select is the faster on a CPU. On CUDA its gradient is summed in no fixed order.
        table, lines = self.table, lines.flatten()
        rows = nn.functional.embedding(lines, table) if table.is_cuda else table.index_select(0, lines)
        if len(self.slots) == 1:
            return rows.view(-1, *self.shape)
        return rows.view(-1, len(self.slots), *self.shape).sum(1)


class Controls(nn.Module):
    """The columns of an action that are continuous."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, actions: Tensor) -> Tensor:
        return actions[:, : self.count]


class Expectation(nn.Module):
    bins: Tensor

    def __init__(self, bins: Tensor) -> None:
        super().__init__()
        self.register_buffer("bins", bins)

    def forward(self, logits: Tensor) -> Tensor:  # [B, bins] -> [B, 1]
        return (logits.softmax(-1) * self.bins).sum(-1, keepdim=True)  # a product would be in half precision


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
    """A number predicted as a distribution over bins, whose range grows to hold every target.

    Targets are split between bins by their raw values, so the expectation is unbiased.
    """

    HEADROOM = 1.5

    limit: Tensor

    def __init__(self, inputs: int, bins: int, limit: float = 0.0) -> None:
        super().__init__()
        self.logits = zeroed(nn.Linear(inputs, bins))
        self.expectation = Expectation(limit * torch.from_numpy(unit_bins(bins)))
        self.register_buffer("limit", torch.tensor(float(limit)))

    def forward(self, features: Tensor) -> Tensor:
        return self.expectation(self.logits(features))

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
            self.logits.weight.copy_(merge @ self.logits.weight)
            self.logits.bias.copy_(merge @ self.logits.bias + counts.clamp(min=0.01).log())
        else:  # every target so far was zero
            zeroed(self.logits)
        old.copy_(new)
        self.limit.copy_(new[-1])

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Cross-entropy to the two bins around each target."""
        bins = self.expectation.bins
        upper = torch.bucketize(targets, bins).clamp_(1, len(bins) - 1)
        low, high = bins[upper - 1], bins[upper]
        share = (targets - low) / (high - low).clamp_(min=1e-36)
        picked = logits.log_softmax(-1).gather(-1, torch.stack([upper - 1, upper], -1))
        return (picked * torch.stack([share - 1, -share], -1)).sum(-1)
