"""Logged steps as any format gives them, checked and turned into replay's rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from muzero.config import Config
from muzero.envs.batch import gather
from muzero.envs.gym_env import GymEnv
from muzero.envs.interface import Interface
from muzero.envs.protocol import View
from muzero.errors import InputError, InterfaceError
from muzero.ops.actions import are_legal
from muzero.ops.nests import leaves, rows_of
from muzero.ops.packing import are_finite
from muzero.records import Array, Rows

_LARGEST_REWARD = 1e30


class Block(NamedTuple):
    """N successive steps. Observations are arrays [N, ...], alone or nested in dicts and tuples."""

    observations: Any
    next_observations: Any
    actions: Array
    rewards: Array
    terminations: Array
    truncations: Array
    action_masks: Array | None
    next_action_masks: Array | None
    begins_episode: bool
    place: Callable[[str, int], str]  # from an array's name and a row here to where that is in the dataset

    def refuse(self, name: str, is_bad: Array, fault: str, array: Any = None) -> None:
        """If `is_bad` [N, ...] holds anywhere."""
        if (by_row := is_bad.reshape(len(is_bad), -1).any(1)).any():
            row = int(by_row.argmax())
            shown = np.array2string(
                np.asarray((getattr(self, name) if array is None else array)[row]), threshold=8
            )
            raise InputError(f"{self.place(name, row)} is {shown}, {fault}.")


class Dataset(Protocol):
    def interface(self) -> Interface:
        """Its own spaces, for a run with no env."""

    def fingerprint(self) -> str:
        """Quick to get, and different once its steps have changed."""

    def blocks(self, size: int) -> Iterator[Block]:
        """Each of at most `size` steps."""


def checked(block: Block) -> Block:
    """With one number for each step in its rewards, and flags that are bool."""
    for name in ("observations", "next_observations", "actions", "rewards"):
        for label, array in leaves(getattr(block, name), name):
            if isinstance(array, np.ndarray) and array.dtype.kind == "f":
                block.refuse(label, ~np.isfinite(array), "which is NaN or infinite", array)
    columns = {}
    for name in ("rewards", "terminations", "truncations"):
        if (array := getattr(block, name)).size != len(array):
            raise InputError(f"{block.place(name, 0)} has shape {array.shape[1:]}, but must be one number.")
        columns[name] = array.reshape(-1).astype(np.float64 if name == "rewards" else bool)
    block.refuse("rewards", np.abs(columns["rewards"]) >= _LARGEST_REWARD, "which is over 1e30")
    for name in ("terminations", "truncations", "action_masks", "next_action_masks"):
        if (flags := getattr(block, name)) is not None:
            block.refuse(name, (flags != 0) & (flags != 1), "but must be true or false")
    return block._replace(**columns)


def as_rows(block: Block, env: GymEnv, config: Config) -> Rows:
    """They have no policy or value until reanalysis gives them one."""
    spec, ends = env.spec, block.terminations | block.truncations
    begins = np.concatenate([[block.begins_episode], ends[:-1]])
    needed = np.flatnonzero(begins | (np.arange(len(begins)) == 0))  # the rest are the step before's next
    before = _read(block, env, "observations", block.action_masks, needed)
    after = _read(block, env, "next_observations", block.next_action_masks, np.arange(len(begins)))
    legal = np.roll(after[1], 1, 0)
    legal[needed] = before[1]
    try:
        actions, are_within = env.decode.inverse_all(block.actions)
    except ValueError:
        shape = block.actions.shape[1:]
        raise InputError(
            f"{block.place('actions', 0)} has shape {shape}, unlike {env.decode.space}."
        ) from None
    block.refuse("actions", ~are_within, f"which is not in {env.decode.space}")
    block.refuse("actions", ~are_legal(actions, legal), "which its action mask rules out")
    after[1][~after[1].any(1)] = True  # an episode's last position may have no legal action

    count = len(begins) + begins.sum()
    arrivals = np.arange(len(begins)) + begins.cumsum()
    first, limit = np.ones(count, bool), config.env.reward_clip or np.inf
    first[arrivals] = False

    def column(arrived: Array, begun: Any = 0) -> Array:
        whole = np.empty((count, *arrived.shape[1:]), arrived.dtype)
        whole[arrivals], whole[first] = arrived, begun
        return whole

    return Rows(
        stream=np.zeros(count, np.int64),
        first=first,
        action=column(actions.astype(spec.action_dtype)),
        at_random=np.zeros(count, bool),
        reward=column(block.rewards.clip(-limit, limit).astype(np.float32)),
        policy=np.zeros((count, spec.policy_size), np.float32),
        value=np.zeros(count, np.float32),
        observation=column(after[0], before[0][begins[needed]]),
        legal=column(after[1], before[1][begins[needed]]),
        player=np.zeros(count, np.int8),
        terminal=column(block.terminations),
        seed=np.full(count, -1, np.int32),
        memory=np.zeros((count, config.model.memory_size), np.float32),
    )


def _read(block: Block, env: GymEnv, name: str, masks: Array | None, rows: Array) -> tuple[Array, Array]:
    """The frames and the legal actions."""
    views: list[View] = []
    for row in rows.tolist():
        info = {} if masks is None else {"action_mask": masks[row]}
        try:
            views.append(env.view(rows_of(getattr(block, name), row), info))
        except (InterfaceError, KeyError) as error:
            raise InputError(f"{block.place(name, row)} does not fit '{env.spec.name}': {error}.") from None
    frames, legal = gather(views, env.spec)
    for row in rows[~are_finite(frames, env.spec)].tolist():
        raise InputError(f"{block.place(name, row)} is too large for {env.spec.dtype}.")
    return frames, legal
