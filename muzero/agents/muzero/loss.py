"""The unrolled loss. Tensors here are time-major: [K+1, B, ...] for steps, [K, B, ...] for moves."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from muzero.config.settings import LearnerSettings
from muzero.networks.model import WorldModel
from muzero.records import TURN_ENDS, TURN_PASSES, TURN_STAYS, Array

_REWARD_GAIN, _CODE_GAIN = 5.0, 4.0  # so that outcomes differ in their codes from the start
_SURPRISE_WEIGHT = 0.1  # a code must earn its keep, so that what is certain comes to have only one


class Example(NamedTuple):
    """A Batch on the learner's device, with its value targets complete."""

    weight: Tensor
    observation: Tensor
    past_actions: Tensor
    action: Tensor
    reward: Tensor  # or sums of rewards, with a value prefix
    turn: Tensor
    policy: Tensor
    value: Tensor
    known: Tensor
    observed: Tensor
    real_latent: Tensor  # [K, B, ...] of the observations after the first; empty if no loss reads them


def unrolled_loss(
    model: WorldModel, example: Example, settings: LearnerSettings
) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """The loss, its unweighted terms, and the value error at each sample's first step."""
    if model.chance and not model.turn and settings.unroll == 1:
        example = _with_absorbing_step(example)
    unroll, count = example.action.shape[:2]
    # The unrolled steps together weigh as much as the first.
    first = example.weight / count
    share = torch.stack([first, *[first / max(settings.unroll, 1)] * unroll])
    known, observed = share * example.known, share * example.observed
    real = example.real_latent if len(example.real_latent) else None

    latents, moves, chances = [model.represent(example.observation[0], example.past_actions[0])], [], []
    for step, action in enumerate(example.action):
        latent, cause = latents[-1], model.dynamics.action(action.view(count, -1))
        if real is not None and model.chance:
            latent, move, cause, code = _through_chance(model, example, step, latent, cause, real[step])
            chances.append((latent, move, code))
        latent, move = model.dynamics.moved(latent, cause)
        latents.append(latent)
        moves.append(move)
    latent = torch.cat(latents)
    state = model.state_neck(latent).view(unroll + 1, count, -1)
    latent = latent.view(unroll + 1, count, *model.latent_shape)

    value_logits = model.value.logits(state)
    terms = {
        "policy": (model.distribution.cross_entropy(model.policy(state), example.policy) * share).sum(),
        "value": (model.value.loss(value_logits, example.value) * known).sum(),
    }
    if unroll:
        move = model.move_neck(torch.cat(moves)).view(unroll, count, -1)
        terms["reward"] = (model.reward.loss(model.reward_logits(move), example.reward) * known[1:]).sum()
    if unroll and model.turn:
        terms["turn"] = _class_loss(model.turn(move), example.turn, known[1:])
    if chances:
        terms |= _chance_terms(model, example, settings.discount, known[1:], *map(torch.cat, zip(*chances)))
    if real is not None and settings.consistency_weight:
        terms["consistency"] = _squared_error(latent[1:], real, observed[1:])
        if chances:  # an afterstate lies amid the states that it leads to
            afterstates = torch.stack([each[0] for each in chances])
            terms["consistency"] = terms["consistency"] + _squared_error(afterstates, real, observed[1:])
    if model.decoder:
        terms["decoder"] = _squared_error(
            model.decoder(latent), model.standardise(example.observation), observed
        )

    weights = {
        "value": settings.value_weight,
        "afterstate": settings.value_weight,
        "code": _SURPRISE_WEIGHT,
        "consistency": settings.consistency_weight,
        "decoder": settings.decoder_weight,
    }
    loss = torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
    with torch.no_grad():
        return loss, terms, model.value.expectation(value_logits[0])[:, 0] - example.value[0]


def _with_absorbing_step(example: Example) -> Example:
    """One more step, with no reward and no value, which counts only where the episode has ended.

    With no turn head, search runs on past the end. A one-step unroll never trains the model there, so
    search would add up rewards that do not exist.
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


def _through_chance(
    model: WorldModel, example: Example, step: int, latent: Tensor, cause: Tensor, real: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The afterstate, its move's features, the cause of the step out of it, and that code's log-shares."""
    dynamics, action = model.dynamics, example.action[step].view(len(latent), -1)
    assert dynamics.outcome
    no_outcome, outcomes = dynamics.outcome.table[0], dynamics.outcome.table[1:]
    afterstate, move = dynamics.moved(latent, cause + no_outcome.view(cause.shape[1:]))
    reward = _REWARD_GAIN * example.reward[step, :, None] / model.reward.limit.clamp(min=1e-30)
    turn = functional.one_hot(example.turn[step], 3)
    evidence = torch.cat([afterstate.detach().flatten(1), real.flatten(1), reward, turn], 1)
    log_shares = (_CODE_GAIN * model.coder(evidence)).log_softmax(-1)
    shares = log_shares.exp()
    drawn = (shares.detach() / torch.empty_like(shares).exponential_()).argmax(-1)
    code = functional.one_hot(drawn, shares.shape[1]) + shares - shares.detach()  # straight-through
    no_action = torch.full_like(action[:1], 0 if action.is_floating_point() else -1)
    return afterstate, move, dynamics.action(no_action) + (code @ outcomes).view(cause.shape), log_shares


def _chance_terms(
    model: WorldModel,
    example: Example,
    discount: float,
    share: Tensor,
    afterstates: Tensor,
    moves: Tensor,
    log_shares: Tensor,
) -> dict[str, Tensor]:
    """The heads learn an afterstate's mean reward apart from the rest of its worth, which would drown it."""
    assert model.chance
    state, share = model.state_neck(afterstates), share.flatten()
    signs = (example.turn == TURN_STAYS).float() - (example.turn == TURN_PASSES).float()
    worth = model.value.loss(model.value.logits(state), (discount * signs * example.value[1:]).flatten())
    reward = model.reward.loss(model.reward.logits(model.move_neck(moves)), example.reward.flatten())
    predicted, shares = model.chance(state).log_softmax(-1), log_shares.exp()
    return {
        "afterstate": ((worth + reward) * share).sum(),
        "chance": ((shares.detach() * -predicted).sum(-1) * share).sum(),
        "code": ((shares * (log_shares - predicted.detach())).sum(-1) * share).sum(),
    }


def _class_loss(logits: Tensor, classes: Tensor, share: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.flatten(0, 1), classes.flatten(), reduction="none")
    return (losses * share.flatten()).sum()


def _squared_error(predicted: Tensor, real: Tensor, share: Tensor) -> Tensor:
    errors = functional.mse_loss(predicted, real.reshape(predicted.shape), reduction="none")
    return (share.flatten() @ errors.reshape(share.numel(), -1)).mean()


def draw_augmentation(count: int, max_shift: int = 4) -> Array:
    """For each sample, a shift in rows and in columns, and a gain."""
    shifts = torch.randint(-max_shift, max_shift + 1, (count, 2))
    return torch.cat([shifts, 1 + 0.05 * torch.randn(count, 1).clamp(-2, 2)], 1).numpy()


def augmented(images: Tensor, draws: Tensor) -> Tensor:
    """Shift each of [T, B, height, width, channels] by a few pixels and scale its brightness.

    A sample's steps change alike, so that the model can still predict one from the last.
    """
    _, count, height, width, _ = images.shape
    shifts, gains = draws[:, :2].long(), draws[:, 2, None, None, None]
    rows = (torch.arange(height, device=images.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + shifts[:, 1:]).clamp(0, width - 1)
    samples = torch.arange(count, device=images.device)[:, None, None]
    return images[:, samples, rows[:, :, None], columns[:, None]] * gains
