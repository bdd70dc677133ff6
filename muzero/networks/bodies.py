"""The two shapes of network: a vector latent with dense layers, and a grid latent with convolutions."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from muzero.config.settings import ModelSettings
from muzero.errors import InputError
from muzero.networks.layers import ActionEmbedding, Controls, Conv, Residual
from muzero.ops.actions import choice_counts
from muzero.records import EnvSpec
from muzero.usercode.importing import import_object

_HEAD_CHANNELS = 16
_LARGEST_IMAGE_GRID = 8


class Body(NamedTuple):
    stem: nn.Module  # observation -> stem_shape, where past actions are added
    stem_shape: tuple[int, ...]
    torso: nn.Module  # -> latent_shape
    latent_shape: tuple[int, ...]
    dynamics: "Dynamics"  # (latent, action) -> (next latent, features of the move)
    move_neck: nn.Module  # features of the move -> [B, hidden]
    state_neck: nn.Module  # latent -> [B, hidden]


def _normalise(channels: int) -> nn.Module:
    return nn.LayerNorm(channels, elementwise_affine=False)


def _dense_blocks(width: int, count: int) -> list[nn.Module]:
    return [Residual(nn.Linear(width, width), nn.Linear(width, width)) for _ in range(count)]


def _conv_blocks(channels: int, count: int) -> list[nn.Module]:
    return [Residual(Conv(channels, channels), Conv(channels, channels)) for _ in range(count)]


class Dynamics(nn.Module):
    def __init__(
        self,
        latent: int,
        width: int,
        action: nn.Module,
        outcome: ActionEmbedding | None,
        blocks: list[nn.Module],
        residual: bool,
    ) -> None:
        super().__init__()
        self.state = nn.Linear(latent, width)
        self.action, self.outcome = action, outcome
        self.blocks = nn.Sequential(nn.ReLU(inplace=True), *blocks)
        self.change = nn.Linear(width, latent)
        self.normalise = _normalise(latent)
        self.residual = residual

    def forward(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """With chance, a step has either an action or, in the last column, an outcome."""
        cause = self.action(action)
        return self.moved(latent, cause + self.outcome(action) if self.outcome else cause)

    def moved(self, latent: Tensor, cause: Tensor) -> tuple[Tensor, Tensor]:
        features = self.blocks(self.state(latent) + cause)
        change = self.change(features)
        return self.normalise(latent + change if self.residual else change), features


def _embedding(spec: EnvSpec, shape: tuple[int, ...], scale: float) -> nn.Module:
    if not spec.controls:
        counts = choice_counts(spec)
        return ActionEmbedding(max(counts), shape, len(counts), scale / math.sqrt(len(counts)))
    layer = nn.Linear(len(spec.controls), math.prod(shape))
    nn.init.normal_(layer.weight, std=scale / math.sqrt(len(spec.controls)))
    return nn.Sequential(Controls(len(spec.controls)), layer, nn.Unflatten(1, shape))


def _outcomes(settings: ModelSettings, spec: EnvSpec, shape: tuple[int, ...]) -> ActionEmbedding | None:
    codes = settings.chance_codes
    return ActionEmbedding(codes, shape, scale=0.2, first=math.prod(spec.action_shape)) if codes > 1 else None


def _grid_actions(spec: EnvSpec, height: int, width: int, channels: int) -> nn.Module:
    """A few learned planes for each action, which a layer shared by all cells then reads."""
    planes = _embedding(spec, (height, width, 4), 1.0 if spec.action_shape else 0.1)
    if not spec.action_shape:
        table = planes.get_parameter("table").data[1:].view(spec.num_actions, height, width, -1)
        table[..., 0] += 3 * _action_planes(spec.num_actions, height, width)
    return nn.Sequential(planes, nn.Linear(4, channels))


def _action_planes(num_actions: int, height: int, width: int) -> Tensor:
    """A first guess at where each action acts: on its cell, on its column, or everywhere."""
    if num_actions - height * width in (0, 1):  # the extra action is a pass
        return torch.eye(num_actions, height * width).view(-1, height, width)
    if num_actions == width:
        return torch.eye(width)[:, None].expand(-1, height, -1)
    return torch.linspace(-0.5, 0.5, num_actions)[:, None, None].expand(-1, height, width)


def load_torso(reference: str, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
    """A user's encoder, and the size of its output."""
    factory = import_object(reference)
    try:
        torso = factory(shape)
        output = torso.eval()(torch.zeros(2, *shape))
        _, size = output.shape
    except Exception as error:
        raise InputError(
            f"model.torso '{reference}' must take the observation's shape, {shape}, and give a torch "
            f"module from [batch, *shape] to [batch, features]: {type(error).__name__}: {error}"
        ) from error
    return torso.train(), size


def mlp(settings: ModelSettings, spec: EnvSpec, shape: tuple[int, ...]) -> Body:
    latent, hidden = settings.latent, settings.hidden
    encoder, size = load_torso(settings.torso, shape) if settings.torso else (nn.Flatten(), math.prod(shape))
    blocks = _dense_blocks(hidden, settings.torso_blocks)
    return Body(
        stem=nn.Sequential(encoder, nn.Linear(size, hidden)),
        stem_shape=(hidden,),
        torso=nn.Sequential(nn.ReLU(inplace=True), *blocks, nn.Linear(hidden, latent), _normalise(latent)),
        latent_shape=(latent,),
        dynamics=Dynamics(
            latent,
            hidden,
            _embedding(spec, (hidden,), 0.5),
            _outcomes(settings, spec, (hidden,)),
            _dense_blocks(hidden, settings.dynamics_blocks),
            residual=True,
        ),
        move_neck=nn.Sequential(),
        state_neck=nn.Sequential(nn.Linear(latent, hidden), nn.ReLU(inplace=True)),
    )


def resnet(settings: ModelSettings, spec: EnvSpec, shape: tuple[int, ...]) -> Body:
    channels = settings.latent
    coarse = spec.kind != "board" and min(shape[:2]) >= 64
    padding = 0 if spec.kind == "image" else 3  # without it, up to three rows and columns go unread
    stem = nn.Sequential(Conv(shape[-1], channels, 8, 4, padding) if coarse else Conv(shape[-1], channels))
    while spec.kind != "board" and max(stem(torch.zeros(1, *shape)).shape[1:3]) > _LARGEST_IMAGE_GRID:
        stem.extend([nn.ReLU(), Conv(channels, channels, stride=2)])
    grid = tuple(stem(torch.zeros(1, *shape)).shape[1:])

    def neck() -> nn.Module:
        squeeze = [nn.Linear(channels, _HEAD_CHANNELS), nn.ReLU(), nn.Flatten()]
        return nn.Sequential(
            *squeeze, nn.Linear(grid[0] * grid[1] * _HEAD_CHANNELS, settings.hidden), nn.ReLU()
        )

    return Body(
        stem=stem,
        stem_shape=grid,
        torso=nn.Sequential(nn.ReLU(), *_conv_blocks(channels, settings.torso_blocks), _normalise(channels)),
        latent_shape=grid,
        # With two players the board turns to the other's view at each move, so little carries over.
        dynamics=Dynamics(
            channels,
            channels,
            _grid_actions(spec, *grid),
            _outcomes(settings, spec, grid),
            _conv_blocks(channels, settings.dynamics_blocks),
            residual=spec.num_players == 1,
        ),
        move_neck=neck(),
        state_neck=neck(),
    )
