"""A run's directory: where it is, its name, and sole use of it."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import pytz
from filelock import FileLock, Timeout

from muzero.config import Config
from muzero.errors import InputError, explained, missing_extra, suggest
from muzero.runs.files import Location, files_in
from muzero.usercode.importing import in_job_folder

CONFIG, SUMMARY, METRICS, BOARD, LOCK = "config.toml", "summary.json", "metrics.jsonl", "tensorboard", ".lock"
GRADIENTS = "gradients"
RUN_FILES = (CONFIG, SUMMARY, METRICS, BOARD, GRADIENTS, "checkpoints")
JOB_RUNS = "~/muzero-jobs"


class RunDir:
    """A directory that this process alone writes to."""

    def __init__(self, path: Location, logs: Path) -> None:
        self.path = path
        self.logs = logs  # where files that grow are kept: on this machine, wherever `path` is

    def confirm(self) -> None:
        """Raise RunError if another process has taken the directory over."""

    def upload_logs(self) -> None:
        """Make `path` hold what `logs` does."""


def locate(name: str | os.PathLike[str], writing: bool = False) -> Location:
    """A path or an fsspec URL. A Ray job's folder is temporary, so relative paths there lead elsewhere."""
    text = str(name).removeprefix("file://")
    if "://" in text:
        from upath import UPath

        with explained(text, "use", InputError):
            try:
                url = UPath(text, use_listings_cache=False)
                url.fs  # noqa: B018  # which imports the driver
            except ImportError:
                if text.startswith("s3://"):
                    raise missing_extra("s3fs", "s3") from None
                raise
        return url
    path = Path(text).expanduser()
    if in_job_folder() and (writing or not path.exists()):
        return Path(JOB_RUNS).expanduser() / path
    return path


def default_path(config: Config, env_name: str, now: datetime) -> Location:
    name = f"{_stem(config, env_name)}-{now.astimezone(pytz.timezone(config.time_zone)):%Y%m%d-%H%M%S}"
    runs = locate("runs", writing=True)
    candidates = (runs / (f"{name}-{number}" if number > 1 else name) for number in range(1, 10_000))
    return next(path for path in candidates if not path.exists())


def newest_default_path(config: Config, env_name: str) -> Location:
    stem, runs = _stem(config, env_name), locate("runs", writing=True)
    found = runs.glob(f"{stem}-{'[0-9]' * 8}-{'[0-9]' * 6}*/{CONFIG}")
    newest = max(found, key=lambda path: path.stat().st_mtime, default=None)
    if not newest:
        raise InputError(f"{runs} holds no run named {stem}-TIME to resume. Name one: --resume RUN_DIR.")
    return newest.parent


def _stem(config: Config, env_name: str) -> str:
    return as_file_name("-".join([Path(env_name).name, *config.tags]))


def as_file_name(words: str) -> str:
    return re.sub(r"[^\w]+", "-", words).strip("-").encode()[:150].decode(errors="ignore")


def holds_run(path: Location) -> bool:
    with explained(path, "read", InputError):
        try:
            (path / CONFIG).stat()  # is_file() would take a store that cannot be reached for an empty one
        except FileNotFoundError, NotADirectoryError:
            return bool(files_in(path / "checkpoints", r".*\.json"))
    return True


def require_run(path: Location) -> None:
    if not holds_run(path):
        folders = (path, path.parent) if isinstance(path, Path) else ()
        near = [str(config.parent) for folder in folders for config in folder.glob(f"*/{CONFIG}")]
        raise InputError(
            f"{path} holds no run: it has no {CONFIG} and no checkpoint.{suggest(str(path), near)}"
        )


def has_played(path: Location) -> bool:
    logged = path / METRICS
    return (logged.exists() and logged.stat().st_size > 0) or bool(files_in(path / "checkpoints", "rows-.*"))


def in_use(path: Location) -> InputError:
    return InputError(f"{path} is in use by a run that is still going.")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[RunDir]:
    """The system releases the lock when its holder dies, so a killed run leaves nothing to clear."""
    lock = FileLock(path / LOCK, blocking=False)
    try:
        made = [folder for folder in (path, *path.parents) if not folder.exists()]
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise in_use(path) from None
    except OSError as error:
        raise InputError(f"Cannot use {path} as a run directory: {error.strerror}.") from None
    try:
        yield RunDir(path, path)
    finally:
        lock.release()
        if made and not (path / CONFIG).exists():  # the run was refused
            with contextlib.suppress(OSError):
                (path / LOCK).unlink(missing_ok=True)
                for folder in made:
                    folder.rmdir()
