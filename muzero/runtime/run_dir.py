"""A run's directory: its name, and sole use of it."""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pytz
from filelock import FileLock, Timeout

from muzero.config import Config
from muzero.errors import InputError, suggest

CONFIG, SUMMARY = "config.toml", "summary.json"
_RUN_FILES = (CONFIG, SUMMARY, "metrics.jsonl", "checkpoints", "tensorboard")


def default_path(config: Config, env_name: str, now: datetime) -> Path:
    words = "-".join([Path(env_name).name, *config.tags])
    stem = re.sub(r"[^\w]+", "-", words).strip("-").encode()[:150].decode(errors="ignore")
    path = Path("runs") / f"{stem}-{now.astimezone(pytz.timezone(config.time_zone)):%Y%m%d-%H%M%S}"
    numbered = (path.with_name(f"{path.name}-{number}") for number in range(2, 10_000))
    return path if not path.exists() else next(other for other in numbered if not other.exists())


def require_run(path: Path) -> None:
    if not (path / CONFIG).is_file():
        near = [str(config.parent) for folder in (path, path.parent) for config in folder.glob(f"*/{CONFIG}")]
        raise InputError(f"{path} holds no run: it has no {CONFIG}.{suggest(str(path), near)}")


def has_played(path: Path) -> bool:
    logged = path / "metrics.jsonl"
    return (logged.exists() and logged.stat().st_size > 0) or any(path.glob("checkpoints/rows-*"))


@contextlib.contextmanager
def claim(path: Path, new: bool) -> Iterator[None]:
    """The system releases the lock when its holder dies, so a killed run leaves nothing to clear."""
    lock = FileLock(path / ".lock", blocking=False)
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{path} is in use by a run that is still going.") from None
    except OSError as error:
        raise InputError(f"Cannot use {path} as a run directory: {error.strerror}.") from None
    try:
        if new and (found := [name for name in _RUN_FILES if (path / name).exists()]):
            raise InputError(
                f"{path} already holds a run ({found[0]}). Use --resume, or choose another --run-dir."
            )
        yield
    finally:
        lock.release()
