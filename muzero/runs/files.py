"""Files that are whole or absent, on disk or at a URL, and nested state as safetensors."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from muzero.errors import RunError, explained
from muzero.records import Array, State

if TYPE_CHECKING:
    from upath import UPath

type Location = Path | UPath  # the second for a URL

PARTIAL = ".partial"
_OUTLINE = "outline"


# For URLs, the path's own glob, read_bytes and unlink would read a name such as run[1] as a pattern, or
# take several requests.


def files_in(folder: Location, pattern: str) -> list[Location]:
    """Those whose whole name matches a regular expression."""
    try:
        paths = folder.iterdir() if isinstance(folder, Path) else folder.fs.ls(folder.path, detail=False)
        names = [Path(path).name for path in paths]
    except FileNotFoundError, NotADirectoryError:
        return []
    return [folder / name for name in names if re.fullmatch(pattern, name)]


def read(path: Location) -> bytes:
    return path.read_bytes() if isinstance(path, Path) else path.fs.cat_file(path.path)


def remove(path: Location) -> None:
    path.unlink() if isinstance(path, Path) else path.fs.rm_file(path.path)


def write_atomically(path: Location, content: bytes) -> None:
    with explained(path, "write"):
        if isinstance(path, Path):
            _write_and_rename(path, content)
        else:  # an object store shows an upload only once it is whole
            path.fs.pipe_file(path.path, content)


def write_in_folder(path: Location, content: bytes) -> None:
    """Makes the folder only if it is missed: on S3, that would need rights to the whole bucket."""
    try:
        write_atomically(path, content)
    except RunError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content)


def _write_and_rename(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError:
        partial.unlink(missing_ok=True)  # on a full disk, the summary needs the room
        raise
    partial.replace(path)
    if os.name == "posix":  # the rename must reach the disk before anything that relies on it
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def pack(state: State) -> bytes:
    """Arrays become tensors named by their path. The rest is JSON, in the tensor `outline`."""
    arrays: dict[str, Array] = {}

    def outline(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[path] = np.asarray(value, order="C")
            return {"$array": path}
        if isinstance(value, dict):
            return {key: outline(item, f"{path}/{key}") for key, item in value.items()}
        return value

    text = json.dumps(outline(state, ""))
    return safetensors.numpy.save({**arrays, _OUTLINE: np.frombuffer(text.encode(), np.uint8)})


def unpack(content: bytes) -> State:
    arrays = safetensors.numpy.load(content)
    return json.loads(
        arrays[_OUTLINE].tobytes(), object_hook=lambda table: arrays.get(table.get("$array", ""), table)
    )
