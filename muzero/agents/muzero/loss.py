"""The unrolled loss. Tensors here are time-major: [K+1, B, ...] for steps, [K, B, ...] for moves."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from muzero.config.settings import LearnerSettings
from muzero.networks.model import WorldModel
from muzero.records import Array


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


def unrolled_loss(
    model: WorldModel, example: Example, settings: LearnerSettings
) -> tuple[Tensor, dict[str, Tensor], Tensor]:
    """The loss, its unweighted terms, and the value error at each sample's first step."""
    unroll, count = example.action.shape
    latents, moves = [model.represent(example.observation[0], example.past_actions[0])], []
    for action in example.action:
        latent, move = model.dynamics(latents[-1], action[:, None])
        latents.append(latent)
        moves.append(move)
    latent = torch.cat(latents)
    state = model.state_neck(latent).view(unroll + 1, count, -1)
    move = model.move_neck(torch.cat(moves)).view(unroll, count, -1)
    latent = latent.view(unroll + 1, count, *model.latent_shape)

    # The unrolled steps together weigh as much as the first.
    share = (example.weight / (count * unroll)).repeat(unroll + 1, 1)
    share[0] *= unroll
    known, observed = share * example.known, share * example.observed
    value_logits = model.value.logits(state)
    terms = {
        "policy": (model.policy(state).log_softmax(-1) * (example.policy * -share[..., None])).sum(),
        "value": (model.value.loss(value_logits, example.value) * known).sum(),
        "reward": (model.reward.loss(model.reward_logits(move), example.reward) * known[1:]).sum(),
    }
    if model.turn:
        logits, turn = model.turn(move).flatten(0, 1), example.turn.flatten()
        terms["turn"] = (functional.cross_entropy(logits, turn, reduction="none") * known[1:].flatten()).sum()
    if settings.consistency_weight:
        with torch.no_grad():
            real = model.represent(
                example.observation[1:].flatten(0, 1), example.past_actions[1:].flatten(0, 1)
            )
        terms["consistency"] = _squared_error(latent[1:], real, observed[1:])
    if model.decoder:
        real = model.standardise(example.observation)
        terms["decoder"] = _squared_error(model.decoder(latent), real, observed)

    weights = {
        "value": settings.value_weight,
        "consistency": settings.consistency_weight,
        "decoder": settings.decoder_weight,
    }
    loss = torch.stack([weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
    with torch.no_grad():
        return loss, terms, model.value.expectation(value_logits[0])[:, 0] - example.value[0]


def _squared_error(predicted: Tensor, real: Tensor, share: Tensor) -> Tensor:
    errors = functional.mse_loss(predicted, real.reshape(predicted.shape), reduction="none")
    return (errors.flatten(2).mean(-1) * share).sum()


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
