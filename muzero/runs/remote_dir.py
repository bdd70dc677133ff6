"""A run directory at a URL, where files can be neither locked nor appended to."""

import contextlib
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from muzero.errors import InputError, RunError, explained
from muzero.runs.files import Location, read, remove, write_atomically
from muzero.runs.run_dir import BOARD, LOCK, METRICS, RunDir, in_use

BEAT_SECONDS = 4.0


class _RemoteDir(RunDir):
    def __init__(self, path: Location, logs: Path) -> None:
        super().__init__(path, logs)
        self._owner = uuid.uuid4().hex

    def holder(self) -> str:
        try:
            return read(self.path / LOCK).decode()
        except FileNotFoundError:
            return ""

    def beat(self) -> None:
        write_atomically(self.path / LOCK, f"{self._owner} {time.monotonic()}".encode())

    def confirm(self) -> None:
        with explained(self.path / LOCK, "read"):
            if not self.holder().startswith(self._owner):
                raise RunError(f"Another run has taken over {self.path}.")

    def upload_logs(self) -> None:
        for log in [self.logs / METRICS, *self.logs.glob(f"{BOARD}/*")]:
            write_atomically(self.path / log.relative_to(self.logs).as_posix(), log.read_bytes())


@contextlib.contextmanager
def leased(path: Location) -> Iterator[RunDir]:
    """The holder keeps rewriting a file. One that stays the same was left by a run that was killed."""
    with tempfile.TemporaryDirectory(prefix="muzero-logs-") as logs:
        run, done = _RemoteDir(path, Path(logs)), threading.Event()
        try:
            with explained(path, "use"):
                holder, deadline = run.holder(), time.monotonic() + 3 * BEAT_SECONDS
                while holder and time.monotonic() < deadline:
                    time.sleep(BEAT_SECONDS / 4)
                    if run.holder() not in (holder, ""):
                        raise in_use(path)
                run.beat()
                with contextlib.suppress(FileNotFoundError):
                    (run.logs / METRICS).write_bytes(read(path / METRICS))
        except RunError as error:
            raise InputError(str(error)) from error

        def keep_beating() -> None:
            while not done.wait(BEAT_SECONDS):
                with contextlib.suppress(RunError):  # the next save reports it
                    run.confirm()
                    run.beat()

        heart = threading.Thread(target=keep_beating, daemon=True)
        heart.start()
        try:
            yield run
        finally:
            done.set()
            heart.join()
            with contextlib.suppress(Exception):
                run.confirm()
                remove(path / LOCK)
