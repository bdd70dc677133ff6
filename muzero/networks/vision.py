"""From a board, grid or image to a short vector: where things are, and a summary of the rest."""

import math

import torch
from torch import Tensor, nn

from muzero.networks.layers import Conv, zeroed

_SMALLEST_PICTURE, _MOST_CELLS = 64, 64
_SUMMARY_INPUTS = 100  # however many numbers the summary reads, an update moves it as if it read this many


class Keypoints(nn.Module):
    """For each channel of a grid, where it peaks and how high: a spatial softmax (Levine et al. 2016).

    The gap between two things is then a difference of two numbers, so what is learned in one place holds
    in all. A dense layer over the cells has to learn each pair of places apart.
    """

    EXTENT, PEAK_GAIN = 2.0, 0.3  # which bring places and heights to about unit size

    places: Tensor

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        rows, columns = (self.EXTENT * ((2 * torch.arange(side) + 1) / side - 1) for side in (height, width))
        places = torch.cartesian_prod(rows, columns, torch.ones(1))
        self.register_buffer("places", places.T.contiguous(), persistent=False)  # [y x 1, cells]

    def forward(self, x: Tensor) -> Tensor:
        """[B, height, width, C] to [B, 3 C]: the rows, the columns, and the heights."""
        cells, largest = x.flatten(1, 2), x.detach().amax(1).amax(1, keepdim=True)  # twice is the faster
        moments, total = (self.places @ (cells - largest).exp()).split([2, 1], 1)
        peak = largest + (total / cells.shape[1]).log()
        return torch.cat([moments / total, self.PEAK_GAIN * peak], 1).flatten(1)


class GridReader(nn.Module):
    """Keypoints of the first convolution, beside a summary of every cell.

    The summary is narrow, begins at zero and learns slowly. Otherwise its noise drowns the keypoints.
    """

    def __init__(self, shape: tuple[int, ...], filters: int) -> None:
        super().__init__()
        if min(shape[:2]) >= _SMALLEST_PICTURE:
            first, shape = _strided(shape, filters, size=4, stride=4)
        else:
            first, shape = Conv(shape[-1], filters), (*shape[:2], filters)
        self.first, self.keypoints = nn.Sequential(first, nn.ReLU()), Keypoints(*shape[:2])
        self.summary = nn.Sequential()
        while math.prod(shape[:2]) > _MOST_CELLS:
            layer, shape = _strided(shape, 2 * filters, size=3, stride=2)
            self.summary.extend([layer, nn.ReLU()])
        self.summary.extend([nn.Flatten(), zeroed(nn.Linear(math.prod(shape), filters))])
        self._gain = min(_SUMMARY_INPUTS / math.prod(shape), 1.0)

    def forward(self, x: Tensor) -> Tensor:
        features = self.first(x)
        return torch.cat([self.keypoints(features), self._gain * self.summary(features)], 1)


def make_reader(shape: tuple[int, ...], filters: int) -> tuple[nn.Module, int]:
    """From an observation to a vector, and that vector's size. With no filters, it is only flattened."""
    if filters and len(shape) == 3:
        return GridReader(shape, filters), 4 * filters
    return nn.Flatten(), math.prod(shape)


def _strided(shape: tuple[int, ...], channels: int, size: int, stride: int) -> tuple[Conv, tuple[int, ...]]:
    """A convolution with the least padding that reads every cell, and the shape that it gives."""
    sides = shape[:2]
    padding = next(
        each
        for each in range(size)
        if all((spare := side + 2 * each - size) >= 0 and spare % stride <= each for side in sides)
    )
    height, width = ((side + 2 * padding - size) // stride + 1 for side in sides)
    return Conv(shape[-1], channels, size, stride, padding), (height, width, channels)
