"""The errors users see as one message, without a traceback."""

import contextlib
import difflib
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType


class InputError(ValueError):
    """A setting, env or file that cannot be used. The command line exits 2."""


class RunError(RuntimeError):
    """A run that cannot go on. The command line exits 1."""


class EnvError(RunError):
    """An env raised, or returned something that cannot be learned from."""


class InterfaceError(EnvError):
    """An env broke its interface. Unlike a simulator's rare failure, that is never passed over."""


class DivergedError(RunError):
    """The loss or the weights are no longer finite."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""


def missing_extra(needed: str, extra: str) -> InputError:
    return InputError(f"{needed} is not installed. Install it with: pip install 'muzero[{extra}]'")


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise missing_extra(module, extra) from None


@contextlib.contextmanager
def explained(path: object, verb: str, kind: type[Exception] = RunError) -> Iterator[None]:
    """Name the path in whatever is raised: each kind of storage has errors of its own."""
    try:
        yield
    except InputError, RunError:
        raise
    except Exception as error:
        raise kind(f"Cannot {verb} {path}: {getattr(error, 'strerror', None) or error}") from error
