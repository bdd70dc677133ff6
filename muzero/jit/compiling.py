"""numba compilation, cached by content.

numba keys its cache on a function's own file and folder. That misses edits to callees in other
files, and compiles again for every copy of the source. This cache is keyed on all kernel sources.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import re
import shutil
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


def baked_in(package: Path) -> list[Path]:
    """The files that have kernels, and those of ours that they import, whose constants are compiled in."""
    sources = {path: path.read_text(encoding="utf-8") for path in package.rglob("*.py")}
    kernels = {path for path, source in sources.items() if "muzero.jit.compiling" in source}  # this file too
    imported = {
        package.joinpath(*module.split(".")).with_suffix(".py")
        for path in kernels
        for module in re.findall(r"^from muzero\.(\S+) import", sources[path], re.MULTILINE)
    }
    return sorted(kernels | (imported & sources.keys()))


@functools.cache
def cache_folder() -> Path:
    sources = b"".join(path.read_bytes() for path in baked_in(Path(__file__).parents[1]))
    version = hashlib.sha256(sources).hexdigest()[:16]
    folder = Path(numba.config.CACHE_DIR or user_cache_dir("muzero", appauthor=False)) / version
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # read-only, as in containers. A copy keeps what the image has compiled
        scratch = Path(tempfile.mkdtemp(prefix="muzero-kernels-"), version)
        scratch.mkdir()
        atexit.register(shutil.rmtree, scratch.parent, ignore_errors=True)
        for path in folder.glob("*.nb[ic]"):
            with contextlib.suppress(OSError):
                shutil.copyfile(path, scratch / path.name)
        return scratch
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
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        dispatcher._cache = _Cache(function)
        with FileLock(cache_folder() / f"{function.__name__}.lock"):  # one process compiles; the rest load
            dispatcher.compile(arguments)
        dispatcher.disable_compile()
        return dispatcher

    return compile_now


def unchecked(compiled: Any) -> Callable[..., Any]:
    """A kernel's entry point, past numba's check of the arguments' types, which takes longer than one small
    tree's simulation. The caller must give arrays of the right dtype, in C order.
    """
    (overload,) = compiled.overloads.values()
    return overload.entry_point


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    simulated = numba.config.ENABLE_CUDASIM  # CUDA's simulator calls it from Python
    return numba.njit(no_cpython_wrapper=not simulated, forceinline=True, **_OPTIONS)(function)


def array(dtype: DTypeLike, dimensions: int = 1, readonly: bool = False) -> Any:
    return types.Array(numba.from_dtype(np.dtype(dtype)), dimensions, "C", readonly=readonly)


def record(kind: type, *fields: Any) -> Any:
    """The numba type of a NamedTuple with these field types."""
    return types.BaseTuple.from_types(fields, kind)
