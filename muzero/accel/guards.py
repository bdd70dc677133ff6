"""Proves that a function's Python side would do the same if it ran again.

A tape replays tensor operations and no Python. That is right only while every Python value that the function
can read stays as it was, and it calls nothing that has effects or state of its own. So the code that ran is
traced, the values that its names can reach are noted, and those are compared before each replay.
"""

import contextlib
import dis
import functools
import operator
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from muzero.accel.plan import RefusedError

_PURE_MODULES = {
    "torch",
    "math",
    "operator",
    "_operator",
    "itertools",
    "functools",
    "_functools",
    "collections",
}
_PURE_MODULES |= {"builtins", "typing", "contextlib", "dataclasses", "abc", "enum"}
_IMPURE_BUILTINS = {"print", "input", "open", "next", "eval", "exec", "breakpoint", "globals", "__import__"}
_ESCAPES = {"numpy", "tolist", "manual_seed"}  # which no recorder sees
_CONSTANTS = (
    *(type(None), bool, int, float, complex, str, bytes, range, slice, types.EllipsisType, np.generic),
    *(torch.Tensor, torch.dtype, torch.device, torch.layout, torch.memory_format, torch.autocast),
)
_UNTRACED = tuple(map(str, (Path(torch.__file__).parent, Path(__file__).parent)))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_GRADIENT_STATE = operator.attrgetter("requires_grad", "_backward_hooks")
_MISSING = object()


class Trace:
    """The code that ran, torch's and the standard library's aside, and the arguments that it got."""

    def __init__(self) -> None:
        self.code: dict[types.CodeType, dict[str, Any]] = {}  # with its globals
        self.arguments: list[Any] = []
        self._is_paused = False

    def __call__(self, frame: types.FrameType, *_: Any) -> Any:
        if self._is_paused:
            return None
        file = frame.f_code.co_filename
        if file == "<frozen importlib._bootstrap>":  # torch imports on first use, through any import hooks
            self._is_paused = True
            return self._watch_import
        is_standard = file.startswith(("<frozen", _STANDARD_LIBRARY)) and "-packages" not in file
        if not (is_standard or file.startswith(_UNTRACED)):
            self.code[frame.f_code] = frame.f_globals
            self.arguments += [each for each in frame.f_locals.values() if not isinstance(each, Iterator)]
        return None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Far cheaper than `sys.settrace(None)`, after which Python instruments all code anew."""
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def _watch_import(self, frame: types.FrameType, event: str, _: Any) -> Any:
        self._is_paused = event != "return"
        return self._watch_import


@contextlib.contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


class _Watched:
    """Values, each with the function that reads it again."""

    def __init__(self, is_same: Callable[[Any, Any], bool]) -> None:
        self._is_same = is_same
        self._readers: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._labels: list[str] = []

    def add(self, reader: Callable[[], Any], label: str) -> None:
        self._readers.append(reader)
        self._values.append(reader())
        self._labels.append(label)

    def require_unchanged(self) -> None:
        same = list(map(self._is_same, map(operator.call, self._readers), self._values))
        if False in same:
            raise RefusedError(
                f"it depends on {self._labels[same.index(False)]}, a Python value that changes"
            )


class Guards:
    def __init__(self, function: Any, trace: Trace) -> None:
        """Raises RefusedError if the code can reach something that cannot be watched."""
        self._names = {name for code in trace.code for name in code.co_names}
        self._names |= {
            each for code in trace.code for each in code.co_consts if isinstance(each, str)
        }  # getattr
        self._seen: dict[int, Any] = {}
        self._objects, self._summaries = _Watched(operator.is_), _Watched(operator.eq)
        for code, globals_ in trace.code.items():
            self._visit_code(code, globals_)
        for value in (function, *trace.arguments):
            self._visit(value, "an argument")

    def require_unchanged(self) -> None:
        self._objects.require_unchanged()
        self._summaries.require_unchanged()

    def _visit_code(self, code: types.CodeType, globals_: dict[str, Any]) -> None:
        for instruction in dis.get_instructions(code):
            name, kind = instruction.argval, instruction.opname
            if kind in ("LOAD_GLOBAL", "STORE_GLOBAL") and name in globals_:
                self._watch_item(globals_, name)
            elif (
                kind == "IMPORT_NAME"
                or (kind == "STORE_ATTR" and name == "data")  # which changes a tensor with no operation
                or (kind == "LOAD_GLOBAL" and name in _IMPURE_BUILTINS)
                or (kind == "LOAD_ATTR" and name in _ESCAPES)
            ):
                raise RefusedError(f"{code.co_qualname} uses `{name}`")

    def _watch_item(self, table: Any, key: Any) -> None:
        self._objects.add(functools.partial(table.get, key, _MISSING), f"`{key}`")
        self._visit(value := table[key], f"`{key}`")
        if isinstance(value, torch.Tensor) and id(value) not in self._seen:
            self._seen[id(value)] = value
            self._summaries.add(value.data_ptr, f"the memory of `{key}`")
            if isinstance(value, torch.nn.Parameter):
                self._summaries.add(functools.partial(_GRADIENT_STATE, value), f"how `{key}` is trained")

    def _watch_attributes(self, table: Any) -> None:
        for name in self._names.intersection(table):
            self._watch_item(table, name)

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, _CONSTANTS) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, dict):
            self._summaries.add(value.__len__, label)
            for key in value:
                self._watch_item(value, key)
        elif isinstance(value, list | tuple | set | frozenset):
            if isinstance(value, list | set):
                self._summaries.add(functools.partial(_identities, value, list(value)), label)
            for item in value:
                self._visit(item, label)
        elif isinstance(value, np.ndarray):
            self._summaries.add(value.tobytes, label)
        elif isinstance(value, types.MethodType | functools.partial | property | staticmethod | classmethod):
            for part in ("__self__", "__func__", "func", "args", "keywords", "fget"):
                self._visit(getattr(value, part, None), label)
        elif isinstance(value, types.ModuleType | type | types.FunctionType | types.BuiltinFunctionType):
            self._visit_definition(value, label)
        elif not isinstance(value, types.GetSetDescriptorType | types.MemberDescriptorType):
            self._visit_instance(value, label)

    def _visit_definition(self, value: Any, label: str) -> None:
        is_module = isinstance(value, types.ModuleType)
        home = ((value.__name__ if is_module else value.__module__) or "").partition(".")[0]
        if isinstance(value, types.BuiltinFunctionType) and not isinstance(
            value.__self__, types.ModuleType | None
        ):
            self._visit(value.__self__, label)  # a method, such as random.random
        elif isinstance(value, types.FunctionType) and home not in sys.stdlib_module_names:
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                with contextlib.suppress(ValueError):  # it is empty
                    self._visit(cell.cell_contents, f"`{name}`")
                    self._objects.add(functools.partial(getattr, cell, "cell_contents"), f"`{name}`")
            self._visit((value.__defaults__, value.__kwdefaults__), label)
            self._watch_attributes(vars(value))
        elif home in _PURE_MODULES:
            return
        elif home in (*sys.stdlib_module_names, "numpy") or isinstance(value, types.BuiltinFunctionType):
            raise RefusedError(f"it uses {label}, which may have effects or state of its own")
        else:
            self._watch_attributes(vars(value))
            self._visit(getattr(value, "__bases__", ()), label)

    def _visit_instance(self, value: Any, label: str) -> None:
        if type(value).__name__ == "_tuplegetter":  # a NamedTuple's field
            return
        if not hasattr(value, "__dict__") or isinstance(value, Iterator):
            raise RefusedError(f"it uses {label}, a {type(value).__name__}, whose state cannot be watched")
        self._visit(type(value), label)
        table = vars(value)
        self._summaries.add(table.__len__, f"the attributes of {label}")
        self._watch_attributes(table)
        if isinstance(value, torch.nn.Module):  # torch's own code reads these
            for name in table:
                if name in (
                    "_modules",
                    "_parameters",
                    "_buffers",
                    "_forward_hooks",
                    "_forward_pre_hooks",
                    "_backward_hooks",
                ):
                    self._visit(table[name], f"`{name}` of {type(value).__name__}")
                elif not name.startswith("_") and type(value).__module__.startswith("torch."):
                    self._watch_item(table, name)


def _identities(items: Any, kept_alive: list[Any]) -> list[int]:
    return list(map(id, items))
