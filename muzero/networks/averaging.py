"""A moving average of a model's weights, which acts in its place. It lacks the jitter of single updates."""

import copy

import torch
from torch import Tensor, nn

from muzero.networks.heads import PopArt, TwoHotHead


class AveragedModel:
    def __init__(self, model: nn.Module, span: float) -> None:
        """The average reaches back over `span` of the updates so far, so it never lags far behind."""
        self._source, self._span = model, span
        self.model = copy.deepcopy(model).requires_grad_(False)
        pairs = list(zip(self.model.modules(), model.modules()))
        self._heads = [pair for pair in pairs if isinstance(pair[0], TwoHotHead)]
        self._buffers = [(*pair, name) for pair in pairs for name, _ in pair[0].named_buffers(recurse=False)]
        self._ours: list[Tensor] = list(self.model.parameters())
        self._theirs: list[Tensor] = list(model.parameters())

    @torch.no_grad()
    def update(self, step: int, elapsed: int) -> None:
        rate = elapsed / (elapsed + self._span * step)
        torch._foreach_lerp_(self._ours, self._theirs, rate)
        for ours, theirs in self._heads:
            if ours.limit != theirs.limit:  # the bins have moved
                ours.load_state_dict(theirs.state_dict())
        for ours, theirs, name in self._buffers:
            if isinstance(ours, PopArt):  # its units go with its weights
                getattr(ours, name).lerp_(getattr(theirs, name), rate)
            else:
                getattr(ours, name).copy_(getattr(theirs, name))
