"""MuZero's loss: equation 1 of Schrittwieser et al. (2020), and the terms that later papers add.

Tensors are time-major: [K+1, B, ...] for the steps of an unroll, and [K, B, ...] for its moves.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from muzero.agents.muzero.chance import Afterstate, chance_terms, through_chance
from muzero.agents.muzero.model import WorldModel
from muzero.config.settings import LearnerSettings
from muzero.records import TURN_ENDS

_CODE_WEIGHT = 0.1  # a KL penalty: deterministic transitions collapse onto one chance code


class Example(NamedTuple):
    """A Batch on the learner's device, with its value targets complete."""

    weight: Tensor  # [B] importance weights
    observation: Tensor  # [K+1, B, ...]; only the first step's if no loss reads the rest
    past_actions: Tensor  # [K+1, B, stacked actions]
    action: Tensor  # [K, B, ...]
    reward: Tensor  # [K, B] or sums of rewards, with a value prefix
    turn: Tensor  # [K, B] a TURN_ class
    policy: Tensor  # [K+1, B, P]
    value: Tensor  # [K+1, B]
    known: Tensor  # bool [K+1, B] false past a time limit or the newest step
    observed: Tensor  # bool [K+1, B] also false past a terminal
    real_latent: Tensor  # [K, B, ...] of the observations after the first; empty if no loss reads them


class Loss(NamedTuple):
    total: Tensor
    terms: dict[str, Tensor]  # unweighted
    value_errors: Tensor  # [B] at each sample's first step, for its priority
    latents: Tensor  # [K+1, B, ...]


def unrolled_loss(model: WorldModel, example: Example, settings: LearnerSettings) -> Loss:
    if model.chance and not model.turn and settings.unroll:
        example = _with_absorbing_step(example)
    unroll, count = example.action.shape[:2]
    # The unrolled steps together weigh as much as the first.
    first = example.weight / count
    loss_weight = torch.stack([first, *[first / max(settings.unroll, 1)] * unroll])
    known, observed = loss_weight * example.known, loss_weight * example.observed

    latents, moves, afterstates = _unroll(model, example, settings.dynamics_gradient_scale)
    features = model.state_neck(latents.flatten(0, 1)).view(unroll + 1, count, -1)
    value_logits = model.value.logits(features)
    terms = {
        "policy": (
            model.distribution.cross_entropy(model.policy(features), example.policy) * loss_weight
        ).sum(),
        "value": (model.value.loss(value_logits, example.value) * known).sum(),
    }
    if unroll:
        move = model.move_neck(torch.cat(moves)).view(unroll, count, -1)
        terms["reward"] = (model.reward.loss(model.reward_logits(move), example.reward) * known[1:]).sum()
    if unroll and model.turn:
        terms["turn"] = _class_loss(model.turn(move), example.turn, known[1:])
    if afterstates:
        terms |= chance_terms(model, example, afterstates, settings.discount, known[1:])
    if len(example.real_latent) and settings.consistency_weight:  # EfficientZero's
        terms["consistency"] = _squared_error(latents[1:], example.real_latent, observed[1:])
        if afterstates:  # an afterstate lies amid the states that it leads to
            between = torch.stack([each.latent for each in afterstates])
            terms["consistency"] = terms["consistency"] + _squared_error(
                between, example.real_latent, observed[1:]
            )
    if model.decoder:
        terms["decoder"] = _squared_error(
            model.decoder(latents), model.standardise(example.observation), observed
        )

    weights = {
        "value": settings.value_weight,
        "afterstate": settings.value_weight,
        "code": _CODE_WEIGHT,
        "consistency": settings.consistency_weight,
        "decoder": settings.decoder_weight,
    }
    total = torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
    value_errors = model.value.expectation(value_logits[0].detach())[:, 0] - example.value[0]
    return Loss(total, terms, value_errors, latents[: settings.unroll + 1])


def _unroll(
    model: WorldModel, example: Example, gradient_scale: float
) -> tuple[Tensor, list[Tensor], list[Afterstate]]:
    """s0 = h(o), and then s(k+1) = g(s(k), a(k)) along the actions that were taken."""
    latents, moves, afterstates = [model.represent(example.observation[0], example.past_actions[0])], [], []
    for step, action in enumerate(example.action):
        latent = _scale_gradient(latents[-1], gradient_scale)
        embedding = model.action_embedding(action.view(len(latent), -1))
        if model.chance:
            afterstate, embedding = through_chance(model, example, step, latent, embedding)
            afterstates.append(afterstate)
            latent = afterstate.latent
        latent, move = model.dynamics(latent, embedding)
        latents.append(latent)
        moves.append(move)
    return torch.stack(latents), moves, afterstates


def _scale_gradient(tensor: Tensor, scale: float) -> Tensor:
    return tensor if scale == 1 else scale * tensor + (1 - scale) * tensor.detach()


def _with_absorbing_step(example: Example) -> Example:
    """One more step, with no reward and no value, which counts only where the episode has ended.

    With no turn head, search runs on past the end. A short unroll seldom trains the model there, and a
    one-step unroll never does, so search would add up rewards that do not exist.
    """
    ended = example.known[-1] & (example.turn[-1] == TURN_ENDS)
    step = {
        "action": example.action[-1].roll(1, 0),  # any action will do, so take another sample's
        "known": ended,
        "turn": example.turn[-1],
        "observation": example.observation[-1],
        "real_latent": example.real_latent[-1],
    }
    for name in ("reward", "policy", "value", "observed"):
        step[name] = torch.zeros_like(getattr(example, name)[-1])
    return example._replace(
        **{name: torch.cat([getattr(example, name), last[None]]) for name, last in step.items()}
    )


def _class_loss(logits: Tensor, classes: Tensor, loss_weight: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, 1), classes.flatten(), reduction="none")
    return (losses * loss_weight.flatten()).sum()


def _squared_error(predicted: Tensor, real: Tensor, loss_weight: Tensor) -> Tensor:
    errors = functional.mse_loss(predicted, real.reshape(predicted.shape), reduction="none")
    return (loss_weight.flatten() @ errors.reshape(loss_weight.numel(), -1)).mean()
