"""Recurrent cores. Their memory is one vector for each sample, whatever the cell."""

import math

import torch
from torch import Tensor, nn

from muzero.config.settings import ModelSettings
from muzero.networks.encoders import make_neck
from muzero.networks.layers import latent_norm

Cell = nn.GRUCell | nn.LSTMCell


def make_cell(settings: ModelSettings, inputs: int) -> Cell:
    return (nn.GRUCell if settings.core == "gru" else nn.LSTMCell)(inputs, settings.hidden)


def step_cell(cell: Cell, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
    """The cell's output, and the next memory."""
    if isinstance(cell, nn.GRUCell):
        hidden = cell(features, memory)
        return hidden, hidden
    hidden, state = cell(features, memory.chunk(2, -1))
    return hidden, torch.cat([hidden, state], -1)


class LatentCore(nn.Module):
    """Adds what is remembered to a latent state: on a grid, to every cell alike."""

    def __init__(self, settings: ModelSettings, latent_shape: tuple[int, ...]) -> None:
        super().__init__()
        hidden, is_grid = settings.hidden, len(latent_shape) > 1
        self.neck = make_neck(latent_shape, hidden) if is_grid else nn.Sequential()
        self.cell = make_cell(settings, hidden if is_grid else settings.latent)
        self.recalled = nn.Sequential(
            nn.LayerNorm(hidden, elementwise_affine=False), nn.Linear(hidden, settings.latent)
        )
        # From torch's own start, what was seen a few steps ago is too faint to be found useful. Here some
        # units pass it on, and others keep it. Either cell's second gate keeps, and its third proposes.
        self.cell.bias_hh.data[hidden : 2 * hidden] = torch.linspace(-4, 4, hidden)
        nn.init.orthogonal_(self.cell.weight_hh.data[2 * hidden : 3 * hidden], 1.8)
        nn.init.orthogonal_(self.recalled.get_parameter("1.weight"))
        self.normalise = latent_norm(settings)
        self._cells = math.prod(latent_shape[:-1])

    def forward(self, latents: Tensor, stored: Tensor, restart: Tensor) -> tuple[Tensor, Tensor]:
        """For latents [T * S, ...]: those with memory, and the memory after the last step, [S, size].

        `stored` is [T, S, size], and takes the place of the carried memory where `restart` [T, S] is true.
        """
        memory, outputs = stored[0], []
        for step, features in enumerate(self.neck(latents).view(*restart.shape, -1)):
            output, memory = step_cell(
                self.cell, features, stored[step].where(restart[step, :, None], memory)
            )
            outputs.append(output)
        mixed = (
            latents.reshape(-1, self._cells, latents.shape[-1]) + self.recalled(torch.cat(outputs))[:, None]
        )
        return self.normalise(mixed.view(latents.shape)), memory
