"""The tensors among an operation's arguments and results, which nest only in lists, tuples and dicts.

torch's own pytrees would take a third of the time that recording does.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor


def leaves(nest: Any) -> list[Any]:
    if isinstance(nest, dict):
        nest = list(nest.values())
    return [leaf for each in nest for leaf in leaves(each)] if isinstance(nest, list | tuple) else [nest]


def tensors_in(nest: Any) -> list[Tensor]:
    return [each for each in leaves(nest) if isinstance(each, Tensor)]


def map_tensors(function: Callable[[Tensor], Any], nest: Any) -> Any:
    if isinstance(nest, dict):
        return {name: map_tensors(function, each) for name, each in nest.items()}
    if isinstance(nest, list | tuple):
        return [map_tensors(function, each) for each in nest]
    return function(nest) if isinstance(nest, Tensor) else nest
