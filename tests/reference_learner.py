"""An update as one would first write it in torch: a loop over the unroll, and torch's own optimiser."""

import copy

import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional

from muzero.agents.muzero.model import WorldModel
from muzero.records import TURN_ENDS, TURN_PASSES, TURN_STAYS


def two_hot(bins, targets):
    upper = torch.bucketize(targets.contiguous(), bins).clamp(1, len(bins) - 1)
    share = (targets - bins[upper - 1]) / (bins[upper] - bins[upper - 1]).clamp(min=1e-36)
    below, above = (functional.one_hot(index, len(bins)) for index in (upper - 1, upper))
    return below * (1 - share[:, None]) + above * share[:, None]


def cross_entropy(logits, targets):
    return functional.cross_entropy(logits, targets, reduction="none")


def squared_error(predicted, real):
    return (predicted.flatten(1) - real.flatten(1)).square().mean(1)


def gaussian_loss(outputs, target, min_std):
    """Beta-NLL at a beta of one half (Seitzer et al. 2022), of the target's draws. No target is all zeros."""
    (mean, log_std), (target_mean, variance) = outputs.chunk(2, -1), target.chunk(2, -1)
    policy = Normal(mean, min_std + 0.6 * log_std.exp())
    wanted = Normal(target_mean, variance.where(variance > 0, 1).sqrt())
    # The constant is the log-density at the peak of the narrowest policy.
    nll = kl_divergence(wanted, policy) + wanted.entropy() + Normal(0, min_std).log_prob(torch.zeros(()))
    return (nll * policy.stddev.detach()).where(variance > 0, 0).sum(-1)


class PlainLearner:
    """Goes on from a trainer's state. It has no value prefix or augmentation, and its ranges stay."""

    def __init__(self, config, spec, state):
        self.settings = settings = config.learner
        self.min_std = config.model.min_std if spec.controls else None
        self.model = WorldModel(config, spec)
        self.target = copy.deepcopy(self.model)
        self.model.load_arrays(state["model"])
        self.target.load_arrays(state["target"])
        kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}.get(settings.optimizer, torch.optim.AdamW)
        options = {"momentum": settings.momentum} if kind is torch.optim.SGD else {}
        decay = 0.05 if kind is torch.optim.AdamW else 1e-4
        self.optimizer = kind(self.model.parameters(), settings.learning_rate, weight_decay=decay, **options)

    def loss(self, batch):
        model, settings = self.model, self.settings
        batch = type(batch)(*map(torch.tensor, batch))
        with torch.no_grad():
            latent = self.target.represent(batch.bootstrap_observation, batch.bootstrap_past_actions)
            bootstrap = torch.zeros_like(batch.partial_return)
            bootstrap[batch.bootstrap_discount != 0] = self.target.value(self.target.state_neck(latent))[:, 0]
            values = batch.partial_return + batch.bootstrap_discount * bootstrap
        latent, total = model.represent(batch.observation[:, 0], batch.past_actions[:, 0]), 0
        for k in range(settings.unroll + 1):
            loss, known, observed = 0, batch.known[:, k], batch.observed[:, k]
            if k:
                action = batch.action[:, k - 1].view(len(latent), -1)
                reward, turn = batch.reward[:, k - 1], batch.turn[:, k - 1]
                if settings.consistency_weight or model.chance:
                    with torch.no_grad():
                        real = model.represent(batch.observation[:, k], batch.past_actions[:, k])
                if model.chance:
                    latent, move, afterstate, loss = self.chance_step(
                        latent, action, reward, turn, values[:, k], real
                    )
                    loss = known * loss
                    loss += settings.consistency_weight * observed * squared_error(afterstate, real)
                else:
                    latent, move = model.dynamics(latent, model.embed(action))
                loss += known * self.reward_loss(move, reward)
                if model.turn:
                    loss += known * cross_entropy(model.turn(model.move_neck(move)), turn)
                if settings.consistency_weight:
                    loss += settings.consistency_weight * observed * squared_error(latent, real)
            features = model.state_neck(latent)
            if not k:
                self.errors = (model.value(features)[:, 0] - values[:, 0]).detach().numpy()
            loss += settings.value_weight * known * self.value_loss(latent, values[:, k])
            if self.min_std:
                loss += gaussian_loss(model.policy(features), batch.policy[:, k], self.min_std)
            else:
                loss += cross_entropy(model.policy(features), batch.policy[:, k])
            if model.decoder:
                seen = model.standardise(batch.observation[:, k])
                loss += settings.decoder_weight * observed * squared_error(model.decoder(latent), seen)
            total += (loss * batch.weight).mean() / (settings.unroll if k else 1)
        if model.chance and not model.turn and settings.unroll:  # the end of an episode is absorbing
            zero = torch.zeros_like(reward)
            latent, move, _, loss = self.chance_step(latent, action.roll(1, 0), zero, turn, zero, real)
            loss += self.reward_loss(move, zero) + settings.value_weight * self.value_loss(latent, zero)
            total += (loss * known * (turn == TURN_ENDS) * batch.weight).mean() / settings.unroll
        return total

    def chance_step(self, latent, action, reward, turn, value, real):
        """A move of Stochastic MuZero (Antonoglou et al. 2022), through the dynamics as search calls them.

        Gives the next latent, the move's features, the afterstate, and the losses at the afterstate.
        """
        model, settings, no_code = self.model, self.settings, torch.full_like(action[:, :1], -1)
        afterstate, move = model.dynamics(latent, model.embed(torch.cat([action, no_code], 1)))
        evidence = [afterstate.detach(), real, 5 * reward / model.reward.limit, functional.one_hot(turn, 3)]
        logits = 4 * model.chance_encoder(torch.cat([each.reshape(len(latent), -1) for each in evidence], 1))
        posterior, prior = Categorical(logits=logits), model.chance(model.state_neck(afterstate))
        code = functional.gumbel_softmax(logits.detach()).argmax(-1, keepdim=True)

        def straight_through(table, _, embedded):
            soft = (posterior.probs @ table.table[1:]).view(embedded.shape)
            fixed = (posterior.probs.detach() @ table.table[1:]).view(embedded.shape)
            return embedded + (soft - fixed)

        no_action = torch.full_like(action, 0 if self.min_std else -1)
        with model.chance_embedding.register_forward_hook(straight_through):
            latent, outcome = model.dynamics(afterstate, model.embed(torch.cat([no_action, code], 1)))
        worth = settings.discount * torch.where(turn == TURN_PASSES, -value, value * (turn == TURN_STAYS))
        loss = settings.value_weight * (self.value_loss(afterstate, worth) + self.reward_loss(move, reward))
        loss += cross_entropy(prior, posterior.probs.detach())
        loss += 0.1 * kl_divergence(posterior, Categorical(logits=prior.detach()))
        return latent, outcome, afterstate, loss

    def value_loss(self, latent, targets):
        head = self.model.value
        logits = head.logits(self.model.state_neck(latent))
        return cross_entropy(logits, two_hot(head.expectation.bins, targets))

    def reward_loss(self, move, targets):
        head = self.model.reward
        return cross_entropy(head.logits(self.model.move_neck(move)), two_hot(head.expectation.bins, targets))

    def update(self, batch):
        loss = self.loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_gradient_norm)
        self.optimizer.step()
        return loss.item()
