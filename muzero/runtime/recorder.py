"""Writes a run's files in order, on a thread of its own, so that training never waits for storage."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from muzero.config import Config
from muzero.config.layers import to_toml
from muzero.records import EnvSpec, Snapshot, State, Summary
from muzero.runtime.checkpoints import Checkpoints, Saved
from muzero.runtime.files import explained, write_atomically
from muzero.runtime.run_dir import CONFIG, SUMMARY, RunDir


class Recorder:
    def __init__(self, run: RunDir, config: Config, spec: EnvSpec, saved: Saved | None) -> None:
        self._run, self._config, self._spec = run, config, spec
        self._checkpoints = Checkpoints(run.path)
        self._thread = ThreadPoolExecutor(1, "recorder")
        self._writes: deque[Future[None]] = deque()
        self.saved = saved  # the newest checkpoint that is written
        self.failed = False  # a later checkpoint would then lack a lost one's changes

    def write_config(self) -> None:
        self._submit(lambda: write_atomically(self._run.path / CONFIG, to_toml(self._config).encode()))

    def write_summary(self, summary: Summary) -> None:
        self._submit(lambda: self._write_summary(summary))

    def write_best(self, state: State) -> None:
        self._submit(lambda: self._checkpoints.save_best(self._config, self._spec, state))

    def write_checkpoint(self, snapshot: Snapshot, summary: Summary) -> None:
        def write() -> None:
            self._run.upload_logs()
            self.saved = self._checkpoints.save(self._config, self._spec, snapshot, self.saved)
            self._write_summary(summary)

        self._submit(write)

    def is_idle(self, wait: bool = False) -> bool:
        """Raises what a write raised."""
        while self._writes and (wait or self._writes[0].done()):
            try:
                self._writes.popleft().result()
            except Exception:
                self.failed = True
                raise
        return not self._writes

    def forget_faults(self) -> None:
        """Wait for the writes under way, whatever becomes of them."""
        while self._writes:
            self._writes.popleft().exception()

    def close(self) -> None:
        self._thread.shutdown()

    def _submit(self, write: Callable[[], None]) -> None:
        def checked() -> None:
            with explained(self._run.path, "write to"):
                self._run.confirm()
                write()

        self._writes.append(self._thread.submit(checked))

    def _write_summary(self, summary: Summary) -> None:
        write_atomically(self._run.path / SUMMARY, json.dumps(dataclasses.asdict(summary), indent=1).encode())
