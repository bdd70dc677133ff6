"""The loss terms of `model.action_values`: the action value Q, trust in the model, and the policy's step.

Q learns returns that end in the Q of the current policy, so it improves on the play in replay. It is an
average over whatever chance does next, whereas the next latent is only one guess. So the model also learns
how far to trust that guess, and search takes the rest of an edge's value from Q.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn import functional

from muzero.agents.muzero.model import WorldModel
from muzero.learning.data_parallel import Peers
from muzero.networks.action_values import ChoiceValue
from muzero.networks.distributions import Gaussian
from muzero.records import TURN_ENDS

if TYPE_CHECKING:
    from muzero.agents.muzero.loss import Example

_TOLERANCE = 0.25  # the share of a step's change to the latent that, unexplained, brings trust down to 1/e
_ENTROPY_WEIGHT = 0.5  # of controls, at first
_ENTROPY_STEPS = 10_000  # updates, after which it is half of that; after twice as many, a third
_TEMPERATURE = 0.3  # of choices, in deviations of their advantages
_CONSERVATIVE_TEMPERATURE = 0.1  # in the action value's units
# As any of these measures crosses its range, Q's targets turn from long returns to one-step ones.
_TURNS = {"chance_level": (0.25, 0.5), "pace": (0.06, 0.12), "reward_pace": (0.15, 0.3)}


def entropy_weight(step: int) -> float:
    """It pulls against a slope of unit size, on any task. Wide draws find a gait; narrow ones refine it."""
    return _ENTROPY_WEIGHT / (1 + step / _ENTROPY_STEPS)


def predictability(example: Example, root: Tensor, guesses: Tensor) -> Tensor:
    """[K, B] 1 where the model's guess at the next latent was right, and near 0 where it was no use."""
    real = example.real_latent.flatten(2)
    change = Peers().mean((real[0] - root.detach().flatten(1)).square()).mean()
    unexplained = (guesses.detach().flatten(2) - real).square().mean(-1) / (change + 1e-6)
    return (-unexplained / _TOLERANCE).exp()


def chance_level(example: Example, value_errors: Tensor, predictable: Tensor) -> Tensor:
    """From 0 to 1. Chance shows twice over: the value head cannot tell how long returns will differ, and the
    model cannot tell what comes next. Either alone may be only ignorance.
    """
    pairs = torch.stack([value_errors, example.value[0]], 1)
    unexplained, whole = Peers().mean((pairs - Peers().mean(pairs)).abs())
    return (unexplained / (whole + 1e-30)).clamp(max=1) * (1 - Peers().mean(predictable[0]))


def pace(example: Example, root: Tensor) -> Tensor:
    """How far one step moves the latent: 0 for not at all, and 1 for as far as an unrelated state lies."""
    before, after = root.detach().flatten(1), example.real_latent[0].flatten(1)
    variance = Peers().mean((before - Peers().mean(before)).square()).mean()
    return Peers().mean((after - before).square()).mean() / (2 * variance + 1e-6)


def one_step_share(measures: dict[str, Tensor]) -> Tensor:
    """From 0 to 1: how far Q's targets are one-step returns, and not long ones.

    Long returns carry news further. And where successive states look alike, one-step returns pile Q's errors
    up. But under chance long returns are mostly noise, which hides the gaps between actions. Those of
    controls also follow old play, which at a fast pace holds the policy to its first gait. And where
    rewards jump, as with a cost on effort, they charge each action for the exploration that came after it.
    """
    shares = [
        (measures[name] - low) / (high - low) for name, (low, high) in _TURNS.items() if name in measures
    ]
    return torch.stack(shares).amax().clamp(0, 1)


def blended_returns(example: Example, share: Tensor) -> Tensor:
    """Q's targets, [K, B]."""
    long = example.value[:-1]
    return long.lerp(example.one_step_value, share) if len(example.one_step_value) else long


def expectile_losses(errors: Tensor, pessimism: Tensor) -> Tensor:
    """Squared errors, in which values that are too high weigh 1 + pessimism, and the rest 1 - pessimism."""
    return (1 - pessimism) * errors.square() + 2 * pessimism * errors.relu().square()


def trust_terms(
    model: WorldModel, example: Example, predictable: Tensor, move: Tensor
) -> tuple[Tensor, Tensor]:
    """Each move's loss, [K, B]; and the trust in each step's latent, [K+1, B], which is 1 for the first."""
    assert model.trust
    logits, target = model.trust(move.detach())[..., 0], predictable * (example.turn != TURN_ENDS)
    trust = logits.detach().sigmoid()
    reached = torch.cat([torch.ones_like(trust[:1]), trust]).cumprod(0)
    return functional.binary_cross_entropy_with_logits(logits, target, reduction="none"), reached


def action_value_errors(model: WorldModel, example: Example, latents: Tensor, targets: Tensor) -> Tensor:
    """[K, B] in the head's units."""
    assert model.action_value
    unroll, count = example.reward.shape
    predicted = model.action_value.scaled(latents[:-1].flatten(0, 1), example.action.view(unroll * count, -1))
    return predicted.view(unroll, count) - model.action_value.head.scaled(targets)


def improvement_losses(model: WorldModel, example: Example, latent: Tensor) -> Tensor:
    """[B] they move the policy towards the actions that Q prefers, by as much whatever Q's scale."""
    latent = latent.detach()  # or the encoder could flatter the policy
    outputs, action_value = model.policy(model.state_neck(latent)), model.action_value
    if isinstance(action_value, ChoiceValue):
        return model.distribution.cross_entropy(outputs, _preferred(action_value, latent, example.legal))
    gaussian = model.distribution
    assert action_value and isinstance(gaussian, Gaussian)
    # A draw beyond a bound feels the slope at that bound. If it felt none, a wide policy would lean on them.
    action = gaussian.unclipped(outputs, example.noise)
    with torch.enable_grad():
        probe = action.detach().clamp(*gaussian.limits).requires_grad_()
        (slope,) = torch.autograd.grad(action_value.scaled(latent, probe).sum(), probe)
    slope = slope / (Peers().mean(slope.square()).mean().sqrt() + 1e-12)
    gain = (slope * action).sum(-1) + example.entropy_weight * gaussian.entropy(outputs)
    return gaussian.excess(outputs) - gain


def conservative_losses(model: WorldModel, example: Example, latent: Tensor, share: Tensor) -> Tensor:
    """[B] with no play to correct it, Q is a guess for any action that replay lacks, and may be too high.

    For choices, those lose value until none is preferred (CQL, Kumar et al. 2020). For controls, the policy
    is drawn to the logged actions, the harder the more they agree. `share` is `one_step_share`.
    """
    action, action_value = example.action[0], model.action_value
    if isinstance(action_value, ChoiceValue):
        logits = torch.cat(action_value.advantages(latent), -1) / _CONSERVATIVE_TEMPERATURE
        log_prob, _ = model.distribution.log_prob_and_entropy(logits, example.legal, action)
        # Under chance Q's errors do not pile up, and the gaps between actions are too fine to be leaned on.
        return -_CONSERVATIVE_TEMPERATURE * (1 - 0.95 * share) * log_prob
    outputs = model.policy(model.state_neck(latent.detach()))
    return -model.distribution.log_prob_and_entropy(outputs, example.legal, action)[0]


@torch.no_grad()
def _preferred(action_value: ChoiceValue, latent: Tensor, legal: Tensor) -> Tensor:
    """[B, P] a softmax of the legal choices' advantages, for each part of the action."""
    shares = []
    for advantages in action_value.advantages(latent):
        counts = legal.expand_as(advantages).sum(-1, keepdim=True)
        centred = (advantages - (advantages * legal).sum(-1, keepdim=True) / counts.clamp(min=1)) * legal
        deviation = Peers().mean((centred.square().sum(-1, keepdim=True) / (counts - 1).clamp(min=1)).sqrt())
        shares.append((centred / (_TEMPERATURE * deviation + 1e-12)).masked_fill(~legal, -1e9).softmax(-1))
    return torch.cat(shares, -1)
