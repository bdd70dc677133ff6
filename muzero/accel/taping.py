"""A CPU's counterpart to a CUDA graph: record the kernels that a function runs, and then run only those.

Python's modules, autograd, views and allocation are then paid for once. For small networks they cost as
much as the arithmetic.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from muzero.accel.products import planned_product


class Taped:
    """The function's course must not depend on its tensors' values. It returns the same tensor, refilled."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._function = function
        self._inputs: list[Tensor] = []

    def __call__(self, *inputs: Tensor) -> Tensor:
        if not self._inputs:
            self._inputs = [each.clone() for each in inputs]
            with _Recorder() as recorder:
                self._result = self._function(*self._inputs)
            self._tape = recorder.tape
            return self._result
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            torch._foreach_copy_(self._inputs, inputs)
            for kernel in self._tape:
                kernel()
        return self._result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.tape: list[Callable[[], object]] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or torch imports its compiler, which takes seconds
        return False

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        result = op(*arguments, **options)
        outputs = _tensors_in(result)
        read = {each.untyped_storage().data_ptr() for each in _tensors_in([arguments, options])}
        is_view = all(each.untyped_storage().data_ptr() in read for each in outputs)
        # Aliases, since autograd may yet change a tensor's shape in place.
        arguments, options, outputs = tree_map_only(Tensor, Tensor.detach, (arguments, options, outputs))
        if op._schema.is_mutable:
            if torch.Tag.inplace_view not in op.tags:
                self.tape.append(functools.partial(op._op, *arguments, **options))
        elif not is_view and "empty" not in op.__name__:
            self.tape.append(_writing_to(outputs, op, arguments, options))
        return result


def _tensors_in(nest: Any) -> list[Tensor]:
    return [each for each in tree_leaves(nest) if isinstance(each, Tensor)]


def _writing_to(outputs: Sequence[Tensor], op: Any, arguments: Any, options: Any) -> Callable[[], object]:
    if op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default) and not options:
        *bias, left, right = arguments
        if product := planned_product(bias[0] if bias else None, left, right, outputs[0]):
            product()  # now too, so that a resumed run rounds as the original does
            return product
    takes, packet = [(each.name, each.type) for each in op._schema.arguments], op.overloadpacket
    for twin in (getattr(packet, name) for name in packet.overloads()):
        outs = [each.name for each in twin._schema.arguments if each.is_out]
        ins = [(each.name, each.type) for each in twin._schema.arguments if not each.is_out]
        if ins == takes and len(outs) == len(outputs) and torch.Tag.generated not in twin.tags:
            return functools.partial(twin._op, *arguments, **options, **dict(zip(outs, outputs)))

    def run() -> None:
        result = op._op(*arguments, **options)
        fresh = [result] if isinstance(result, Tensor) else [each for each in result if each is not None]
        for output, value in zip(outputs, fresh):
            output.copy_(value)

    return run
