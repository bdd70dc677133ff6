"""Files that are whole or absent, and nested state as safetensors."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from muzero.records import Array, State

PARTIAL = ".partial"
_OUTLINE = "outline"


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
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
