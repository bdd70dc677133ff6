"""A CPU's counterpart to a CUDA graph: record the kernels that a function runs, and then run only those.

Python's modules, autograd, views and allocation are then paid for once. For small networks they cost as
much as the arithmetic.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from muzero.accel.guards import Guards, Trace, tracing
from muzero.accel.lanes import Kernel
from muzero.accel.plan import RefusedError
from muzero.accel.recording import Recorder, whole
from muzero.jobs.helper import Helper

Results = dict[str, Tensor]
Step = Callable[..., Results]
CHECK_INTERVAL = 500  # calls
_RESULT_TOLERANCE, _CHANGE_TOLERANCE = 2e-3, 5e-2  # Adam magnifies the rounding of a gradient near zero


class TapedStep:
    """The first two calls run the function, and record it. The third checks the tape, and replays it.

    The function runs more often than it is called only once it is known to have no Python effects.
    """

    _guards: Guards
    _tape: list[Kernel]

    def __init__(
        self,
        function: Step,
        parameters: Sequence[Tensor],
        on_refusal: Callable[[str], None],
        helper: Helper | None,
    ) -> None:
        self._function, self._parameters, self._on_refusal = function, parameters, on_refusal
        self._helper = helper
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
            self._is_refused, self._tape = True, []
            self._on_refusal(str(refusal))

    def _record(self, inputs: Sequence[Tensor]) -> Results:
        self._inputs, trace = [each.clone() for each in inputs], Trace()
        self._shapes = [(each.shape, each.dtype) for each in inputs]
        with Recorder(trace, self._helper) as recording, tracing(trace):
            self._results = self._function(*self._inputs)
        with self._refusing():
            if recording.fault:
                raise RefusedError(recording.fault)
            if self._calls == 2:
                self._guards.require_unchanged()
                self._tape, self._changed = recording.tape, recording.changed
            self._guards = Guards(self._function, trace)
        return self._results

    def _replay(self, inputs: Sequence[Tensor]) -> Results:
        with torch.no_grad(), torch._C._AutoDispatchBelowADInplaceOrView():
            torch._foreach_copy_(self._inputs, list(inputs))
            for kernel in self._tape:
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
        state = list({**self._changed, **dict(map(whole, self._parameters))}.values())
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


@contextlib.contextmanager
def _restored(tensors: Sequence[Tensor]) -> Iterator[None]:
    copies = [each.clone() for each in tensors]
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            for tensor, copy in zip(tensors, copies):
                tensor.copy_(copy)
