"""Records the operations that torch runs, and makes a tape of them: kernels bound to fixed memory."""

import contextlib
import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from muzero.accel.convolutions import convolution_kernels
from muzero.accel.guards import Trace
from muzero.accel.lanes import Kernel, Lanes
from muzero.accel.nests import leaves, map_tensors, tensors_in
from muzero.accel.plan import RefusedError
from muzero.accel.stretch import Stretch, shared_scratch
from muzero.accel.translating import translate
from muzero.jobs.helper import Helper

aten = torch.ops.aten


def whole(tensor: Tensor) -> tuple[int, Tensor]:
    """The address of the memory that it is a view of, and all of that memory."""
    return _address(tensor), torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())


class Recorder(TorchDispatchMode):
    def __init__(self, trace: Trace, helper: Helper | None = None) -> None:
        super().__init__()
        self._trace = trace
        self._lanes = Lanes(helper)
        self.changed: dict[int, Tensor] = {}  # memory from outside the function, which it writes to
        self.fault: str | None = None
        self._made: dict[int, Tensor] = {}
        self._scratch = shared_scratch()

    @property
    def tape(self) -> list[Kernel]:
        self._lanes.join()
        return self._lanes.main

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or torch imports its compiler, which takes seconds
        return False

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        with self._trace.paused():
            before = [each.clone() for each in _overwritten(op, arguments)]
            memory = _memory_sizes([arguments, options])
            result = op(*arguments, **(options or {}))
            self.fault = self.fault or _why_not_replayable(op, arguments, result)
            if memory != _memory_sizes([arguments, options]):  # loops would keep its old address
                self.fault = self.fault or f"{op} resizes a tensor's memory"
            if not self.fault:
                self._add(op, arguments, options or {}, tensors_in(result), before)
            return result

    def _add(
        self, op: Any, arguments: Any, options: Any, outputs: list[Tensor], before: list[Tensor]
    ) -> None:
        read, written = _addresses([arguments, options]), _written(op, arguments, options)
        is_view = read >= _addresses(outputs)
        # Aliases, since autograd may yet change a tensor's shape in place.
        arguments, options, outputs = map_tensors(Tensor.detach, (arguments, options, outputs))
        if op is aten.lift_fresh.default:  # torch.tensor(...), which later steps may add to in place
            self._lanes.main.append(functools.partial(outputs[0].copy_, outputs[0].clone()))
            self._made.update(map(whole, outputs))
            return
        if is_view and not written:
            return
        is_random = torch.Tag.nondeterministic_seeded in op.tags
        self._lane = self._lanes.lane_for(read, _addresses(outputs), _addresses(written), is_random)
        self.changed.update(whole(each) for each in written if _address(each) not in self._made)
        if not is_view:
            self._add_fresh(op, arguments, options, outputs)
        elif torch.Tag.inplace_view not in op.tags and not self._add_loops(
            op, arguments, options, outputs, before
        ):
            self._lane.append(functools.partial(op._op, *arguments, **options))

    def _add_fresh(self, op: Any, arguments: Any, options: Any, outputs: list[Tensor]) -> None:
        self._made.update(map(whole, outputs))
        with contextlib.suppress(RefusedError):
            kernels = convolution_kernels(op, arguments, outputs, self._scratch)
            for kernel, filled, can_wait in kernels:
                kernel()  # as in `_add_loops`
                if can_wait:
                    self._lanes.set_aside(self._lane, kernel, _addresses(arguments), _addresses(filled))
                else:
                    self._lane.append(kernel)
            return
        if "empty" not in op.__name__ and not self._add_loops(op, arguments, options, outputs, []):
            self._lane.append(_writing_to(outputs, op, arguments, options))

    def _add_loops(
        self, op: Any, arguments: Any, options: Any, outputs: list[Tensor], before: list[Tensor]
    ) -> bool:
        """Whether loops can stand in for torch. They do so now too, so that a resumed run rounds alike."""
        stretch = Stretch(self._scratch)
        try:
            translate(stretch, op, arguments, options, outputs)
        except RefusedError:
            return False
        for tensor, earlier in zip(_overwritten(op, arguments), before):
            np.copyto(np.from_dlpack(tensor), earlier.numpy())
        stretch()
        if self._lane and isinstance(self._lane[-1], Stretch):
            self._lane[-1].extend(stretch)
        else:
            self._lane.append(stretch)
        return True


def _written(op: Any, arguments: Any, options: Any) -> list[Tensor]:
    """The arguments that it changes."""
    if not (op._schema.is_mutable or op is aten.native_batch_norm.default):
        return []
    given = dict(zip((each.name for each in op._schema.arguments), arguments)) | options
    return tensors_in(
        [
            given.get(each.name)
            for each in op._schema.arguments
            if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
        ]
    )


def _memory_sizes(nest: Any) -> list[int]:
    return [each.untyped_storage().nbytes() for each in tensors_in(nest) if each.layout == torch.strided]


def _overwritten(op: Any, arguments: Any) -> list[Tensor]:
    """What an operation in place changes."""
    return tensors_in(arguments[0]) if op._schema.name.endswith("_") else []


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _addresses(nest: Any) -> set[int]:
    return set(map(_address, tensors_in(nest)))


def _why_not_replayable(op: Any, arguments: Any, result: Any) -> str | None:
    tensors = tensors_in([arguments, result])
    if op.namespace != "aten" or any(each.layout != torch.strided or not each.is_cpu for each in tensors):
        return f"it uses {op}, which is not a plain operation on the CPU"
    if any(each._is_zerotensor() for each in tensors):
        return f"{op} has zeros that take no memory, as the slope of `sgn` does"
    if any(isinstance(each, bool | int | float | complex) for each in leaves(result)):
        return "it reads a tensor's value in Python, as `.item()` and `if tensor` do"
    is_masked = any(each.dtype in (torch.bool, torch.uint8) for each in tensors_in(arguments[1:2]))
    if torch.Tag.dynamic_output_shape in op.tags and (op is not aten.index.Tensor or is_masked):
        return f"the shape of {op}'s result depends on the data, as that of `x[mask]` does"
    if any(isinstance(each, torch.Generator) for each in leaves(arguments)):
        return "it has a generator of its own"
    return None


def _writing_to(outputs: list[Tensor], op: Any, arguments: Any, options: Any) -> Kernel:
    if op is aten._to_copy.default and (arguments[0].dtype, outputs[0].dtype) == (torch.uint8, torch.float32):
        floats, source = map(np.from_dlpack, (outputs[0], arguments[0]))
        return functools.partial(np.copyto, floats, source)  # which is several times as fast as torch
    takes, packet = [(each.name, each.type) for each in op._schema.arguments], op.overloadpacket
    # A reduced loss's `out` form first resizes its output to the unreduced shape.
    is_reduced_loss = any(name == "reduction" for name, _ in takes) and not outputs[0].ndim
    for twin in () if is_reduced_loss else (getattr(packet, name) for name in packet.overloads()):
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
