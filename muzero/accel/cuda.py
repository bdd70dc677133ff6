"""Keeping a GPU fed: uploads that overlap its work, and many kernels launched as one graph."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from muzero.records import Array

_WARM_UP_CALLS = 2  # libraries choose kernels and allocate on first use, which a graph cannot hold


class Graphed[Result]:
    """Calls a function a few times, and then replays what it launched.

    The function must read the same tensors at each call. It then returns the same tensors, refilled.
    """

    def __init__(self, function: Callable[[], Result]) -> None:
        self._function, self._calls = function, 0
        self._graph = torch.cuda.CUDAGraph()

    def __call__(self) -> Result:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._function()
        if self._calls == _WARM_UP_CALLS + 1:
            stream = torch.cuda.current_stream()
            with (
                _no_collection(),
                torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"),
            ):
                self._result = self._function()
        self._graph.replay()
        return self._result


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Destroying a dropped graph during a capture would spoil the capture."""
    was_enabled = gc.isenabled()
    gc.collect()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Uploader:
    """Sends arrays to the same tensors each time, through pinned memory and on a stream of its own."""

    def __init__(self, like: Sequence[Array], device: torch.device) -> None:
        starts = np.cumsum([0, *(-(-array.nbytes // 256) * 256 for array in like)]).tolist()
        self._pinned = torch.zeros(starts[-1], dtype=torch.uint8, pin_memory=True)
        self._arriving, self._arrived = (torch.zeros_like(self._pinned, device=device) for _ in range(2))
        self._stream = torch.cuda.Stream(device)
        self._stream.wait_stream(torch.cuda.current_stream())

        def views(flat: Tensor) -> list[Tensor]:
            return [
                flat[start : start + array.nbytes].view(getattr(torch, array.dtype.name)).view(array.shape)
                for array, start in zip(like, starts)
            ]

        self._slots = [view.numpy() for view in views(self._pinned)]
        self.tensors = views(self._arrived)

    def upload(self, arrays: Sequence[Array]) -> None:
        """Arrays may have fewer rows than `like`. Wait for work that follows this before calling again."""
        for slot, array in zip(self._slots, arrays):
            slot[: len(array)] = array
        with torch.cuda.stream(self._stream):
            self._arriving.copy_(self._pinned, non_blocking=True)
        torch.cuda.current_stream().wait_stream(self._stream)
        self._arrived.copy_(self._arriving)
