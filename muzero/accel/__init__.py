"""Everything that makes torch code faster, behind two functions.

Each refuses what it cannot prove that it handles, and checks itself against plain torch. So no change to a
model or a loss needs a change here: at worst it runs in plain torch, and the run says why.

They import torch only when called, since actors run a Program without it.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from muzero.accel.plan import Program, RefusedError
from muzero.jobs.helper import Helper

if TYPE_CHECKING:
    from torch import Tensor, nn

    from muzero.accel.taping import Step

__all__ = ["Program", "RefusedError", "fast_inference", "fast_step"]


def fast_inference(model: nn.Module, method: str, source: Tensor, actions: Tensor) -> Program:
    """The method, from (source, actions) to (state, outputs), as a Program for `compiled.CompiledStep`.

    The tensors are an example, of several samples. Raises RefusedError.
    """
    from muzero.accel.lowering import lower_and_check

    return lower_and_check(model, method, source, actions)


def fast_step(
    step: Step, parameters: Sequence[Tensor], on_refusal: Callable[[str], None], helper: Helper | None = None
) -> Step:
    """A function that does what `step` does. Its results are valid until its next call.

    `step` may train `parameters` in place. If it has to run as it is, `on_refusal` gets the reason, once.
    A `helper` works out the gradients of convolutions' weights meanwhile.
    """
    from muzero.accel.taping import TapedStep

    return TapedStep(step, parameters, on_refusal, helper)
