"""Training changes settings that the whole process shares. These put the caller's own back afterwards."""

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from unittest import mock

import numpy as np


@contextlib.contextmanager
def process_as_found() -> Iterator[None]:
    """Ray replaces the excepthook as it is imported, and envs draw from the global generators."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.callback(setattr, sys, "excepthook", sys.excepthook)
        restore.enter_context(mock.patch.dict(os.environ))
        if "torch" in sys.modules:
            restore.enter_context(torch_as_found())
        yield


@contextlib.contextmanager
def torch_as_found() -> Iterator[None]:
    import torch

    with np.errstate(under="ignore"):
        flushes = bool(np.finfo(np.float32).tiny / np.float32(2) == 0)  # torch has no getter for it
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with contextlib.ExitStack() as restore:
        restore.callback(torch.set_num_threads, torch.get_num_threads())
        restore.callback(torch.set_flush_denormal, flushes)
        restore.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        restore.callback(torch.set_rng_state, torch.get_rng_state())
        for gpu in gpus:
            restore.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state(gpu), gpu)
        # The caller may be inside no_grad(), or have another default dtype.
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        with torch.enable_grad():
            yield
