"""Stochastic MuZero's part of the loss (Antonoglou et al. 2022).

An action leads to an afterstate, and a chance code from there to the next state. The env gives no codes, so
the chance encoder picks one from what really happened.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from muzero.agents.muzero.model import WorldModel
from muzero.records import TURN_PASSES, TURN_STAYS

if TYPE_CHECKING:
    from muzero.agents.muzero.loss import Example

_REWARD_GAIN, _CODE_GAIN = 5.0, 4.0  # so that outcomes differ in their codes from the start


class Afterstate(NamedTuple):
    latent: Tensor
    move: Tensor  # the features of the move that led to it
    code_log_probs: Tensor  # [B, codes] the chance encoder's


def through_chance(
    model: WorldModel, example: Example, step: int, latent: Tensor, action_embedding: Tensor
) -> tuple[Afterstate, Tensor]:
    """The afterstate, and the embedding of the step out of it."""
    assert model.chance_embedding
    table, shape = model.chance_embedding.table, action_embedding.shape
    no_code, codes = table[0].view(shape[1:]), table[1:]
    afterstate, move = model.dynamics(latent, action_embedding + no_code)
    reward = _REWARD_GAIN * example.reward[step, :, None] / model.reward.limit.clamp(min=1e-30)
    turn, real = _one_hot(example.turn[step], 3), example.real_latent[step]
    evidence = torch.cat([afterstate.detach().flatten(1), real.flatten(1), reward, turn], 1)
    log_probs = (_CODE_GAIN * model.chance_encoder(evidence)).log_softmax(-1)
    probs = log_probs.exp()
    drawn = (probs.detach() / torch.empty_like(probs).exponential_()).argmax(-1)  # Gumbel-max
    code = _one_hot(drawn, probs.shape[1]) + probs - probs.detach()  # straight-through
    action = example.action[step, :1].view(1, -1)
    no_action = model.action_embedding(torch.full_like(action, 0 if action.is_floating_point() else -1))
    return Afterstate(afterstate, move, log_probs), no_action + (code @ codes).view(shape)


def chance_terms(
    model: WorldModel, example: Example, afterstates: list[Afterstate], discount: float, loss_weight: Tensor
) -> dict[str, Tensor]:
    """The heads learn an afterstate's mean reward apart from the rest of its value, which would drown it."""
    assert model.chance
    every, loss_weight = Afterstate(*map(torch.cat, zip(*afterstates))), loss_weight.flatten()
    features = model.state_neck(every.latent)
    signs = (example.turn == TURN_STAYS).float() - (example.turn == TURN_PASSES).float()
    rest = model.shortened(discount * signs * example.value[1:])
    value = model.value.loss(model.value.logits(features), rest.flatten())
    value = value * ~example.at_random[1:].flatten()
    reward = model.reward.loss(model.reward.logits(model.move_neck(every.move)), example.reward.flatten())
    predicted, probs = model.chance(features).log_softmax(-1), every.code_log_probs.exp()
    return {
        "afterstate": ((value + reward) * loss_weight).sum(),
        "chance": ((probs.detach() * -predicted).sum(-1) * loss_weight).sum(),
        "code": ((probs * (every.code_log_probs - predicted.detach())).sum(-1) * loss_weight).sum(),
    }


def _one_hot(classes: Tensor, count: int) -> Tensor:
    """torch's own reads the classes in Python, to check them."""
    return (classes[:, None] == torch.arange(count, device=classes.device)).float()
