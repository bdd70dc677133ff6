"""MuZero's loss: equation 1 of Schrittwieser et al. (2020), and the terms that later papers add.

Tensors are time-major: [K+1, B, ...] for the steps of an unroll, and [K, B, ...] for its moves.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from muzero.agents.muzero.action_values import (
    action_value_errors,
    blended_returns,
    chance_level,
    conservative_losses,
    expectile_losses,
    improvement_losses,
    one_step_share,
    pace,
    predictability,
    trust_terms,
)
from muzero.agents.muzero.chance import Afterstate, chance_terms, through_chance
from muzero.agents.muzero.model import WorldModel
from muzero.config.settings import LearnerSettings
from muzero.learning.data_parallel import Peers
from muzero.networks.action_values import ControlValue
from muzero.records import Sequences

_CODE_WEIGHT = 0.1  # a KL penalty: deterministic transitions collapse onto one chance code
_ACTION_VALUE_WEIGHT = 10.0  # its errors are a small share of its units, which are the returns' spread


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
    one_step_value: Tensor  # [K, B] one-step returns; empty if `value` has those, or with no action values
    known: Tensor  # bool [K+1, B] false past a time limit or the newest step
    observed: Tensor  # bool [K+1, B] also false past a terminal
    at_random: Tensor  # bool [K+1, B] the value target is that of an off-policy move, and not the state's
    noise: Tensor  # [B, controls]
    entropy_weight: Tensor  # [1] of the controls
    legal: Tensor  # bool [B, A] at the first step
    reward_pace: Tensor  # [] of controls
    real_latent: Tensor  # [K, B, ...] of the observations after the first; empty if no loss reads them
    cell: Tensor  # [K+1, B] where each step is among the sequences, with a core
    sequences: Sequences | None = None

    def flat(self) -> list[Any]:
        return [*self[:-1], *(self.sequences or ())]

    @classmethod
    def from_flat(cls, tensors: Sequence[Any]) -> Example:
        own = len(cls._fields) - 1
        return cls._make([*tensors[:own], Sequences._make(tensors[own:]) if tensors[own:] else None])


class Loss(NamedTuple):
    total: Tensor
    terms: dict[str, Tensor]  # unweighted
    value_errors: Tensor  # [B] at each sample's first step, for its priority
    latents: Tensor  # [K+1, B, ...]
    example: Example  # with a core, its real latents are known only now
    measures: dict[str, Tensor]  # of the whole batch, for the metrics


def unrolled_loss(model: WorldModel, example: Example, settings: LearnerSettings) -> Loss:
    unroll, count = example.action.shape[:2]
    encoded, example = _represent(model, example)
    root = encoded[-1]
    latents, moves, afterstates = _unroll(model, root, example, settings.dynamics_gradient_scale)
    features, logits = (each.view(unroll + 1, count, -1) for each in model.predict(latents.flatten(0, 1)))
    move = model.move_neck(torch.cat(moves)).view(unroll, count, -1) if unroll else features[:0]

    # The unrolled steps together weigh as much as the first.
    first = example.weight / count
    loss_weight = torch.stack([first, *[first / max(unroll, 1)] * unroll])
    terms, measures, sure = {}, {}, torch.ones_like(first)
    if model.trust:
        guesses, chosen = latents[1:], move
        if afterstates:  # what follows from the action alone
            guesses = torch.stack([each.latent for each in afterstates])
            chosen = model.move_neck(torch.cat([each.move for each in afterstates])).view(move.shape)
        predictable = predictability(example, root, guesses)
        trust_losses, reached = trust_terms(model, example, predictable, chosen)
        sure = reached[1]
        # Under chance, later actions give away what happened. So without chance codes, steps after an unsure
        # one count for little.
        if not afterstates:
            loss_weight = loss_weight * torch.cat([reached[:1], reached[:-1]])
        terms["trust"] = (trust_losses * loss_weight[1:] * example.known[1:]).sum()
    known, observed = loss_weight * example.known, loss_weight * example.observed

    # Search is imitated where its model is sure. Elsewhere the policy follows the action values.
    imitation = settings.imitation * sure if model.action_value else sure
    if settings.imitation or not model.action_value:
        cross_entropy = model.distribution.cross_entropy(logits, example.policy)
        terms["policy"] = (cross_entropy * loss_weight * imitation).sum()
    value_logits = model.value.logits(features)
    terms["value"] = (model.value.loss(value_logits, example.value) * known * ~example.at_random).sum()
    if unroll:
        terms["reward"] = (model.reward.loss(model.reward_logits(move), example.reward) * known[1:]).sum()
    value_errors = (model.value.mean(value_logits[0].detach()) - example.value[0].view(count, -1))[:, 0]
    if model.action_value:
        measures["chance_level"] = chance_level(example, value_errors, predictable)
        if isinstance(model.action_value, ControlValue):
            measures |= {"pace": pace(example, root), "reward_pace": example.reward_pace}
        share = one_step_share(measures)
        errors = action_value_errors(model, example, latents, blended_returns(example, share))
        # The policy seeks out Q's errors, which pile up at a slow pace. Under chance, only the mean is right.
        losses = expectile_losses(errors, settings.pessimism * (1 - share))
        terms["action_value"] = (losses * known[1:]).sum()
        terms["improvement"] = (improvement_losses(model, example, root) * first * (1 - imitation)).sum()
        if settings.conservatism:
            terms["conservatism"] = (conservative_losses(model, example, root, share) * first).sum()
        value_errors = model.action_value.head.spread * errors[0].detach()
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
    if settings.centring_weight:
        terms["centring"] = torch.stack([_off_centre(each, first) for each in encoded]).sum()
    if model.decoder:
        terms["decoder"] = _squared_error(
            model.decoder(latents), model.standardise(example.observation), observed
        )
    if model.count_decoder:
        terms["counts"] = _count_loss(model, latents, example.observation, observed)

    weights = {
        "value": settings.value_weight,
        "action_value": _ACTION_VALUE_WEIGHT,
        "conservatism": settings.conservatism,
        "afterstate": settings.value_weight,
        "code": _CODE_WEIGHT,
        "consistency": settings.consistency_weight,
        "centring": settings.centring_weight,
        "decoder": settings.decoder_weight,
        "counts": settings.decoder_weight,
    }
    total = torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
    return Loss(total, terms, value_errors, latents, example, measures)


def _represent(model: WorldModel, example: Example) -> tuple[list[Tensor], Example]:
    """s0 = h(o); and then, with a core, s0 with what is remembered."""
    if not example.sequences:
        return [model.represent(example.observation[0], example.past_actions[0])], example
    seen, latents, _ = model.read(example.sequences)
    firsts = [each.index_select(0, example.cell[0]) for each in (seen, latents)]
    return firsts, example._replace(real_latent=latents.detach()[example.cell[1:]])


def _off_centre(latents: Tensor, loss_weight: Tensor) -> Tensor:
    """The mean square of what all latents share. They are normalised, so the rest is how they differ.

    Heads that want a constant, and the consistency loss, would otherwise draw all latents to one point.
    """
    own = loss_weight @ latents.flatten(1)
    centre = Peers().all_reduce(own.detach().clone())
    return (centre * (2 * own - own.detach())).mean()  # summed over learners, the square and its gradient


def _unroll(
    model: WorldModel, root: Tensor, example: Example, gradient_scale: float
) -> tuple[Tensor, list[Tensor], list[Afterstate]]:
    """s(k+1) = g(s(k), a(k)) along the actions that were taken."""
    latents, moves, afterstates = [root], [], []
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


def _class_loss(logits: Tensor, classes: Tensor, loss_weight: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, 1), classes.flatten(), reduction="none")
    return (losses * loss_weight.flatten()).sum()


def _count_loss(model: WorldModel, latents: Tensor, observation: Tensor, loss_weight: Tensor) -> Tensor:
    """A count that is off by one has a small squared error, but may decide the game."""
    assert model.categories and model.count_decoder
    logits = model.count_decoder(latents.flatten(0, -2)).unflatten(1, (model.categories.count, -1))
    classes = model.categories.classes(observation).reshape(len(logits), -1)
    losses = functional.cross_entropy(logits, classes, reduction="none")
    return (loss_weight.flatten() @ losses.view(loss_weight.numel(), -1)).mean()


def _squared_error(predicted: Tensor, real: Tensor, loss_weight: Tensor) -> Tensor:
    errors = functional.mse_loss(predicted, real.reshape(predicted.shape), reduction="none")
    return (loss_weight.flatten() @ errors.reshape(loss_weight.numel(), -1)).mean()
