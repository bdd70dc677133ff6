"""Writes a run's files in order, on a thread of its own, so that training never waits for storage."""

import dataclasses
import json
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import safetensors.numpy

from muzero.config import Config
from muzero.config.layers import to_toml
from muzero.errors import explained
from muzero.records import Array, EnvSpec, Evaluation, Snapshot, State, Summary
from muzero.runs import trust
from muzero.runs.checkpoints import Checkpoints, Saved
from muzero.runs.files import files_in, remove, write_atomically, write_in_folder
from muzero.runs.run_dir import CONFIG, GRADIENTS, SUMMARY, RunDir
from muzero.runtime import resharding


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
        self._submit(lambda: trust.sign(self._run.path, self._config))

    def write_summary(self, summary: Summary) -> None:
        self._submit(lambda: self._write_summary(summary))

    def write_best(self, state: State) -> None:
        self._submit(lambda: self._checkpoints.save_best(self._config, self._spec, state))

    def write_evaluated(self, evaluation: Evaluation) -> None:
        scores = {name: score.as_dict() for name, score in evaluation.scores.items()}
        result = {"training_step": evaluation.weights.training_step, "scores": scores}
        state = {"evaluation": result, "learner": {"model": evaluation.weights.arrays}}
        if self._config.checkpoint.history:
            self._submit(lambda: self._checkpoints.save_to_history(self._config, self._spec, state))

    def write_gradients(self, by_step: dict[int, dict[str, Array]]) -> None:
        """Returns once they are written, so that none pile up."""

        def write() -> None:
            folder = self._run.path / GRADIENTS
            for step, arrays in by_step.items():
                write_in_folder(folder / f"{step:09d}.safetensors", safetensors.numpy.save(arrays))

        self._submit(write)
        self.is_idle(wait=True)

    def drop_gradients_after(self, step: int) -> None:
        def drop() -> None:
            for path in files_in(self._run.path / GRADIENTS, r"[0-9]+\.safetensors"):
                if int(path.stem) > step:
                    remove(path)

        self._submit(drop)

    def write_checkpoint(self, snapshot: Snapshot, summary: Summary) -> None:
        def write() -> None:
            self._run.upload_logs()
            self.saved = self._checkpoints.save(self._config, self._spec, snapshot, self.saved)
            self._write_summary(summary)

        self._submit(write)

    def fit_to_shards(self) -> None:
        def fit() -> None:
            self.saved = self.saved and resharding.fitted(self._checkpoints, self.saved, self._config)

        self._submit(fit)
        self.is_idle(wait=True)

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
