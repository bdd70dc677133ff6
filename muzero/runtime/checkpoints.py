"""The checkpoints folder. docs/runs.md describes the format.

A checkpoint is a manifest that lists data files with their checksums. Data files never change and
the manifest is written last, so a save that is cut short leaves every earlier checkpoint whole.
"""

import dataclasses
import tomllib
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from muzero.config import Config
from muzero.config.layers import make_layer, stack, to_toml
from muzero.errors import InputError
from muzero.records import EnvSpec, ReplayChanges, State
from muzero.runtime.files import PARTIAL, pack, unpack, write_atomically

FORMAT = 1


class DataFile(BaseModel):
    name: str = Field(pattern=r"^[a-z]+-[0-9]+\.safetensors$")
    crc32: int
    serial: int
    end_id: int = 0  # for rows: one past the last id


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
    path: Path
    manifest: Manifest

    def replay_pieces(self) -> Iterator[tuple[State, int]]:
        """Each with its serial, in the order that the journal restores them."""
        for file in [*self.manifest.rows, *self.manifest.targets]:
            yield unpack(_read_checked(self.path, file)), file.serial

    def verify(self) -> None:
        for file in self.manifest.files:
            _read_checked(self.path, file)


class Checkpoints:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "checkpoints"

    def open(self, which: Literal["best", "latest"]) -> Saved | None:
        paths = self._numbered() if which == "latest" else list(self._folder.glob("best.json"))
        if not paths:
            return None
        manifest = _read_manifest(paths[-1])
        state = unpack(_read_checked(paths[-1], manifest.state))
        config = stack(make_layer(tomllib.loads(state.pop("config")), str(paths[-1])))
        return Saved(
            config, TypeAdapter(EnvSpec).validate_python(state.pop("spec")), state, paths[-1], manifest
        )

    def next_serial(self) -> int:
        return max((int(path.stem) for path in self._numbered()), default=0) + 1

    def save(self, config: Config, spec: EnvSpec, state: State, replay: ReplayChanges) -> None:
        serial, earlier = self.next_serial(), self._numbered()
        before = _read_manifest(earlier[-1]) if earlier else None
        rows = [file for file in before.rows if file.end_id > replay.oldest_id] if before else []
        targets = [file for file in before.targets if file.serial >= replay.oldest_targets] if before else []
        if len(replay.rows["id"]):
            rows.append(self._write("rows", serial, replay.rows, replay.next_id))
        if len(replay.targets["id"]):
            targets.append(self._write("targets", serial, replay.targets))
        state_file = self._write("state", serial, _described(state, config, spec))
        self._commit(f"{serial:06d}", Manifest(format=FORMAT, state=state_file, rows=rows, targets=targets))
        for path in self._numbered()[: -config.checkpoint.keep]:
            path.unlink()
        self._remove_unlisted()

    def save_best(self, config: Config, spec: EnvSpec, state: State) -> None:
        serials = [int(path.stem.removeprefix("best-")) for path in self._folder.glob("best-*.safetensors")]
        state_file = self._write("best", max(serials, default=0) + 1, _described(state, config, spec))
        self._commit("best", Manifest(format=FORMAT, state=state_file))

    def _numbered(self) -> list[Path]:
        return sorted(
            (path for path in self._folder.glob("*.json") if path.stem.isdecimal()), key=lambda p: int(p.stem)
        )

    def _write(self, kind: str, serial: int, state: State, end_id: int = 0) -> DataFile:
        name, content = f"{kind}-{serial:06d}.safetensors", pack(state)
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._folder / name, content)
        return DataFile(name=name, crc32=zlib.crc32(content), serial=serial, end_id=end_id)

    def _commit(self, name: str, manifest: Manifest) -> None:
        write_atomically(self._folder / f"{name}.json", manifest.model_dump_json(indent=1).encode())

    def _remove_unlisted(self) -> None:
        try:
            manifests = [_read_manifest(path) for path in self._folder.glob("*.json")]
        except InputError:
            return  # what a damaged manifest needs is unknown
        listed = {file.name for manifest in manifests for file in manifest.files}
        for kind in ("state", "rows", "targets", "best"):
            for path in self._folder.glob(f"{kind}-[0-9]*"):
                if path.name not in listed and path.suffix in (".safetensors", PARTIAL):
                    path.unlink()


def _described(state: State, config: Config, spec: EnvSpec) -> State:
    return {**state, "config": to_toml(config), "spec": dataclasses.asdict(spec)}


def _read_manifest(path: Path) -> Manifest:
    try:
        text = path.read_bytes()
        version = Version.model_validate_json(text).format
        if version > FORMAT:
            raise InputError(
                f"Checkpoint {path} has format {version}, newer than the {FORMAT} that this version reads. "
                "Upgrade muzero."
            )
        return Manifest.model_validate_json(text)
    except (OSError, ValidationError):
        raise _damaged(path, "it is not a valid manifest") from None


def _read_checked(manifest: Path, file: DataFile) -> bytes:
    try:
        content = (manifest.parent / file.name).read_bytes()
        fault = "" if zlib.crc32(content) == file.crc32 else "does not match its checksum"
    except OSError as error:
        fault = f"cannot be read ({error.strerror})"
    if fault:
        raise _damaged(manifest, f"{file.name} {fault}", file.name)
    return content


def _damaged(manifest: Path, reason: str, culprit: str = "") -> InputError:
    others = [path for path in manifest.parent.glob("[0-9]*.json") if path != manifest]
    advice = "Restore it from a copy"
    if any(not culprit or culprit.encode() not in path.read_bytes() for path in others):
        advice += f", or move {manifest.name} away to use the latest checkpoint that remains"
    return InputError(f"Checkpoint {manifest} is damaged: {reason}. {advice}.")
