"""The checkpoints folder. docs/runs.md describes the format.

A checkpoint is a manifest that lists data files with their checksums. Data files never change and
the manifest is written last, so a save that is cut short leaves every earlier checkpoint whole.
"""

import bisect
import contextlib
import dataclasses
import itertools
import logging
import re
import tomllib
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from muzero.config import Config
from muzero.config.layers import make_layer, stack, to_toml
from muzero.errors import InputError, RunError
from muzero.records import EnvSpec, Snapshot, State
from muzero.runs import migrations
from muzero.runs.files import (
    PARTIAL,
    Location,
    explained,
    files_in,
    pack,
    read,
    remove,
    unpack,
    write_atomically,
    write_in_folder,
)

FORMAT = 3
_DATA_NAME = r"(state|rows|targets|best|weights)-[0-9]+(-[0-9]+)?\.safetensors"
_HISTORY = r"weights-[0-9]+\.json"
_log = logging.getLogger(__name__)


class DataFile(BaseModel):
    name: str = Field(pattern=f"^{_DATA_NAME}$")
    crc32: int
    serial: int
    end_id: int = 0  # for rows: one past the last id
    shard: int = 0


class Version(BaseModel):
    format: int


class Manifest(Version):
    state: DataFile
    rows: list[DataFile] = []
    targets: list[DataFile] = []

    @property
    def files(self) -> list[DataFile]:
        return [self.state, *self.rows, *self.targets]


class Saved(NamedTuple):
    config: Config
    spec: EnvSpec
    state: State
    path: Location
    manifest: Manifest

    def replay_pieces(self, shard: int = 0) -> Iterator[tuple[State, int]]:
        """Each with its serial, in the order that the journal restores them."""
        for file in [*self.manifest.rows, *self.manifest.targets]:
            if file.shard == shard:
                yield self.piece(file), file.serial

    def piece(self, file: DataFile) -> State:
        return unpack(_read_checked(self.path, file))

    def verify(self) -> None:
        for file in self.manifest.files:
            _read_checked(self.path, file)

    def without_damaged_replay(self) -> Saved:
        """Says what is lost."""

        def is_whole(file: DataFile, loss: str) -> bool:
            try:
                _read_checked(self.path, file)
            except DamagedError as fault:
                _log.warning("%s Going on without %s. The weights and the optimiser are whole.", fault, loss)
                return False
            return True

        rows = [file for file in self.manifest.rows if is_whole(file, "the replay positions that it held")]
        targets = [
            file for file in self.manifest.targets if is_whole(file, "the replay targets that it held")
        ]
        return self._replace(manifest=self.manifest.model_copy(update={"rows": rows, "targets": targets}))


class DamagedError(InputError):
    pass


class Checkpoints:
    def __init__(self, run_dir: Location) -> None:
        self._folder = run_dir / "checkpoints"

    def best(self) -> Saved | None:
        path = self._folder / "best.json"
        return _open(path) if path.exists() else None

    def history(self) -> list[int]:
        """The training steps whose evaluated weights are kept."""
        return sorted(int(path.stem.removeprefix("weights-")) for path in self._whole_manifests(_HISTORY))

    def at(self, training_step: int) -> Saved:
        return _open(self._folder / f"weights-{training_step:06d}.json")

    def latest(self, with_replay: bool = True) -> Saved | None:
        """The newest whose own state is whole. Without `with_replay`, replay's files are not checked."""
        faults: list[DamagedError] = []
        for path in reversed(self._numbered()):
            try:
                saved = _open(path)
            except DamagedError as fault:
                faults.append(fault)
                continue
            if faults:
                _log.warning("%s Falling back to %s.", faults[0], path.name)
            return saved.without_damaged_replay() if with_replay else saved
        if faults:
            raise DamagedError(f"{faults[0]} No earlier one is whole. Restore it from a copy.")
        return None

    def save(self, config: Config, spec: EnvSpec, snapshot: Snapshot, before: Saved | None) -> Saved:
        """Add the checkpoint that follows `before`."""
        old_rows, old_targets = (before.manifest.rows, before.manifest.targets) if before else ([], [])
        rows, targets = list[DataFile](), list[DataFile]()
        with self._adding(serial := next_serial(before)):
            for shard, group in itertools.groupby(snapshot.changes, lambda part: part.shard):
                first, *_ = parts = list(group)
                oldest = min(part.oldest_targets for part in parts)
                rows += [file for file in old_rows if file.shard == shard and file.end_id > first.oldest_id]
                targets += [file for file in old_targets if file.shard == shard and file.serial >= oldest]
                changed = {
                    name: np.concatenate([part.targets[name] for part in parts]) for name in first.targets
                }
                rows += self._write_piece("rows", serial, shard, shard, first.rows)
                targets += self._write_piece("targets", serial, shard, shard, changed)
            rows.sort(key=lambda file: file.serial)
            saved = self._complete(serial, config, spec, snapshot.state, rows, targets)
        for path in self._numbered()[: -config.checkpoint.keep]:
            remove(path)
        self._remove_unlisted()
        return saved

    def rewrite(
        self, before: Saved, pieces: Iterable[tuple[int, State]], state: Callable[[], State]
    ) -> Saved:
        """Add a checkpoint with these pieces of replay alone, each with its shard. `state` is called last."""
        files: dict[str, list[DataFile]] = {"rows": [], "targets": []}
        with self._adding(serial := next_serial(before)):
            for shard, piece in pieces:
                kind = "targets" if "priority" in piece else "rows"
                files[kind] += self._write_piece(kind, serial, len(files[kind]), shard, piece)
            return self._complete(serial, before.config, before.spec, state(), **files)

    def save_best(self, config: Config, spec: EnvSpec, state: State) -> None:
        serials = [
            int(path.stem.removeprefix("best-"))
            for path in files_in(self._folder, r"best-[0-9]+\.safetensors")
        ]
        state_file = self._write("best", max(serials, default=0) + 1, _described(state, config, spec))
        self._commit("best", Manifest(format=FORMAT, state=state_file))

    def save_to_history(self, config: Config, spec: EnvSpec, state: State) -> None:
        step, kept = state["evaluation"]["training_step"], self.history()
        for stale in kept[bisect.bisect_left(kept, step) :]:  # from before a resume went back
            remove(self._folder / f"weights-{stale:06d}.json")
            kept.remove(stale)
        state_file = self._write("weights", step, _described(state, config, spec))
        self._commit(f"weights-{step:06d}", Manifest(format=FORMAT, state=state_file))
        kept.append(step)
        while len(kept) > config.checkpoint.history:  # drop the one that leaves the smallest gap
            gaps = [later - earlier for earlier, later in zip([0, *kept], kept[1:])]
            remove(self._folder / f"weights-{kept.pop(gaps.index(min(gaps))):06d}.json")

    @contextlib.contextmanager
    def _adding(self, serial: int) -> Iterator[None]:
        """Any checkpoints from this one on are damaged, and go."""
        for path in self._numbered():
            if int(path.stem) >= serial:
                remove(path)
        try:
            yield
        except RunError:
            with contextlib.suppress(Exception):  # give a full disk its room back
                self._remove_unlisted()
            raise

    def _complete(
        self,
        serial: int,
        config: Config,
        spec: EnvSpec,
        state: State,
        rows: list[DataFile],
        targets: list[DataFile],
    ) -> Saved:
        state_file = self._write("state", serial, _described(state, config, spec))
        manifest = Manifest(format=FORMAT, state=state_file, rows=rows, targets=targets)
        self._commit(f"{serial:06d}", manifest)
        return Saved(config, spec, state, self._folder / f"{serial:06d}.json", manifest)

    def _write_piece(self, kind: str, serial: int, number: int, shard: int, piece: State) -> list[DataFile]:
        """None, if it is empty."""
        if not len(piece["id"]):
            return []
        place = {"shard": shard, "end_id": int(piece["id"].max()) + 1 if kind == "rows" else 0}
        return [self._write(kind, serial, piece, number).model_copy(update=place)]

    def _numbered(self) -> list[Location]:
        return sorted(files_in(self._folder, r"[0-9]+\.json"), key=lambda path: int(path.stem))

    def _write(self, kind: str, serial: int, state: State, number: int = 0) -> DataFile:
        name, content = f"{kind}-{serial:06d}{f'-{number}' * bool(number)}.safetensors", pack(state)
        write_in_folder(self._folder / name, content)
        return DataFile(name=name, crc32=zlib.crc32(content), serial=serial)

    def _commit(self, name: str, manifest: Manifest) -> None:
        write_atomically(self._folder / f"{name}.json", manifest.model_dump_json(indent=1).encode())

    def _whole_manifests(self, pattern: str) -> dict[Location, Manifest]:
        manifests = {}
        for path in files_in(self._folder, pattern):
            with contextlib.suppress(DamagedError):
                manifests[path] = _read_manifest(path)
        return manifests

    def _remove_unlisted(self) -> None:
        """A damaged manifest lists nothing, since without its checksums nothing of it can be opened."""
        manifests = self._whole_manifests(rf"([0-9]+|best)\.json|{_HISTORY}")
        listed = {file.name for manifest in manifests.values() for file in manifest.files}
        for path in set(files_in(self._folder, _HISTORY)) - set(manifests):
            _log.warning("Checkpoint %s is damaged: it is not a valid manifest. Removing it.", path)
            remove(path)
        for path in files_in(self._folder, f"{_DATA_NAME}({re.escape(PARTIAL)})?"):
            if path.name not in listed:
                remove(path)


def next_serial(before: Saved | None) -> int:
    return before.manifest.state.serial + 1 if before else 1


def _open(path: Location) -> Saved:
    manifest = _read_manifest(path)
    state = unpack(_read_checked(path, manifest.state))
    settings = tomllib.loads(state.pop("config"))
    migrations.to_current(manifest.format, settings, state)
    config = stack(make_layer(settings, str(path)))
    return Saved(config, TypeAdapter(EnvSpec).validate_python(state.pop("spec")), state, path, manifest)


def _described(state: State, config: Config, spec: EnvSpec) -> State:
    return {**state, "config": to_toml(config), "spec": dataclasses.asdict(spec)}


def _read_manifest(path: Location) -> Manifest:
    with explained(path, "read"):
        text = read(path)
    try:
        version = Version.model_validate_json(text).format
        if version > FORMAT:
            raise InputError(
                f"Checkpoint {path} has format {version}, newer than the {FORMAT} that this version reads. "
                "Upgrade muzero."
            )
        return Manifest.model_validate_json(text)
    except ValidationError:
        raise DamagedError(f"Checkpoint {path} is damaged: it is not a valid manifest.") from None


def _read_checked(manifest: Location, file: DataFile) -> bytes:
    """A failed read is not damage: falling back would lose a checkpoint that may be whole."""
    path = manifest.parent / file.name
    with explained(path, "read"):
        try:
            content = read(path)
        except FileNotFoundError:
            raise DamagedError(f"Checkpoint {manifest} is damaged: {file.name} is missing.") from None
    if zlib.crc32(content) != file.crc32:
        raise DamagedError(f"Checkpoint {manifest} is damaged: {file.name} does not match its checksum.")
    return content
