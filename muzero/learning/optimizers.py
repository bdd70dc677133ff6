"""Optimisers over one flat buffer, in a few large operations that a CUDA graph can hold.

torch.optim would take a second to import, and its Muon takes no convolutions.
"""

import numpy as np
import torch
from torch import Tensor, nn

from muzero.config.settings import LearnerSettings
from muzero.records import State

_BETA2, _EPSILON = 0.999, 1e-8
_LINEAR = 3.4445  # the first coefficient of Newton-Schulz's odd polynomial


class Optimizer:
    def __init__(
        self, parameters: dict[str, nn.Parameter], hidden: list[nn.Parameter], settings: LearnerSettings
    ) -> None:
        """Moves the parameters into the buffer. Muon takes `hidden`, and AdamW the rest."""
        self._settings = settings
        named = {name: each for name, each in parameters.items() if each.requires_grad}
        for_muon = set(map(id, hidden)) if settings.optimizer == "muon" else set()
        self._names = sorted(named, key=lambda name: id(named[name]) in for_muon)
        self.parameters = [named[name] for name in self._names]
        self._first_hidden = sum(id(each) not in for_muon for each in self.parameters)
        self._starts = np.cumsum([0, *(each.numel() for each in self.parameters)]).tolist()
        self._weights, self.gradient, self._mean, self._square = (
            self.parameters[0].new_zeros(self._starts[-1]) for _ in range(4)
        )
        self._homes = self._views(self._weights)
        self._idle: list[Tensor] = []  # the weights that got no gradient
        self._move_into_buffer()
        self._gradients, self._means = self._views(self.gradient), self._views(self._mean)
        usual_decay = 1e-4 if settings.optimizer in ("adam", "sgd") else 0.05
        self._decay = usual_decay if settings.weight_decay is None else settings.weight_decay

    def rates(self, learning_rate: float, step: int) -> list[float]:
        """What changes from step to step. `step` takes these as a tensor."""
        corrections = [1 - beta ** (step + 1) for beta in (self._settings.momentum, _BETA2)]
        return [learning_rate, learning_rate / corrections[0], 1 / corrections[1]]

    def differentiate(self, loss: Tensor, again: bool = False) -> None:
        """Fill `gradient`. `again` says that another loss will use the same forward pass."""
        trained = [each for each in self.parameters if each.requires_grad]
        found = dict(
            zip(map(id, trained), torch.autograd.grad(loss, trained, retain_graph=again, allow_unused=True))
        )
        gradients = [found.get(id(each)) for each in self.parameters]
        self._idle[:] = [home for home, gradient in zip(self._homes, gradients) if gradient is None]
        if self._idle:
            self.gradient.zero_()
        pairs = [
            (view, gradient) for view, gradient in zip(self._gradients, gradients) if gradient is not None
        ]
        torch._foreach_copy_([view for view, _ in pairs], [gradient for _, gradient in pairs])

    @torch.no_grad()
    def step(self, rates: Tensor) -> Tensor:
        """Return the gradient's norm before clipping. As in torch.optim, no gradient means no decay."""
        if any(each.data_ptr() != home.data_ptr() for each, home in zip(self.parameters, self._homes)):
            self._move_into_buffer()  # after `weight.data = ...`
        idle = [each.clone() for each in self._idle]
        norm = self._update(rates)
        if idle:
            torch._foreach_copy_(self._idle, idle)
        return norm

    def _move_into_buffer(self) -> None:
        for parameter, home in zip(self.parameters, self._homes):
            parameter.data = home.copy_(parameter.data)

    def _update(self, rates: Tensor) -> Tensor:
        settings, gradient, weights = self._settings, self.gradient, self._weights
        rate, corrected_rate, square_gain = rates
        norm = torch.linalg.vector_norm(gradient)
        gradient *= (settings.max_gradient_norm / (norm + 1e-6)).clamp_(max=1)
        if settings.optimizer in ("adam", "sgd"):
            gradient.add_(weights, alpha=self._decay)
        else:
            weights *= 1 - rate * self._decay
        if settings.optimizer == "sgd":
            weights.addcmul_(self._mean.mul_(settings.momentum).add_(gradient), rate, value=-1)
            return norm
        self._mean.lerp_(gradient, 1 - settings.momentum)
        adam = slice(self._starts[self._first_hidden])
        square = self._square[adam].lerp_(gradient[adam].square(), 1 - _BETA2)
        spread = (square * square_gain).sqrt_().add_(_EPSILON)
        weights[adam].addcdiv_(self._mean[adam] * corrected_rate, spread, value=-1)
        for index in range(self._first_hidden, len(self.parameters)):
            self._orthogonal_step(index, rate)
        return norm

    def named_gradients(self) -> dict[str, Tensor]:
        return dict(zip(self._names, self._gradients))

    def state_dict(self) -> State:
        return {
            name: {key: view.cpu().numpy().copy() for key, view in moments.items()}
            for name, moments in self._moments().items()
        }

    def load_state_dict(self, state: State) -> None:
        for name, moments in self._moments().items():
            for key in moments.keys() & state.get(name, {}).keys():
                moments[key].copy_(torch.tensor(state[name][key]))

    def _orthogonal_step(self, index: int, rate: Tensor) -> None:
        """Muon (Jordan et al. 2024): momentum, made orthogonal."""
        weight = self.parameters[index]
        direction = orthogonalised(
            self._gradients[index].lerp(self._means[index], self._settings.momentum).flatten(1)
        )
        # This scale gives the entries about the size of AdamW's steps, so one rate serves both.
        weight.addcmul_(direction.view(weight.shape), rate, value=-0.2 * max(direction.shape) ** 0.5)

    def _moments(self) -> dict[str, dict[str, Tensor]]:
        is_sgd, squares = self._settings.optimizer == "sgd", self._views(self._square)
        return {
            name: {"momentum_buffer" if is_sgd else "momentum": mean}
            if is_sgd or index >= self._first_hidden
            else {"exp_avg": mean, "exp_avg_sq": squares[index]}
            for index, (name, mean) in enumerate(zip(self._names, self._means))
        }

    def _views(self, flat: Tensor) -> list[Tensor]:
        """Laid out as the parameters are: convolutions keep their channels last."""
        return [
            flat.as_strided(each.shape, torch.empty_like(each).stride(), start)
            for each, start in zip(self.parameters, self._starts)
        ]


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    if matrix.shape[1] < 4 * len(matrix):
        for _ in range(5):
            matrix = _stepped(matrix, _polynomial(matrix @ matrix.T))
        return matrix
    # Each step multiplies by a square matrix. For a wide one it is cheaper to multiply those together first.
    gram = matrix @ matrix.T
    polynomial = _polynomial(gram)
    product = polynomial + _LINEAR * torch.eye(len(matrix), device=matrix.device)
    for _ in range(4):
        gram = _stepped(_stepped(gram, polynomial).T, polynomial)
        polynomial = _polynomial(gram)
        product = _stepped(product, polynomial)
    return product @ matrix


def _polynomial(gram: Tensor) -> Tensor:
    return torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)


def _stepped(matrix: Tensor, polynomial: Tensor) -> Tensor:
    return torch.addmm(matrix, polynomial, matrix, beta=_LINEAR)
