"""The dynamics function g, from a latent state and an action's embedding to the next latent state.

Each also gives features of the move, from which the reward is predicted. Training and search call the same
`forward`.
"""

import torch
from torch import Tensor, nn

from muzero.config.settings import ModelSettings
from muzero.errors import InputError
from muzero.networks.boards import make_board_turn
from muzero.networks.layers import conv_blocks, dense_blocks, latent_norm
from muzero.usercode.importing import import_object


class Dynamics(nn.Module):
    """Its linear layers work on a vector, or on each cell of a grid."""

    def __init__(self, settings: ModelSettings, shape: tuple[int, ...], residual: bool) -> None:
        super().__init__()
        width = shape[-1]
        blocks = (dense_blocks if settings.kind == "mlp" else conv_blocks)(width, settings.dynamics_blocks)
        self.state = nn.Linear(settings.latent, width)
        self.blocks = nn.Sequential(nn.ReLU(inplace=True), *blocks)
        self.change = nn.Linear(width, settings.latent)
        self.turn = make_board_turn(settings.board_turn, shape) if settings.board_turn else None
        self.normalise = latent_norm(settings)
        self.residual = residual

    def forward(self, latent: Tensor, action_embedding: Tensor) -> tuple[Tensor, Tensor]:
        features = self.blocks(self.state(latent) + action_embedding)
        change = self.change(features) + self.turn(features) if self.turn else self.change(features)
        return self.normalise(latent + change if self.residual else change), features


class UserDynamics(nn.Module):
    """Around `model.dynamics`, whose next latent is normalised as the encoder's is."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        latent, width = settings.latent, settings.hidden
        self.network = load_dynamics(settings)
        self.normalise = latent_norm(settings)
        self.features = nn.Sequential(nn.Linear(2 * latent + width, width), nn.ReLU())

    def forward(self, latent: Tensor, action_embedding: Tensor) -> tuple[Tensor, Tensor]:
        following = self.normalise(self.network(latent, action_embedding))
        return following, self.features(torch.cat([latent, action_embedding, following], -1))


@torch.no_grad()
def load_dynamics(settings: ModelSettings) -> nn.Module:
    factory, latent, width = import_object(settings.dynamics or ""), settings.latent, settings.hidden
    try:
        network = factory(latent, width)
        shape = list(network.eval()(torch.zeros(2, latent), torch.zeros(2, width)).shape)
        if shape != [2, latent]:
            raise ValueError(f"for a batch of 2 it gave {shape}")
    except Exception as error:
        raise InputError(
            f"model.dynamics '{settings.dynamics}' must take the sizes ({latent}, {width}), and give a torch "
            f"module from [batch, {latent}] and [batch, {width}] to [batch, {latent}]: "
            f"{type(error).__name__}: {error}"
        ) from error
    return network.train()
