"""Loss terms from users' own files. docs/extending.md describes them."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from muzero.errors import InputError, RunError
from muzero.usercode.importing import import_object

if TYPE_CHECKING:
    from muzero.agents.muzero.loss import Example
    from muzero.agents.muzero.model import WorldModel


@dataclasses.dataclass
class Clock:
    now: int = 0  # the training step


@dataclasses.dataclass
class Unroll:
    """What an extra loss is given."""

    latents: Tensor  # [K+1, B, ...] the first from the observation, and the others from the dynamics
    example: Example  # the batch, with its targets
    model: WorldModel
    clock: Clock

    @property
    def training_step(self) -> int:
        return self.clock.now  # a property, so that only a loss that reads it has to run in plain torch


class ExtraLosses(nn.Module):
    """Functions, and modules whose weights are trained and saved. No actor needs them."""

    def __init__(self, references: Sequence[str], latent_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.terms: dict[str, Any] = {}
        self.heads = nn.ModuleDict()
        for reference in references:
            term, name = load_extra_loss(reference), f"extra_{reference.rpartition(':')[2].lower()}"
            if name in self.terms:
                raise InputError(f"learner.extra_losses has two of the name of '{reference}'.")
            if isinstance(term, type):
                term = _constructed(term, reference, latent_shape)
            if isinstance(term, nn.Module):
                self.heads[name] = term
            self.terms[name] = term
        if any(map(nn.parameter.is_lazy, self.parameters())):
            raise InputError("The layers of learner.extra_losses must be given their sizes, and not be lazy.")
        self._weight_names = set(self.state_dict())

    def require_same_weights(self) -> None:
        if self.heads and (late := set(self.state_dict()) - self._weight_names):
            raise RunError(
                f"An extra loss made {min(late)} too late to be trained or resumed. Make it in __init__."
            )

    def forward(self, unroll: Unroll) -> dict[str, Tensor]:
        return {name: _scalar(name, term, unroll) for name, term in self.terms.items()}


def load_extra_loss(reference: str) -> Any:
    if not callable(term := import_object(reference)):
        raise InputError(f"learner.extra_losses '{reference}' is neither a function nor a class.")
    return term


def _constructed(kind: type, reference: str, latent_shape: tuple[int, ...]) -> Any:
    try:
        return kind(latent_shape)
    except Exception as error:
        raise InputError(
            f"learner.extra_losses '{reference}' must take the latent's shape, {latent_shape}: "
            f"{type(error).__name__}: {error}"
        ) from error


def _scalar(name: str, term: Any, unroll: Unroll) -> Tensor:
    try:
        value = term(unroll)
    except Exception as error:
        raise RunError(f"The loss {name} raised {type(error).__name__}: {error}") from error
    if isinstance(value, int | float):  # such as 0, while a weight has not warmed up
        return unroll.latents.new_full((), value)
    if not (isinstance(value, Tensor) and value.numel() == 1):
        raise RunError(f"The loss {name} must give one number, not {getattr(value, 'shape', value)}.")
    return value.reshape(()).float()
