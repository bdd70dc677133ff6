"""Users' own code, named as `module:Name` or `file.py:Name`."""

import functools
import hashlib
import importlib
import importlib.util
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from muzero.errors import InputError, suggest

moved_files: dict[str, Path] = {}  # where this process has the files that the driver's settings name
FACTORY = "factory:"
factories: dict[str, Callable[..., Any]] = {}  # those that cannot be imported, by the names given them here


def reference_to(factory: Callable[..., Any]) -> str:
    """A name for it: one that any process can import if there is one, or else one that this one knows."""
    module, name = getattr(factory, "__module__", None), getattr(factory, "__name__", "env")
    home = sys.modules.get(module or "")
    if module != "__main__" and getattr(home, name, None) is factory and hasattr(home, "__file__"):
        return f"{module}:{name}"
    for reference, known in factories.items():
        if known is factory:
            return reference
    reference = f"{FACTORY}{name.strip('<>')}-{uuid.uuid4().hex[:6]}"
    factories[reference] = factory
    return reference


def lasting_name(reference: str) -> str:
    """Without what tells one factory from another of the same name."""
    return reference.rpartition("-")[0] if reference.startswith(FACTORY) else reference


def is_file_reference(reference: str) -> bool:
    return reference.rpartition(":")[0].endswith(".py")


def in_job_folder() -> bool:
    """Whether the working directory is Ray's temporary copy of a job's."""
    return "working_dir_files" in Path.cwd().parts


def anchored(reference: str) -> str:
    """The same reference, good from any working directory; or, in a job's, from any copy of that."""
    if not is_file_reference(reference):
        return reference
    location, _, name = reference.rpartition(":")
    path = Path(location).expanduser().resolve()
    if in_job_folder() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return f"{path}:{name}"


def same_but_for_folder(one: object, other: object) -> bool:
    references = [str(one), str(other)]
    return all(map(is_file_reference, references)) and len({Path(each).name for each in references}) == 1


def import_module(location: str) -> ModuleType:
    try:
        if location.endswith(".py"):
            return _import_file(moved_files.get(location) or Path(location).resolve())
        add_to_path(Path.cwd())  # as `python script.py` would; the `muzero` command does not
        return importlib.import_module(location)
    except Exception as error:
        raise InputError(f"Cannot import {location}: {type(error).__name__}: {error}") from error


@functools.cache
def import_object(reference: str) -> Any:
    """Remembered, so that editing a file does not change a run under way. New runs clear the cache."""
    if reference.startswith(FACTORY):
        if reference not in factories:
            raise InputError("It was made by a Python factory. Pass that again, as `env=`, from Python.")
        return factories[reference]
    location, _, name = reference.rpartition(":")
    if not location:
        raise InputError(f"'{reference}' must have the form module:Name or file.py:Name.")
    module = import_module(location)
    if not hasattr(module, name):
        raise InputError(f"{location} has no '{name}'.{suggest(name, vars(module))}")
    return getattr(module, name)


def _import_file(path: Path) -> ModuleType:
    name = f"muzero_user_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:16]}"
    if name not in sys.modules:
        add_to_path(path.parent)  # for its neighbours
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception:
            del sys.modules[name]
            raise
    return sys.modules[name]


def add_to_path(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
