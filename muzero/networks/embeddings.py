"""Actions and chance codes as arrays that a dynamics network can add to its features."""

import math

import torch
from torch import Tensor, nn

from muzero.networks.layers import ActionEmbedding, Controls
from muzero.ops.actions import choice_counts
from muzero.ops.boards import action_places
from muzero.records import EnvSpec


def make_action_embedding(spec: EnvSpec, shape: tuple[int, ...], layout: str | None = None) -> nn.Module:
    """For a grid, a few learned planes for each action, which a layer shared by all cells then reads."""
    if len(shape) == 1:
        return _embedding(spec, shape, 0.5)
    height, width, channels = shape
    if layout:
        marks = _marks(layout, spec.num_actions, height, width)
        embedding = ActionEmbedding(spec.num_actions, (height, width, marks.shape[-1]), scale=0.1)
        embedding.table.data[1:] += 3 * marks.flatten(1)
        return nn.Sequential(embedding, nn.Linear(marks.shape[-1], channels))
    planes = _embedding(spec, (height, width, 4), 1.0 if spec.action_shape else 0.1)
    if not spec.action_shape:
        table = planes.get_parameter("table").data[1:].view(spec.num_actions, height, width, -1)
        table[..., 0] += 3 * _action_planes(spec.num_actions, height, width)
    return nn.Sequential(planes, nn.Linear(4, channels))


def make_chance_embedding(spec: EnvSpec, codes: int, shape: tuple[int, ...]) -> ActionEmbedding:
    """It reads the column after the action's own."""
    return ActionEmbedding(codes, shape, scale=0.2, first=math.prod(spec.action_shape))


def _embedding(spec: EnvSpec, shape: tuple[int, ...], scale: float) -> nn.Module:
    if not spec.controls:
        counts = choice_counts(spec)
        return ActionEmbedding(max(counts), shape, len(counts), scale / math.sqrt(len(counts)))
    layer = nn.Linear(len(spec.controls), math.prod(shape))
    nn.init.normal_(layer.weight, std=scale / math.sqrt(len(spec.controls)))
    return nn.Sequential(Controls(len(spec.controls)), layer, nn.Unflatten(1, shape))


def _marks(layout: str, actions: int, height: int, width: int) -> Tensor:
    """[A, cells, planes] a code for each action's kind, at its cells."""
    cells, kinds = map(torch.from_numpy, action_places(layout, actions, height, width) or ())
    count = int(kinds.max()) + 1
    codes = torch.eye(4) if count <= 4 else nn.functional.normalize(torch.randn(count, 8))
    marks = torch.zeros(actions, height * width + 1, codes.shape[1])  # the last is for place -1
    marks[torch.arange(actions)[:, None], cells] = codes[kinds, None]
    return marks[:, :-1]


def _action_planes(num_actions: int, height: int, width: int) -> Tensor:
    """A first guess at where each action acts: on its cell, on its column, or everywhere."""
    if num_actions - height * width in (0, 1):  # the extra action is a pass
        return torch.eye(num_actions, height * width).view(-1, height, width)
    if num_actions == width:
        return torch.eye(width)[:, None].expand(-1, height, -1)
    return torch.linspace(-0.5, 0.5, num_actions)[:, None, None].expand(-1, height, width)
