"""An exported model, run by ONNX Runtime. That needs no torch, and none of its maker's code."""

import os
from typing import Any

import numpy as np

from muzero.errors import InputError, import_extra
from muzero.records import Array, Graphs


class _Session:
    def __init__(self, graph: bytes) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read as the library loads
        runtime = import_extra("onnxruntime", "export")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # more would spin between a search's small calls
        try:
            self._session = runtime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot open the exported model: {error}") from error
        self._dtypes = {
            each.name: np.int64 if "int64" in each.type else np.float32 for each in self._session.get_inputs()
        }

    def run(self, **inputs: Array) -> Any:
        return self._session.run(
            None, {name: np.asarray(inputs[name], dtype) for name, dtype in self._dtypes.items()}
        )

    def load(self, arrays: dict[str, Array]) -> None:
        """The weights are in the graph."""


class GraphStep(_Session):
    def __call__(self, sources: Array, picks: Array, actions: Array, states: Array, outputs: Array) -> None:
        states[: len(picks)], outputs[:] = self.run(
            source=sources[picks, np.arange(len(picks))], second=actions
        )


class GraphCore(_Session):
    """As EagerCore."""

    def __init__(self, graphs: Graphs) -> None:
        super().__init__(graphs.recall or b"")
        self._size = graphs.memory_size

    def __call__(self, states: Array, outputs: Array, memory: Array | None) -> Array:
        before = np.zeros((len(states), self._size)) if memory is None else memory
        states[:], outputs[:], after = self.run(source=states, second=before)
        return after
