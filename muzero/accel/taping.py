"""A CPU's counterpart to a CUDA graph: record the kernels that a function runs, and then run only those.

Python's modules, autograd, views and allocation are then paid for once. For small networks they cost as
much as the arithmetic.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from muzero.accel.guards import Guards, Trace, tracing
from muzero.accel.plan import RefusedError
from muzero.accel.products import planned_product

Results = dict[str, Tensor]
Step = Callable[..., Results]
CHECK_INTERVAL = 500  # calls
_RESULT_TOLERANCE, _CHANGE_TOLERANCE = 2e-3, 5e-2  # Adam magnifies the rounding of a gradient near zero
aten = torch.ops.aten


class TapedStep:
    """The first two calls run the function, and record it. The third checks the tape, and replays it.

    The function runs more often than it is called only once it is known to have no Python effects.
    """

    _guards: Guards

    def __init__(
        self, function: Step, parameters: Sequence[Tensor], on_refusal: Callable[[str], None]
    ) -> None:
        self._function, self._parameters, self._on_refusal = function, parameters, on_refusal
        self._calls, self._is_refused, self._has_differed = 0, False, False

    def __call__(self, *inputs: Tensor) -> Results:
        self._calls += 1
        if self._calls <= 2 and not self._is_refused:
            return self._record(inputs)
        with self._refusing():
            if not self._is_refused:
                self._guards.require_unchanged()
                if [(each.shape, each.dtype) for each in inputs] != self._shapes:
                    raise RefusedError("the shapes of its inputs change")
                if self._is_trusted(inputs):
                    return self._replay(inputs)
        return self._function(*inputs)

    @contextlib.contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except RefusedError as refusal:
            self._is_refused, self._recording = True, _Recorder()  # which frees the tape
            self._on_refusal(str(refusal))

    def _record(self, inputs: Sequence[Tensor]) -> Results:
        self._inputs, trace = [each.clone() for each in inputs], Trace()
        self._shapes = [(each.shape, each.dtype) for each in inputs]
        with _Recorder() as recording, tracing(trace):
            self._results = self._function(*self._inputs)
        with self._refusing():
            if recording.fault:
                raise RefusedError(recording.fault)
            if self._calls == 2:
                self._guards.require_unchanged()
            self._guards, self._recording = Guards(self._function, trace), recording
        return self._results

    def _replay(self, inputs: Sequence[Tensor]) -> Results:
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            torch._foreach_copy_(self._inputs, list(inputs))
            for kernel in self._recording.tape:
                kernel()
        return self._results

    def _is_trusted(self, inputs: Sequence[Tensor]) -> bool:
        """Rounding may flip a draw or a ReLU, so one difference only calls for another check."""
        if not (self._calls % CHECK_INTERVAL == 3 or self._has_differed):
            return True
        differs = self._differs(inputs, perturbed=self._calls <= 4)
        if differs and self._has_differed:
            raise RefusedError(f"its tape gave another {differs} than torch")
        self._has_differed = bool(differs)
        return not differs

    def _differs(self, inputs: Sequence[Tensor], perturbed: bool) -> str | None:
        """Runs both from one state, which is then put back. Heads begin at zero, and would hide faults."""
        state = list({**self._recording.changed, **dict(map(_whole, self._parameters))}.values())
        with _restored(state):
            noise = torch.Generator().manual_seed(0)
            for parameter in self._parameters if perturbed else ():
                parameter.detach().add_(torch.randn(parameter.shape, generator=noise), alpha=0.05)
            outcomes, before = [], [each.double().clone() for each in state]
            for run in (
                lambda: self._function(*(each.clone() for each in inputs)),
                lambda: self._replay(inputs),
            ):
                with _restored(state):
                    results = {name: each.detach().double().clone() for name, each in run().items()}
                    outcomes.append((results, [each - old for each, old in zip(state, before)]))
        (plain, plain_changes), (taped, taped_changes) = outcomes
        for name in plain:
            if not _is_close(taped[name], plain[name], _RESULT_TOLERANCE):
                return name
        agree = (_is_close(*pair, _CHANGE_TOLERANCE) for pair in zip(taped_changes, plain_changes))
        return None if all(agree) else "update"


def _is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    found, expected = (
        found.nan_to_num(0, 0, 0),
        expected.nan_to_num(0, 0, 0),
    )  # divergence is not the tape's fault
    return bool((found - expected).norm() <= tolerance * expected.norm() + 1e-6)


def _whole(tensor: Tensor) -> tuple[int, Tensor]:
    """All of the memory that it is a view of, and that memory's address."""
    storage = tensor.untyped_storage()
    return storage.data_ptr(), torch.empty(0, dtype=tensor.dtype).set_(storage)


@contextlib.contextmanager
def _restored(tensors: Sequence[Tensor]) -> Iterator[None]:
    copies = [each.clone() for each in tensors]
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            for tensor, copy in zip(tensors, copies):
                tensor.copy_(copy)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.tape: list[Callable[[], object]] = []
        self.changed: dict[int, Tensor] = {}  # memory from outside the function, which it writes to
        self.fault: str | None = None
        self._made: dict[int, Tensor] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:  # or torch imports its compiler, which takes seconds
        return False

    def __torch_dispatch__(self, op: Any, _: Any, arguments: Any = (), options: Any = None) -> Any:
        with tracing(None):
            result = op(*arguments, **(options or {}))
            self.fault = self.fault or _why_not_replayable(op, arguments, result)
            if not self.fault:
                self._add(op, arguments, options or {}, _tensors_in(result))
            return result

    def _add(self, op: Any, arguments: Any, options: Any, outputs: list[Tensor]) -> None:
        read = {each.untyped_storage().data_ptr() for each in _tensors_in([arguments, options])}
        is_view = all(each.untyped_storage().data_ptr() in read for each in outputs)
        # Aliases, since autograd may yet change a tensor's shape in place.
        arguments, options, outputs = tree_map_only(Tensor, Tensor.detach, (arguments, options, outputs))
        if op is aten.lift_fresh.default:  # torch.tensor(...), which later steps may add to in place
            self.tape.append(functools.partial(outputs[0].copy_, outputs[0].clone()))
            self._made.update(map(_whole, outputs))
        elif op._schema.is_mutable or op is aten.native_batch_norm.default:
            given = dict(zip((each.name for each in op._schema.arguments), arguments)) | options
            written = [
                given.get(each.name)
                for each in op._schema.arguments
                if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
            ]
            self.changed.update(
                pair for pair in map(_whole, _tensors_in(written)) if pair[0] not in self._made
            )
            if not is_view:
                self._add_fresh(op, arguments, options, outputs)
            elif torch.Tag.inplace_view not in op.tags:
                self.tape.append(functools.partial(op._op, *arguments, **options))
        elif not is_view:
            self._add_fresh(op, arguments, options, outputs)

    def _add_fresh(self, op: Any, arguments: Any, options: Any, outputs: list[Tensor]) -> None:
        self._made.update(map(_whole, outputs))
        if "empty" not in op.__name__:
            self.tape.append(_writing_to(outputs, op, arguments, options))


def _why_not_replayable(op: Any, arguments: Any, result: Any) -> str | None:
    tensors = _tensors_in([arguments, result])
    if op.namespace != "aten" or any(each.layout != torch.strided or not each.is_cpu for each in tensors):
        return f"it uses {op}, which is not a plain operation on the CPU"
    if any(isinstance(each, bool | int | float | complex) for each in tree_leaves(result)):
        return "it reads a tensor's value in Python, as `.item()` and `if tensor` do"
    is_masked = any(each.dtype in (torch.bool, torch.uint8) for each in _tensors_in(arguments[1:2]))
    if torch.Tag.dynamic_output_shape in op.tags and (op is not aten.index.Tensor or is_masked):
        return f"the shape of {op}'s result depends on the data, as that of `x[mask]` does"
    if any(isinstance(each, torch.Generator) for each in tree_leaves(arguments)):
        return "it has a generator of its own"
    return None


def _tensors_in(nest: Any) -> list[Tensor]:
    return [each for each in tree_leaves(nest) if isinstance(each, Tensor)]


def _writing_to(outputs: Sequence[Tensor], op: Any, arguments: Any, options: Any) -> Callable[[], object]:
    if op in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
        *added, left, right = arguments
        if product := planned_product(added[0] if added else None, left, right, outputs[0], **options):
            product()  # now too, so that a resumed run rounds as the original does
            return product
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
