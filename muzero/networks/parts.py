"""Reading an observation's parts: each has its own scaling and its own convolutions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from muzero.config import Config
from muzero.config.settings import ModelSettings
from muzero.networks.layers import Categories
from muzero.networks.scaling import make_scaling
from muzero.networks.vision import make_reader
from muzero.ops.packing import unpacked
from muzero.records import PartSpec


def make_categories(
    settings: ModelSettings, bounds: tuple[int, int] | None, shape: tuple[int, ...]
) -> tuple[Categories | None, tuple[int, ...]]:
    """Also the shape that `with_categories` gives."""
    if not (bounds and settings.embedding):
        return None, shape
    return Categories(bounds, shape[-1], settings.embedding), (*shape[:-1], shape[-1] + settings.embedding)


def with_categories(scaled: Tensor, categories: nn.Module | None, raw: Tensor) -> Tensor:
    """The amounts stay too, so nothing is lost where the numbers were no categories."""
    return torch.cat([scaled, categories(raw)], -1) if categories else scaled


class Unpack(nn.Module):
    """From packed bytes to the parts; or from their numbers side by side, as accel and ONNX give them."""

    def __init__(self, parts: tuple[PartSpec, ...], frames: int) -> None:
        super().__init__()
        self._parts = parts
        self.shapes = [(*part.shape[:-1], part.shape[-1] * frames) for part in parts]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if x.dtype == torch.uint8:
            return tuple(unpacked(torch, x, self._parts))
        pieces = x.split(list(map(math.prod, self.shapes)), -1)
        return tuple(piece.unflatten(-1, shape) for piece, shape in zip(pieces, self.shapes))


class PartScaling(nn.Module):
    """From packed observations to their scaled parts, by name."""

    def __init__(self, config: Config, parts: tuple[PartSpec, ...]) -> None:
        super().__init__()
        self.unpack = Unpack(parts, config.env.stacked_frames)
        self.scalings, self.categories = nn.ModuleList(), nn.ModuleList()
        self.shapes: dict[str, tuple[int, ...]] = {}
        for part, shape in zip(parts, self.unpack.shapes):
            self.scalings.append(make_scaling(config.env.for_part(part.name), shape, part.dtype))
            categories, self.shapes[part.name] = make_categories(config.model, part.categories, shape)
            self.categories.append(categories or nn.Sequential())

    def observe(self, observations: Tensor, rate: float) -> None:
        scaling: Any
        for scaling, piece in zip(self.scalings, self.unpack(observations)):
            scaling.observe(piece, rate)

    def forward(self, observations: Tensor) -> dict[str, Tensor]:
        pieces = self.unpack(observations)
        return {
            name: with_categories(self.scalings[index](pieces[index]), self.categories[index], pieces[index])
            for index, name in enumerate(self.shapes)
        }


class PartStacks(nn.Module):
    """From the parts to one vector."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], filters: int) -> None:
        super().__init__()
        stacks, sizes = zip(*(make_reader(shape, filters) for shape in shapes.values()))
        self.stacks, self.size = nn.ModuleList(stacks), sum(sizes)

    def forward(self, parts: dict[str, Tensor]) -> Tensor:
        return torch.cat([stack(part) for stack, part in zip(self.stacks, parts.values())], -1)
