"""Actions and chance codes as arrays that a dynamics network can add to its features."""

import math

import torch
from torch import Tensor, nn

from muzero.networks.layers import ActionEmbedding, Controls
from muzero.ops.actions import choice_counts
from muzero.records import EnvSpec


def make_action_embedding(spec: EnvSpec, shape: tuple[int, ...]) -> nn.Module:
    """For a grid, a few learned planes for each action, which a layer shared by all cells then reads."""
    if len(shape) == 1:
        return _embedding(spec, shape, 0.5)
    height, width, channels = shape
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


def _action_planes(num_actions: int, height: int, width: int) -> Tensor:
    """A first guess at where each action acts: on its cell, on its column, or everywhere."""
    if num_actions - height * width in (0, 1):  # the extra action is a pass
        return torch.eye(num_actions, height * width).view(-1, height, width)
    if num_actions == width:
        return torch.eye(width)[:, None].expand(-1, height, -1)
    return torch.linspace(-0.5, 0.5, num_actions)[:, None, None].expand(-1, height, width)
