"""A larger model that begins as the same function as a trained one (Net2Net, Chen et al. 2016).

New residual blocks are the identity. Each new unit copies an old one, and the copies share its outgoing
weights unevenly, so that they learn apart. That is exact but for the latent's normalisation, which weighs
some channels more unless the latent grows by a whole factor.
"""

import torch
from torch import Tensor, nn

from muzero.agents.models import blank_model
from muzero.config import Config, derived
from muzero.errors import InputError
from muzero.networks.encoders import learned
from muzero.networks.layers import ActionEmbedding, Residual
from muzero.records import Array, EnvSpec

_SIZES = [key.removeprefix("model.") for key in derived.SIZES]


def obstacles(before: Config, now: Config) -> list[str]:
    """The changes to the model that are not growth."""
    return [
        f"model.{name} is {new}, and was {old}"
        for (name, old), (_, new) in zip(before.model, now.model)
        if (new < old if name in _SIZES else new != old and name != "size")
    ]


@torch.no_grad()
def grown(arrays: dict[str, Array], before: Config, now: Config, spec: EnvSpec) -> dict[str, Array]:
    """The weights as they are, if none of the sizes has grown, or if the models differ in more."""
    sizes = {name: (getattr(before.model, name), getattr(now.model, name)) for name in _SIZES}
    if obstacles(before, now):
        return arrays
    old, new = blank_model(before, spec), blank_model(before.model_copy(update={"model": now.model}), spec)
    old.load_arrays(old.arrays() | learned(arrays))
    _Growth([sizes["latent"], sizes["hidden"]]).carry(old, new, "")
    return new.arrays()


class _Growth:
    def __init__(self, widths: list[tuple[int, int]]) -> None:
        self._widths, self._noise = widths, torch.Generator().manual_seed(0)

    def carry(self, old: nn.Module, new: nn.Module, path: str) -> None:
        own = dict([*old.named_parameters(recurse=False), *old.named_buffers(recurse=False)])
        for name, tensor in [*new.named_parameters(recurse=False), *new.named_buffers(recurse=False)]:
            if name in new.state_dict():
                reads_inputs = tensor.ndim > 1 and not isinstance(new, ActionEmbedding)
                tensor.copy_(self._widened(own[name], tensor.shape, reads_inputs, path + name))
        children = list(new.named_children())
        blocks = [each for each in children if isinstance(each[1], Residual)]
        added = blocks[sum(isinstance(each, Residual) for each in old.children()) :]
        for trained, (name, child) in zip(old.children(), [each for each in children if each not in added]):
            self.carry(trained, child, f"{path}{name}.")

    def _widened(self, tensor: Tensor, shape: torch.Size, reads_inputs: bool, name: str) -> Tensor:
        for axis, (old, new) in enumerate(zip(tensor.shape, shape)):
            if old == new:
                continue
            if not any(old * wide == new * narrow for narrow, wide in self._widths):
                raise InputError(f"This model cannot grow so: {name} would go from {old} to {new} in width.")
            # This also holds for an axis of several blocks, such as a grid's cells or an LSTM's gates.
            sources = torch.arange(new) * old // new
            tensor = tensor.index_select(axis, sources)
            if axis == 1 and reads_inputs:
                shares = torch.rand(tensor.shape, generator=self._noise) + 0.2
                totals = torch.zeros(len(tensor), old, *tensor.shape[2:]).index_add_(1, sources, shares)
                tensor = tensor * shares / totals[:, sources]
        return tensor
