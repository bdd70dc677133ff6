"""Layers. Channels are always the last axis."""

import torch
from torch import Tensor, nn

from muzero.config.settings import ModelSettings


def zeroed[Layer: nn.Linear | nn.Conv2d](layer: Layer) -> Layer:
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
        rows = _rows_of(self.table, lines.flatten())
        if len(self.slots) == 1:
            return rows.view(-1, *self.shape)
        return rows.view(-1, len(self.slots), *self.shape).sum(1)


class Categories(nn.Module):
    """For each cell of a grid of whole numbers, the sum of a learned vector for each channel's value."""

    offsets: Tensor

    def __init__(self, bounds: tuple[int, int], channels: int, width: int) -> None:
        super().__init__()
        self.low, self.count = bounds[0], bounds[1] - bounds[0] + 1
        self.table = nn.Parameter(torch.randn(channels * self.count, width) / channels**0.5)
        self.register_buffer("offsets", self.count * torch.arange(channels), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        lines = self.classes(values) + self.offsets
        rows = _rows_of(self.table, lines.movedim(-1, 0).flatten())
        return rows.view(len(self.offsets), *values.shape[:-1], self.table.shape[1]).sum(0)

    def classes(self, values: Tensor) -> Tensor:
        return (values.float() - self.low).clamp(0, self.count - 1).long()


class Gather(nn.Module):
    """Each sample is a list of runs of `size` numbers. Run i of the result is the sum of those at places[i].

    Place -1 means none.
    """

    places: Tensor

    def __init__(self, places: Tensor, shape: tuple[int, ...], size: int = 1) -> None:
        super().__init__()
        self.shape, self.size = shape, size
        self.register_buffer("places", places, persistent=False)
        self._is_plain = places.shape[1] == 1 and bool((places >= 0).all())

    def forward(self, x: Tensor) -> Tensor:
        runs, places = x.reshape(len(x), -1, self.size), self.places
        lines = places.flatten().clamp(min=0)
        picked = runs[:, lines] if x.is_cuda else runs.index_select(1, lines)  # see `_rows_of`
        if not self._is_plain:
            picked = (picked.unflatten(1, places.shape) * (places >= 0)[..., None]).sum(2)
        return picked.reshape(-1, *self.shape)


def _rows_of(table: Tensor, lines: Tensor) -> Tensor:
    """index_select is the faster on a CPU. On CUDA its gradient is summed in no fixed order."""
    return nn.functional.embedding(lines, table) if table.is_cuda else table.index_select(0, lines)


class Controls(nn.Module):
    """The columns of an action that are continuous."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, actions: Tensor) -> Tensor:
        return actions[:, : self.count]


class MinMax(nn.Module):
    """Scales each sample's latent to lie from 0 to 1, as in MuZero's appendix G."""

    EPSILON = 1e-5

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(1)
        low, high = flat.amin(1, keepdim=True), flat.amax(1, keepdim=True)
        return ((flat - low) / (high - low + self.EPSILON)).view(x.shape)


def latent_norm(settings: ModelSettings) -> nn.Module:
    return (
        MinMax()
        if settings.latent_norm == "min-max"
        else nn.LayerNorm(settings.latent, elementwise_affine=False)
    )


def dense_blocks(width: int, count: int) -> list[nn.Module]:
    return [Residual(nn.Linear(width, width), nn.Linear(width, width)) for _ in range(count)]


def conv_blocks(channels: int, count: int) -> list[nn.Module]:
    return [Residual(Conv(channels, channels), Conv(channels, channels)) for _ in range(count)]
