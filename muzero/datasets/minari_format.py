"""Minari's datasets on this machine: reading one, and recording one. Nothing is downloaded."""

import contextlib
import copy
import functools
import re
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.datasets.blocks import Block, checked
from muzero.envs.gym_env import as_reward, info_from_mask_method
from muzero.envs.interface import Interface
from muzero.errors import InputError, RunError, explained, import_extra, suggest
from muzero.ops.nests import leaves, rows_of

PREFIX = "minari:"


class MinariDataset:
    def __init__(self, name: str) -> None:
        minari, self._name = import_extra("minari", "datasets"), name
        identifier, folder = _located(name)
        if not folder.is_dir():
            advice = suggest(identifier, minari.list_local_datasets()) or " `minari download` fetches one."
            raise InputError(f"There is no Minari dataset at {folder}.{advice}")
        with explained(self._name, "read", InputError):
            # Without them Minari would make the dataset's env, which may be any code.
            stated = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder / "data")
            if not {"observation_space", "action_space"} <= stated.keys():
                raise ValueError("its metadata has no spaces")
            self._dataset = minari.load_dataset(identifier)

    def interface(self) -> Interface:
        has_masks = next(self.blocks(1)).action_masks is not None
        return Interface(
            self._dataset.observation_space, self._dataset.action_space, has_masks, is_from_dataset=True
        )

    def fingerprint(self) -> str:
        """Minari can add episodes to a dataset, but cannot change those that it has."""
        return f"{self._dataset.total_episodes} {self._dataset.total_steps}"

    def blocks(self, size: int) -> Iterator[Block]:
        if not self._dataset.total_steps:
            raise InputError(f"{self._name} has no steps.")
        with explained(self._name, "read", InputError):
            for episode in self._dataset.iterate_episodes():
                steps, masks = len(episode.rewards), (episode.infos or {}).get("action_mask")
                self._require_lengths(episode, masks)
                truncations = np.concatenate([episode.truncations[:-1], [True]])
                for start in range(0, steps, size):
                    end = min(start + size, steps)
                    own, following = slice(start, end), slice(start + 1, end + 1)
                    yield checked(
                        Block(
                            observations=rows_of(episode.observations, own),
                            next_observations=rows_of(episode.observations, following),
                            actions=np.asarray(episode.actions[own]),
                            rewards=episode.rewards[own],
                            terminations=episode.terminations[own],
                            truncations=truncations[own],
                            action_masks=None if masks is None else masks[own],
                            next_action_masks=None if masks is None else masks[following],
                            begins_episode=not start,
                            place=functools.partial(self._place, episode.id, start),
                        )
                    )

    def _require_lengths(self, episode: Any, masks: Any) -> None:
        steps = len(episode.rewards)
        by_step = [(name, getattr(episode, name)) for name in ("actions", "terminations", "truncations")]
        by_position = [
            *leaves(episode.observations, "observations"),
            *[("action_mask", masks)] * (masks is not None),
        ]
        for arrays, rows in [(by_step, steps), (by_position, steps + 1)]:
            for name, array in arrays:
                if len(array) != rows:
                    place = self._place(episode.id, 0, name, min(len(array), rows))
                    raise InputError(
                        f"{place}: there are {len(array)} rows, but {steps} rewards need {rows}."
                    )

    def _place(self, episode: int, start: int, name: str, row: int) -> str:
        if name.startswith("next_"):
            name, row = name.removeprefix("next_"), row + 1
        return f"{self._name}, episode {episode}: {name}[{start + row}]"


@contextlib.contextmanager
def recording(name: str, algorithm: str) -> Iterator[Callable[[gymnasium.Env[Any, Any]], Any]]:
    """Gives a wrapper for each env that is to be recorded. If anything is raised, no dataset is left."""
    minari = import_extra("minari", "datasets")
    identifier, folder = _located(name)
    if folder.exists():
        raise InputError(f"There is a Minari dataset at {folder} already. Choose another name or version.")
    made, faults = list[Any](), list[Exception]()

    def write(env: gymnasium.Env[Any, Any], episode: dict[str, Any]) -> None:
        try:
            if not made:
                with warnings.catch_warnings(action="ignore"):  # that it has no author, and the like
                    options = {"algorithm_name": algorithm, "jpeg_encoding": False}
                    made.append(minari.create_dataset_from_buffers(identifier, [], env, **options))
            made[0].update_dataset_from_buffer([minari.data_collector.EpisodeBuffer(**episode)])
        except Exception as error:  # raised here, it would pass for one of the env's rare faults
            faults.append(error)

    try:
        yield lambda env: _Recorder(env, write)
        if faults:
            raise RunError(f"Cannot write {folder}: {type(faults[0]).__name__}: {faults[0]}") from faults[0]
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


class _Recorder(gymnasium.Wrapper[Any, Any, Any, Any]):
    """An episode that is given up is written as truncated, and one in which the env failed is dropped."""

    def __init__(self, env: gymnasium.Env[Any, Any], write: Callable[[Any, dict[str, Any]], None]) -> None:
        super().__init__(env)
        self._write, self._steps = write, list[tuple[Any, float, bool]]()
        self._has_mask_method = env.has_wrapper_attr("action_masks")

    def __reduce__(self) -> Any:
        """Search's copies of the env are not recorded."""
        return gymnasium.Wrapper, (self.env,)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._finish()
        observation, info = self.env.reset(seed=seed, options=options)
        self._seed, self._seen = seed, [self._sight(observation, info)]
        return observation, info

    def step(self, action: Any) -> Any:
        steps, self._steps = self._steps, []
        observation, reward, terminated, _, info = result = self.env.step(action)
        steps.append((copy.deepcopy(action), as_reward(reward), bool(terminated)))
        self._seen.append(self._sight(observation, info or {}))
        self._steps = steps
        return result

    def close(self) -> None:
        self._finish()
        self.env.close()

    def _sight(self, observation: Any, info: dict[str, Any]) -> tuple[Any, Any]:
        info = info_from_mask_method(self.env) if self._has_mask_method else info
        return copy.deepcopy((observation, info.get("action_mask")))

    def _finish(self) -> None:
        if not self._steps:
            return
        (actions, rewards, terminations), self._steps = zip(*self._steps), []
        observations, masks = zip(*self._seen)
        truncations = np.arange(len(rewards)) == len(rewards) - 1
        episode = {
            "seed": self._seed,
            "observations": _stacked(self.observation_space, observations),
            "actions": np.array(actions),
            "rewards": np.array(rewards),
            "terminations": np.array(terminations),
            "truncations": truncations & ~np.array(terminations),
            "infos": {},
        }
        if masks[0] is not None:
            filled = [np.ones_like(masks[0]) if mask is None else mask for mask in masks]
            episode["infos"] = {"action_mask": np.array(filled, np.int8)}
        self._write(self.env, episode)


def _stacked(space: Any, items: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _stacked(inner, [item[key] for item in items]) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_stacked(inner, [item[place] for item in items]) for place, inner in enumerate(space))
    return list(items) if isinstance(items[0], str) else np.array(items)


def _located(name: str) -> tuple[str, Path]:
    """Its id, and its folder."""
    identifier = name[len(PREFIX) :] if name.lower().startswith(PREFIX) else name
    if not re.fullmatch(r"([-\w]+/)*[-\w]+-v\d+", identifier):
        raise InputError(f"A Minari dataset's id is NAME-vN or NAMESPACE/NAME-vN, not '{identifier}'.")
    return identifier, import_extra("minari.storage.datasets_root_dir", "datasets").get_dataset_path(
        identifier
    )
