"""Logged play: an .npz file or a Minari dataset. docs/datasets.md is the manual."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muzero.config import Config
from muzero.datasets.blocks import Block, Dataset, as_rows
from muzero.datasets.minari_format import PREFIX, MinariDataset
from muzero.datasets.npz import NpzDataset
from muzero.envs.gym_env import GymEnv
from muzero.errors import InputError

_BLOCK_STEPS, _BLOCK_BYTES = 4096, 1 << 20  # as stored; a photograph may be 14 times that in the file


class Survey(NamedTuple):
    steps: int
    episodes: int
    mean_return: float


def anchored(name: str) -> str:
    """The same dataset, from any working directory."""
    return name if _is_minari(name) else str(Path(name).expanduser().resolve())


def open_dataset(name: str) -> Dataset:
    return MinariDataset(name) if _is_minari(name) else NpzDataset(Path(name).expanduser())


def blocks_for(env: GymEnv, dataset: Dataset, most: int = _BLOCK_STEPS) -> Iterator[Block]:
    return dataset.blocks(max(min(most, _BLOCK_STEPS, _BLOCK_BYTES // env.spec.row_bytes), 1))


def survey(dataset: Dataset, env: GymEnv, config: Config) -> Survey:
    """Read it all, so that any fault is found before a run starts."""
    steps, episodes, total = 0, 0, 0.0
    for block in blocks_for(env, dataset):
        if env.has_given_masks and block.action_masks is None and not env.has_mask_in_observation:
            raise InputError(
                f"{block.place('action_masks', 0)} is missing. '{env.spec.name}' has action masks, and "
                "without them values would be learned from illegal actions."
            )
        steps, total = steps + len(block.rewards), total + float(block.rewards.sum())
        episodes += int(np.count_nonzero(as_rows(block, env, config).first))
    return Survey(steps, episodes, total / episodes)


def _is_minari(name: str) -> bool:
    return name.lower().startswith(PREFIX)
