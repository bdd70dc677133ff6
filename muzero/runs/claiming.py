"""Sole use of a run's directory, on disk or at a URL."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from muzero.errors import InputError
from muzero.runs.files import Location
from muzero.runs.remote_dir import leased
from muzero.runs.run_dir import RUN_FILES, RunDir, locked


@contextlib.contextmanager
def claim(path: Location, new: bool) -> Iterator[RunDir]:
    with locked(path) if isinstance(path, Path) else leased(path) as run:
        if new and (found := [name for name in RUN_FILES if (path / name).exists()]):
            raise InputError(
                f"{path} already holds a run ({found[0]}). Use --resume, or choose another --run-dir."
            )
        yield run
