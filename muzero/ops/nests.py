"""Arrays that are alone, or nested in dicts and tuples, as observations are."""

from collections.abc import Iterator, Mapping
from typing import Any


def leaves(nest: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each with its keys after `name`, and dots between."""
    if not (isinstance(nest, Mapping) or _has_parts(nest)):
        yield name, nest
        return
    for key, inner in nest.items() if isinstance(nest, Mapping) else enumerate(nest):
        yield from leaves(inner, f"{name}.{key}")


def rows_of(nest: Any, rows: int | slice) -> Any:
    if isinstance(nest, dict):
        return {key: rows_of(inner, rows) for key, inner in nest.items()}
    return tuple(rows_of(inner, rows) for inner in nest) if _has_parts(nest) else nest[rows]


def _has_parts(nest: Any) -> bool:
    """A vector env gives a column of text as a tuple too."""
    return isinstance(nest, tuple) and not (nest and isinstance(nest[0], str))
