"""An .npz file with one row for each step. It is read a block at a time, so it may be larger than memory."""

import contextlib
import functools
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from gymnasium import spaces
from numpy.lib import format as npy

from muzero.datasets.blocks import Block, checked
from muzero.envs.interface import Interface
from muzero.errors import InputError, explained, suggest
from muzero.ops.nests import leaves, rows_of
from muzero.records import Array

REQUIRED = ("observations", "actions", "rewards", "next_observations", "terminations", "truncations")
_MASKS = ("action_masks", "next_action_masks")
_SURVEY_ROWS = 256


class _Column:
    """One array, read in order."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        self.shape, is_by_columns, self._dtype = read_header(file)
        if self._dtype.kind not in "biuf" or not self.shape:
            raise InputError(
                f"{name} must be numbers, a row for each step, not {self._dtype} {list(self.shape)}."
            )
        self._file, self._ahead = file, np.empty((0, *self.shape[1:]), self._dtype)
        if is_by_columns:  # as pandas gives them. No row is whole before the file's end
            self._ahead = np.frombuffer(file.read(), self._dtype).reshape(self.shape, order="F")

    def take(self, count: int) -> Array:
        """The next rows, and one more if there is one."""
        if (missing := count + 1 - len(self._ahead)) > 0:
            content = self._file.read(missing * math.prod(self.shape[1:]) * self._dtype.itemsize)
            more = np.frombuffer(content, self._dtype).reshape(-1, *self.shape[1:])
            self._ahead = np.concatenate([self._ahead, more])
        rows, self._ahead = self._ahead[: count + 1], self._ahead[count:]
        return rows


class NpzDataset:
    def __init__(self, path: Path) -> None:
        self._path = path

    def interface(self) -> Interface:
        ranges: dict[str, _Range] = {}
        for block in self.blocks(_SURVEY_ROWS):
            for name in ("observations", "next_observations", "actions"):
                for label, array in leaves(getattr(block, name), name.removeprefix("next_")):
                    ranges.setdefault(label, _Range(array)).cover(array)
        masks = block.action_masks
        if isinstance(block.observations, dict):
            masks = block.observations.get("action_mask", masks)
        actions = ranges.pop("actions").of_actions() if masks is None else spaces.Discrete(masks.shape[-1])
        nest = _nested({name: each.of_observations(is_part="." in name) for name, each in ranges.items()})
        return Interface(_as_space(nest["observations"]), actions, masks is not None, is_from_dataset=True)

    def fingerprint(self) -> str:
        with self._opened() as archive:
            return " ".join(f"{member.CRC:x}" for _, member in sorted(_members(archive).items()))

    def blocks(self, size: int) -> Iterator[Block]:
        with self._opened() as archive, contextlib.ExitStack() as files:
            columns = {
                name: _Column(files.enter_context(archive.open(member)), f"{self._path}: {name}")
                for name, member in _members(archive).items()
            }
            names = [name.removesuffix(".npy") for name in archive.namelist()]
            yield from self._blocks(columns, self._steps(columns, names), size)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with (
            explained(f"{self._path} as an .npz file", "read", InputError),
            zipfile.ZipFile(self._path) as archive,
        ):
            yield archive

    def _steps(self, columns: dict[str, _Column], names: list[str]) -> int:
        for name in REQUIRED:
            if not any(each.partition(".")[0] == name for each in columns):
                advice = suggest(name, set(names) - set(columns)) or f" It needs {', '.join(REQUIRED)}."
                raise InputError(f"{self._path} has no array '{name}'.{advice}")
        lengths = [column.shape[0] for column in columns.values()]
        steps = max(lengths, key=lengths.count)
        for name, column in columns.items():
            if (rows := column.shape[0]) != steps:
                fault = f"row {rows} is missing" if rows < steps else f"row {steps} is one too many"
                raise InputError(
                    f"{self._path}: {name} has {rows:,} rows and the others {steps:,}, so {fault}."
                )
            if name.startswith(("observations", "next_observations")):
                twin = name.removeprefix("next_") if name.startswith("next_") else f"next_{name}"
                if twin not in columns or columns[twin].shape[1:] != column.shape[1:]:
                    raise InputError(
                        f"{self._path}: {twin} must have rows of {name}'s shape, {column.shape[1:]}."
                    )
        if not steps:
            raise InputError(f"{self._path} has no steps.")
        return steps

    def _blocks(self, columns: dict[str, _Column], steps: int, size: int) -> Iterator[Block]:
        begins_episode = True
        for start in range(0, steps, size):
            ahead = _nested({name: column.take(size) for name, column in columns.items()})
            own, following = rows_of(ahead, slice(size)), rows_of(ahead, slice(1, None))
            place = functools.partial(self._place, start)
            block = checked(Block(**dict.fromkeys(_MASKS) | own, begins_episode=begins_episode, place=place))
            ends = block.terminations | block.truncations
            goes_on = ~ends[: len(following["rewards"])]
            _require_aligned(block, following["observations"], goes_on)
            if block.action_masks is not None:
                given = block.next_action_masks
                masks = np.ones_like(block.action_masks) if given is None else given.copy()
                masks[: len(goes_on)][goes_on] = following["action_masks"][goes_on]
                block = block._replace(next_action_masks=masks)
            yield block
            begins_episode = bool(ends[-1])

    def _place(self, start: int, name: str, row: int) -> str:
        return f"{self._path}: {name}[{start + row}]"


def _members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    """Those that are read, by their arrays' names."""
    return {
        member.filename.removesuffix(".npy"): member
        for member in archive.infolist()
        if member.filename.partition(".")[0] in REQUIRED + _MASKS
    }


def _require_aligned(block: Block, following: Any, goes_on: Array) -> None:
    later = dict(leaves(following, "next_observations"))
    for name, array in leaves(block.next_observations, "next_observations"):
        differs = ~np.isclose(array[: len(goes_on)], later[name]) & np.isfinite(later[name])
        if len(goes_on):
            fault = (
                "which is not the next row's observation, though no episode ends there. Keep each episode's "
                "rows together and in order, and mark its last in terminations or truncations"
            )
            block.refuse(name, differs.reshape(len(goes_on), -1).any(1) & goes_on, fault, array)


def _nested(flat: dict[str, Any]) -> dict[Any, Any]:
    """By the dots in their names. A number is a place in a Tuple."""
    nest: dict[Any, Any] = {}
    for name, value in flat.items():
        *path, last = (int(key) if key.isdecimal() else key for key in name.split("."))
        functools.reduce(lambda inner, key: inner.setdefault(key, {}), path, nest)[last] = value
    return nest


def _as_space(nest: Any) -> Any:
    if not isinstance(nest, dict):
        return nest
    return spaces.Dict([(key, _as_space(nest[key])) for key in sorted(nest, key=str)])


class _Range:
    """What an array's rows span."""

    def __init__(self, array: Array) -> None:
        self._low, self._high, self._dtype, self._is_whole = array[0], array[0], array.dtype, True

    def cover(self, array: Array) -> None:
        self._low, self._high = np.minimum(self._low, array.min(0)), np.maximum(self._high, array.max(0))
        self._is_whole = self._is_whole and (array.dtype.kind != "f" or not (array % 1).any())

    def of_observations(self, is_part: bool) -> Any:
        shape = self._low.shape
        if not (shape or is_part) and self._dtype.kind != "f":  # a table's column is more often a count
            return self._choices()
        if self._dtype in (np.uint8, np.bool_):
            return spaces.Box(0, 1 if self._dtype == np.bool_ else 255, shape, np.uint8)
        return spaces.Box(-np.inf, np.inf, shape, np.result_type(self._dtype, np.float32).type)

    def of_actions(self) -> Any:
        """A spreadsheet turns choices into floats."""
        if self._dtype.kind != "f" or (self._is_whole and self._low.size == 1):
            return self._choices()
        return spaces.Box(*(np.atleast_1d(each).astype(np.float32) for each in (self._low, self._high)))

    def _choices(self) -> Any:
        start = self._low.astype(np.int64)
        counts = self._high.astype(np.int64) - start + 1
        if start.size == 1:
            return spaces.Discrete(counts.item(), start=start.item())
        return spaces.MultiDiscrete(counts, start=start)
