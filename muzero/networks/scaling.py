"""Layers that bring observations to unit scale. Each gives float32, and learns its scale in `observe`."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from muzero.config.settings import EnvSettings
from muzero.ops import robust


def make_scaling(settings: EnvSettings, shape: tuple[int, ...], dtype: str) -> Standardise:
    # float32 would round away the small changes of a large number before it is centred.
    precision = torch.float64 if dtype == "float64" else torch.float32
    if settings.scaling == "robust" and not settings.observation_range:
        return RobustStandardise(shape, precision)
    if settings.scaling == "background" and not settings.observation_range:
        return SubtractBackground(shape, None, precision)
    return Standardise(shape[-1:], settings.observation_range, precision)


class Standardise(nn.Module):
    """One scale for each channel, from a given range or from a running mean and variance."""

    LIMIT = 10.0  # a feature that was constant so far would otherwise be unbounded

    mean: Tensor
    variance: Tensor
    gain: Tensor

    def __init__(
        self, shape: tuple[int, ...], known_range: tuple[float, float] | None, precision: torch.dtype
    ) -> None:
        super().__init__()
        low, high = known_range or (-1.0, 1.0)
        self.adaptive = known_range is None
        self.register_buffer("mean", torch.full(shape, (low + high) / 2, dtype=precision))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("gain", torch.full(shape, 2 / (high - low)))

    def observe(self, observations: Tensor, rate: float) -> None:
        if not self.adaptive:
            return
        precision = torch.float32 if observations.dtype == torch.uint8 else torch.float64  # images are large
        values = observations.reshape(-1, *self.mean.shape).to(precision, copy=True)
        mean = values.mean(0)
        shift = mean - self.mean
        spread = values.sub_(mean).square_().mean(0)
        self.variance.lerp_((spread + (1 - rate) * shift.square()).double(), rate)
        self.mean += rate * shift
        self._set_gain(self._spread(), roundings=84)

    def forward(self, x: Tensor) -> Tensor:
        return (x.to(self.mean.dtype) - self.mean).mul_(self.gain).clamp_(-self.LIMIT, self.LIMIT).float()

    def _spread(self) -> Tensor:
        return self.variance.sqrt()

    def _set_gain(self, spread: Tensor, roundings: float) -> None:
        """The floor keeps rounding in a constant feature from looking like signal."""
        self.gain.copy_(1 / (spread + roundings * torch.finfo(self.mean.dtype).eps * self.mean.abs() + 1e-20))


class SubtractBackground(Standardise):
    """A mean and a scale for each cell. What is seldom there then stands out, however small it is."""

    def _spread(self) -> Tensor:
        """The channel's share keeps a cell that has hardly changed from magnifying noise."""
        return (self.variance + self.variance.view(-1, self.mean.shape[-1]).mean(0)).sqrt()


class RobustStandardise(Standardise):
    """One scale for each feature, which outliers do not move.

    Beyond KNEE deviations the output grows as a logarithm, so that outliers stay under 10, yet distinct.
    """

    KNEE, LIMIT = 5.0, 1e7

    average: Tensor
    log_width: Tensor
    batches: Tensor

    def __init__(self, shape: tuple[int, ...], precision: torch.dtype) -> None:
        super().__init__(shape, None, precision)
        for name in ("average", "log_width", "batches"):
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    def observe(self, observations: Tensor, rate: float) -> None:
        shape, kept = self.mean.shape, (self.average, self.variance, self.log_width, self.batches)
        values = observations.reshape(-1, math.prod(shape)).cpu().numpy()
        moments = robust.updated(
            robust.Moments(*(each.flatten().cpu().numpy() for each in kept)), values, rate
        )
        centre, spread = moments.mean, np.sqrt(moments.variance)
        if len(shape) > 1:
            centre, spread = robust.shared_by_channel(moments, shape[-1])
        for tensor, array in zip((*kept, self.mean), (*moments, centre)):
            tensor.copy_(torch.from_numpy(array).view(shape))
        self._set_gain(torch.from_numpy(spread).view(shape).to(self.gain.device), roundings=2)

    def forward(self, x: Tensor) -> Tensor:
        scaled = super().forward(x)
        near = scaled.clamp(-self.KNEE, self.KNEE)
        return near + (4 * (scaled - near).abs()).log1p() / 4 * scaled.sign()
