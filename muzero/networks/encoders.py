"""From observations to a latent state: a vector, or a grid."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from muzero.config import Config
from muzero.config.settings import ModelSettings
from muzero.errors import InputError
from muzero.networks.distributions import distribution_for
from muzero.networks.layers import ActionEmbedding, Conv, conv_blocks, dense_blocks, latent_norm
from muzero.networks.parts import PartScaling, PartStacks, make_categories, with_categories
from muzero.networks.scaling import make_scaling
from muzero.networks.vision import make_reader
from muzero.records import Array, EnvSpec
from muzero.usercode.importing import import_object

type Shapes = tuple[int, ...] | dict[str, tuple[int, ...]]  # of an observation, or of its parts by name
_NECK_CHANNELS = 16
_LARGEST_IMAGE_GRID = 8


class Encoder(NamedTuple):
    stem: nn.Module  # observation -> stem_shape, where past actions are added
    stem_shape: tuple[int, ...]
    torso: nn.Module  # -> latent_shape
    latent_shape: tuple[int, ...]


class Network(nn.Module):
    """What every algorithm's model has: the representation function, and the policy's distribution."""

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__()
        self.standardise: Any
        self.input_shape = spec.stacked_shape(config.env.stacked_frames)
        bounds = (0, config.model.counts) if config.model.counts else spec.categories
        self.categories, shape = make_categories(config.model, bounds, self.input_shape)
        if spec.parts:
            self.standardise = PartScaling(config, spec.parts)
            self.input_shape = (sum(map(math.prod, self.standardise.unpack.shapes)),)
            encoder = _dense(config.model, self.standardise.shapes)
        else:
            self.standardise = make_scaling(config.env, self.input_shape, spec.dtype)
            is_vector = config.model.kind == "mlp"
            encoder = _dense(config.model, shape) if is_vector else _convolutional(config.model, spec, shape)
        self.stem, self.torso, self.latent_shape = encoder.stem, encoder.torso, encoder.latent_shape
        slots = config.env.stacked_actions
        self.past = ActionEmbedding(spec.num_actions, encoder.stem_shape, slots, scale=0.1) if slots else None
        self.distribution = distribution_for(spec, config.model.min_std)

    def represent(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        features = self.stem(with_categories(self.standardise(observation), self.categories, observation))
        return self.torso(features + self.past(past_actions) if self.past else features)

    def hidden_weights(self) -> list[nn.Parameter]:
        """For Muon: those of the dense and convolutional layers in all parts but the heads."""
        names = ("stem", "torso", "action_embedding", "dynamics", "move_neck", "state_neck", "value_neck")
        inner = ("action_value.state", "action_value.action", "action_value.layers")
        parts = [part for name, part in self.named_modules() if name in names + inner]
        layers = [layer for part in parts for layer in part.modules()]
        own = [
            dict(layer.named_parameters(recurse=False))
            for layer in layers
            if isinstance(layer, nn.Linear | nn.Conv2d)
        ]
        return [each["weight"] for each in own if "weight" in each]  # a normalised weight is computed

    def arrays(self) -> dict[str, Array]:
        return arrays_of(self)

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def arrays_of(module: nn.Module) -> dict[str, Array]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def learned(arrays: dict[str, Array]) -> dict[str, Array]:
    """The discount follows from the settings, though a model may hold it among its arrays."""
    return {name: array for name, array in arrays.items() if not name.startswith("discount")}


def make_neck(latent_shape: tuple[int, ...], hidden: int) -> nn.Sequential:
    """From a latent to the vector that heads read."""
    *grid, channels = latent_shape
    if not grid:
        return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(inplace=True))
    squeeze = [nn.Linear(channels, _NECK_CHANNELS), nn.ReLU(), nn.Flatten()]
    return nn.Sequential(*squeeze, nn.Linear(math.prod(grid) * _NECK_CHANNELS, hidden), nn.ReLU())


@torch.no_grad()
def load_torso(reference: str, shape: Shapes) -> tuple[nn.Module, int]:
    """A user's encoder, and the size of its output."""
    factory = import_object(reference)
    try:
        torso = factory(shape)
        example = (
            {name: torch.zeros(2, *each) for name, each in shape.items()}
            if isinstance(shape, dict)
            else torch.zeros(2, *shape)
        )
        output = torso.eval()(example)
        _, size = output.shape
    except Exception as error:
        source = "a dict of [batch, *shape] by name" if isinstance(shape, dict) else "[batch, *shape]"
        raise InputError(
            f"model.torso '{reference}' must take the observation's shape, {shape}, and give a torch "
            f"module from {source} to [batch, features]: {type(error).__name__}: {error}"
        ) from error
    return torso.train(), size


def _dense(settings: ModelSettings, shape: Shapes) -> Encoder:
    latent, hidden = settings.latent, settings.hidden
    if settings.torso:
        first, size = load_torso(settings.torso, shape)
    elif isinstance(shape, dict):
        first = stacks = PartStacks(shape, settings.filters)
        size = stacks.size
    else:
        first, size = make_reader(shape, settings.filters)
    blocks = dense_blocks(hidden, settings.torso_blocks)
    stem = nn.Sequential(first, nn.Linear(size, hidden))
    torso = nn.Sequential(nn.ReLU(inplace=True), *blocks, nn.Linear(hidden, latent), latent_norm(settings))
    return Encoder(stem, (hidden,), torso, (latent,))


def _convolutional(settings: ModelSettings, spec: EnvSpec, shape: tuple[int, ...]) -> Encoder:
    channels = settings.latent
    coarse = spec.kind != "board" and min(shape[:2]) >= 64
    padding = 0 if spec.kind == "image" else 3  # without it, up to three rows and columns go unread
    stem = nn.Sequential(Conv(shape[-1], channels, 8, 4, padding) if coarse else Conv(shape[-1], channels))
    while spec.kind != "board" and max(stem(torch.zeros(1, *shape)).shape[1:3]) > _LARGEST_IMAGE_GRID:
        stem.extend([nn.ReLU(), Conv(channels, channels, stride=2)])
    grid = tuple(stem(torch.zeros(1, *shape)).shape[1:])
    torso = nn.Sequential(nn.ReLU(), *conv_blocks(channels, settings.torso_blocks), latent_norm(settings))
    return Encoder(stem, grid, torso, grid)
