"""numba compilation, cached by content.

numba keys its cache on a function's own file and folder. That misses edits to callees in other
files, and compiles again for every copy of the source. This cache is keyed on all kernel sources.
"""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba import types
from numba.core import caching
from numba.misc.appdirs import user_cache_dir
from numpy.typing import DTypeLike

# Everything but the assumption that no value is infinite or NaN.
_FAST_MATH = {"nsz", "arcp", "contract", "afn", "reassoc"}
# With no runtime (_nrt), kernels cannot allocate, and pay for no reference counts.
_OPTIONS = {"_nrt": False, "fastmath": _FAST_MATH, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def cache_folder() -> Path:
    package = Path(__file__).parents[1]
    sources = [path.read_bytes() for path in sorted(package.rglob("*.py"))]
    baked_in = [source for source in sources if b"muzero.ops.jit" in source]  # this file too
    baked_in.append((package / "records.py").read_bytes())
    version = hashlib.sha256(b"".join(baked_in)).hexdigest()[:16]
    folder = Path(numba.config.CACHE_DIR or user_cache_dir("muzero", appauthor=False)) / version
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return Path(tempfile.mkdtemp(prefix="muzero-kernels-"))  # a read-only home, as in containers
    return folder


class _Locator(caching.InTreeCacheLocator):
    def get_cache_path(self) -> str:
        return os.fspath(cache_folder())

    def get_source_stamp(self) -> str:
        return cache_folder().name


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_Locator,)

    def load_overload(self, signature: Any, context: Any) -> Any:
        """numba's own first sets up its whole compiler, which takes 0.4 s in every process."""
        return self._load_overload(signature, context)


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """A function that Python calls, compiled for these argument types when its module is imported."""

    def compile_now(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(**_OPTIONS)(function)
        dispatcher._cache = _Cache(function)
        with FileLock(cache_folder() / f"{function.__name__}.lock"):  # one process compiles; the rest load
            dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return dispatcher

    return compile_now


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    simulated = numba.config.ENABLE_CUDASIM  # CUDA's simulator calls it from Python
    return numba.njit(no_cpython_wrapper=not simulated, forceinline=True, **_OPTIONS)(function)


def array(dtype: DTypeLike, dimensions: int = 1, readonly: bool = False) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


def record(kind: type, *fields: Any) -> Any:
    """The numba type of a NamedTuple with these field types."""
    return types.BaseTuple.from_types(fields, kind)
