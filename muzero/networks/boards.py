"""Layers that know where on a board each action acts, and how the board turns."""

import torch
from torch import nn

from muzero.networks.layers import Gather, zeroed
from muzero.ops.boards import action_places, turned_cells


def make_board_policy(layout: str, actions: int, latent_shape: tuple[int, ...]) -> nn.Sequential:
    """Each action's logit, read at its own cells. What is learned at one cell then holds at all."""
    height, width, channels = latent_shape
    cells, kinds = map(torch.from_numpy, action_places(layout, actions, height, width) or ())
    count = int(kinds.max()) + 1
    places = torch.where(cells < 0, -1, cells * count + kinds[:, None])
    return nn.Sequential(zeroed(nn.Linear(channels, count)), Gather(places, (actions,)))


def make_board_turn(turn: str, latent_shape: tuple[int, ...]) -> nn.Sequential:
    """From features to the turned board's. No convolution could carry a piece to the far side."""
    height, width, channels = latent_shape
    cells = torch.tensor(turned_cells(turn, height, width))
    return nn.Sequential(nn.Linear(channels, channels), Gather(cells[:, None], latent_shape, channels))
