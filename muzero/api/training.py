"""Starting and resuming runs."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from muzero.config.layers import Layer, make_layer, read_layer, stack
from muzero.errors import InputError
from muzero.records import Summary
from muzero.runtime import resolve
from muzero.runtime.checkpoints import Checkpoints
from muzero.runtime.driver import Driver
from muzero.runtime.run_dir import CONFIG, claim, default_path, has_played, require_run

PathLike = str | os.PathLike[str]


def train(
    env: str | None = None,
    *,
    run_dir: PathLike | None = None,
    resume: PathLike | None = None,
    config: PathLike | None = None,
    **settings: Any,
) -> Summary:
    """Train until a budget is spent, the target is confirmed, or a signal arrives.

    `settings` are those of docs/settings.md: `seed=1`, `search={"simulations": 50}`.
    Raises InputError before anything is started or written, and RunError if the run fails.
    """
    return start({**({"env": env} if env else {}), **settings}, run_dir, resume, config, time.monotonic())


def start(
    settings: dict[str, Any],
    run_dir: PathLike | None,
    resume: PathLike | None,
    config: PathLike | None,
    started: float,
) -> Summary:
    layers = [*([read_layer(Path(config).expanduser())] if config else []), make_layer(settings)]
    path = Path(run_dir).expanduser() if run_dir else None
    if "://" in str(run_dir):
        raise InputError(f"The run directory must be a local path, not the URL {run_dir}.")
    if resume is not None:
        resumed = Path(resume).expanduser()
        if path and path.resolve() != resumed.resolve():
            raise InputError("--run-dir conflicts with --resume: a run goes on in its own directory.")
        return _resume(resumed, layers, started)
    setup = resolve.for_new_run(*layers)
    path = path or default_path(
        setup.config, layers[-1].values.get("env.id", setup.config.env.id), datetime.now(UTC)
    )
    with claim(path, new=True):
        return Driver(setup, path, None, None, started).run()


def _resume(path: Path, layers: list[Layer], started: float) -> Summary:
    require_run(path)
    with claim(path, new=False):
        checkpoints, written = Checkpoints(path), read_layer(path / CONFIG)
        saved = checkpoints.open("latest")
        if saved:
            saved.verify()
            setup = resolve.for_resume(saved.config, saved.spec, written, *layers)
        elif has_played(path):
            raise InputError(f"{path} has lost its checkpoints, so it cannot be resumed.")
        else:  # killed before its first save
            setup = resolve.for_resume(stack(written), None, *layers)
        return Driver(setup, path, saved, checkpoints.open("best"), started).run()
