"""An update as one would first write it in torch: a loop over the unroll, and torch's own optimiser."""

import copy

import torch
from torch.nn import functional

from muzero.networks.model import WorldModel


def two_hot(bins, targets):
    upper = torch.bucketize(targets.contiguous(), bins).clamp(1, len(bins) - 1)
    share = (targets - bins[upper - 1]) / (bins[upper] - bins[upper - 1]).clamp(min=1e-36)
    below, above = (functional.one_hot(index, len(bins)) for index in (upper - 1, upper))
    return below * (1 - share[:, None]) + above * share[:, None]


def cross_entropy(logits, targets):
    return functional.cross_entropy(logits, targets, reduction="none")


def squared_error(predicted, real):
    return (predicted.flatten(1) - real.flatten(1)).square().mean(1)


class PlainLearner:
    """Goes on from a trainer's state. It has no value prefix or augmentation, and its ranges stay."""

    def __init__(self, config, spec, state):
        self.settings = settings = config.learner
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
                latent, move = model.dynamics(latent, batch.action[:, k - 1 : k])
                move = model.move_neck(move)
                rewards = two_hot(model.reward.expectation.bins, batch.reward[:, k - 1])
                loss += known * cross_entropy(model.reward.logits(move), rewards)
                if model.turn:
                    loss += known * cross_entropy(model.turn(move), batch.turn[:, k - 1])
                if settings.consistency_weight:
                    with torch.no_grad():
                        real = model.represent(batch.observation[:, k], batch.past_actions[:, k])
                    loss += settings.consistency_weight * observed * squared_error(latent, real)
            features = model.state_neck(latent)
            logits = model.value.logits(features)
            if not k:
                self.errors = (model.value.expectation(logits)[:, 0] - values[:, 0]).detach().numpy()
            value_loss = cross_entropy(logits, two_hot(model.value.expectation.bins, values[:, k]))
            loss += settings.value_weight * known * value_loss
            loss += cross_entropy(model.policy(features), batch.policy[:, k])
            if model.decoder:
                real = model.standardise(batch.observation[:, k])
                loss += settings.decoder_weight * observed * squared_error(model.decoder(latent), real)
            total += (loss * batch.weight).mean() / (settings.unroll if k else 1)
        return total

    def update(self, batch):
        loss = self.loss(batch)
        self.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.max_gradient_norm)
        self.optimizer.step()
        return loss.item()
