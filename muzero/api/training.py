"""Starting and resuming runs."""

import logging
import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from muzero.config.layers import Layer, make_layer, read_layer, stack
from muzero.errors import InputError
from muzero.records import Summary
from muzero.runtime import resolve
from muzero.runtime import run_dir as dirs
from muzero.runtime.checkpoints import Checkpoints, DamagedError, Saved
from muzero.runtime.driver import Driver
from muzero.runtime.files import Location
from muzero.runtime.hosting import hosted

PathLike = str | os.PathLike[str]

_log = logging.getLogger(__name__)


def train(
    env: str | None = None,
    *,
    run_dir: PathLike | None = None,
    resume: PathLike | bool | None = None,
    config: PathLike | None = None,
    address: str | None = None,
    **settings: Any,
) -> Summary:
    """Train until a budget is spent, the target is confirmed, or a signal arrives.

    `settings` are those of docs/settings.md: `seed=1`, `search={"simulations": 50}`.
    Raises InputError before anything is started or written, and RunError if the run fails.
    """
    named = {**({"env": env} if env else {}), **settings}
    return start(named, time.monotonic(), run_dir=run_dir, resume=resume, config=config, address=address)


def start(
    settings: dict[str, Any],
    started: float,
    run_dir: PathLike | None,
    resume: PathLike | bool | None,
    config: PathLike | None,
    address: str | None,
) -> Summary:
    layers = [*([read_layer(Path(config).expanduser())] if config else []), make_layer(settings)]
    path = dirs.locate(run_dir, writing=True) if run_dir else None
    if not isinstance(resume, bool | None):
        resumed = dirs.locate(resume, writing=True)
        if path and path.resolve() != resumed.resolve():
            raise InputError("--run-dir conflicts with --resume: a run goes on in its own directory.")
        return _resume(resumed, layers, address, started)
    if resume and path and dirs.holds_run(path):
        return _resume(path, layers, address, started)
    setup = resolve.for_new_run(*layers)
    name = layers[-1].values.get("env.id", setup.config.env.id)
    if resume and not path:
        return _resume(dirs.newest_default_path(setup.config, name), layers, address, started)
    path = path or dirs.default_path(setup.config, name, datetime.now(UTC))
    with dirs.claim(path, new=True) as run, hosted(setup, address) as make_runner:
        return Driver(setup, run, None, None, started).run(make_runner)


def _resume(path: Location, layers: list[Layer], address: str | None, started: float) -> Summary:
    dirs.require_run(path)
    with dirs.claim(path, new=False) as run:
        checkpoints, written = Checkpoints(path), read_layer(path / dirs.CONFIG)
        saved = checkpoints.latest()
        if saved:
            setup = resolve.for_resume(saved.config, saved.spec, written, *layers)
        elif dirs.has_played(path):
            raise InputError(f"{path} has lost its checkpoints, so it cannot be resumed.")
        else:  # killed before its first save
            setup = resolve.for_resume(stack(written), None, *layers)
        with hosted(setup, address) as make_runner:
            return Driver(setup, run, saved, _best(checkpoints), started).run(make_runner)


def _best(checkpoints: Checkpoints) -> Saved | None:
    try:
        return checkpoints.best()
    except DamagedError as error:
        _log.warning("%s The next evaluation will replace it.", error)
        return None
