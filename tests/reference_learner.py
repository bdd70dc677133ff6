"""An update as one would first write it in torch: a loop over the unroll, and torch's own optimiser."""

import copy

import numpy as np
import torch
from torch.distributions import Categorical, Normal, kl_divergence
from torch.nn import functional

from muzero.agents.muzero.model import WorldModel
from muzero.records import TURN_ENDS, TURN_PASSES, TURN_STAYS, Batch, Sequences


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


def remembered(model, sequences):
    """Each cell's latent, from one position at a time."""
    core, (steps, count), latents = model.core, sequences.restart.shape, {}
    for s in range(count):
        for t in range(steps):
            if sequences.restart[t, s]:
                memory = sequences.memory[t, s, None]
            latent = model.represent(sequences.observation[t, s, None], sequences.past_actions[t, s, None])
            if isinstance(core.cell, torch.nn.GRUCell):
                memory = output = core.cell(core.neck(latent), memory)
            else:
                output, state = core.cell(core.neck(latent), memory.chunk(2, 1))
                memory = torch.cat([output, state], 1)
            latents[t, s] = core.normalise(latent + core.recalled(output)[0])
    return torch.cat([latents[cell] for cell in sorted(latents)])


class PlainLearner:
    """Goes on from a trainer's state. It has no value prefix or augmentation, and its ranges stay."""

    all_chance, fast, jumpy = 0.5, 0.12, 0.3  # where targets have become one-step returns

    def __init__(self, config, spec, state):
        self.settings = settings = config.learner
        self.step = state["step"]
        self.min_std = config.model.min_std if spec.controls else None
        self.is_bounded = torch.tensor(spec.controls).T if spec.controls else None
        self.counts = list(spec.components or [spec.num_actions])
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
        sequences = batch.sequences and Sequences(*map(torch.tensor, batch.sequences))
        batch = Batch(*map(torch.tensor, batch[:-2]), sequences)
        values, short = self.value_targets(batch)
        seen = model.represent(batch.observation[:, 0], batch.past_actions[:, 0])
        cells = sequences and remembered(model, sequences)
        latent = root = cells[batch.cell[:, 0]] if sequences else seen

        def real_latent(k):
            if sequences:
                return cells[batch.cell[:, k]].detach()
            if settings.encode_once:
                rows = batch.later_row[:, k - 1]
                return self.target.represent(
                    batch.bootstrap_observation[rows], batch.bootstrap_past_actions[rows]
                ).detach()
            return model.represent(batch.observation[:, k], batch.past_actions[:, k]).detach()

        if model.action_value:
            action_targets = self.blend(values, short, root, batch, real_latent(1))
        total, reached, imitation = 0, torch.ones(len(root)), 1
        by_step = []  # each step's loss, its loss for not imitating search, and its weight
        for k in range(settings.unroll + 1):
            loss, known, observed, before, weight = (
                0,
                batch.known[:, k],
                batch.observed[:, k],
                latent,
                reached,
            )
            if k:
                action = batch.action[:, k - 1].view(len(latent), -1)
                reward, turn = batch.reward[:, k - 1], batch.turn[:, k - 1]
                if batch.observation.shape[1] > 1 or batch.later_row.numel():
                    real = real_latent(k)
                if model.chance:
                    latent, move, (afterstate, chosen), loss = self.chance_step(
                        latent, action, reward, turn, values[:, k], ~batch.at_random[:, k], real
                    )
                    loss = known * loss
                    loss += settings.consistency_weight * observed * squared_error(afterstate, real)
                else:
                    latent, move = afterstate, chosen = model.dynamics(latent, model.embed(action))
                loss += known * self.reward_loss(move, reward)
                if model.turn:
                    loss += known * cross_entropy(model.turn(model.move_neck(move)), turn)
                if settings.consistency_weight:
                    loss += settings.consistency_weight * observed * squared_error(latent, real)
                if model.action_value:
                    errors = model.action_value(before, action)[:, 0] - action_targets[:, k - 1]
                    tilt = 1 + settings.pessimism * (1 - self.share) * errors.sign()
                    loss += 10 * known * tilt * (errors / model.action_value.head.spread).square()
                if model.trust:
                    deserved = (-4 * squared_error(afterstate.detach(), real) / self.change).exp() * (
                        turn != TURN_ENDS
                    )
                    trust = model.trust(model.move_neck(chosen).detach())[:, 0].sigmoid()
                    loss += known * functional.binary_cross_entropy(trust, deserved, reduction="none")
                    reached = reached * trust.detach()
                if k == 1 and model.action_value:
                    self.errors, imitation = errors.detach().numpy(), settings.imitation * reached
            features = model.state_neck(latent)
            if not k:
                self.errors = (model.value(features)[:, 0] - values[:, 0]).detach().numpy()
            on_policy = known & ~batch.at_random[:, k]
            loss += settings.value_weight * on_policy * self.value_loss(latent, values[:, k])
            if model.decoder:
                shown = model.standardise(batch.observation[:, k])
                loss += settings.decoder_weight * observed * squared_error(model.decoder(latent), shown)
            if model.count_decoder:
                seen = batch.observation[:, k]
                is_count = seen[:, None].clamp(max=15) == torch.arange(16)[:, None]
                log_probs = model.count_decoder(latent).view(is_count.shape).log_softmax(1)
                loss -= settings.decoder_weight * observed * (log_probs * is_count).sum(1).mean(1)
            logits = model.policy(features)
            if model.board_policy:  # Connect Four's, which sums each column
                logits = logits + model.board_policy[0](latent).sum(1)[..., 0]
            unlike_search = self.policy_loss(logits, batch.policy[:, k])
            by_step.append(
                (
                    loss,
                    unlike_search,
                    (1 if model.chance else weight) * batch.weight / (settings.unroll if k else 1),
                )
            )
        for loss, unlike_search, weight in by_step:
            total += ((loss + imitation * unlike_search) * weight).mean()
        if model.action_value:
            total += ((1 - imitation) * self.improvement_loss(root.detach(), batch) * batch.weight).mean()
        for each in (seen, root) if sequences else (root,):
            total += (
                settings.centring_weight * (each.flatten(1) * batch.weight[:, None]).mean(0).square().mean()
            )
        return total

    @torch.no_grad()
    def value_targets(self, batch):
        target, unroll = self.target, self.settings.unroll
        if batch.sequences:
            latent = remembered(target, batch.sequences)[batch.bootstrap_cell]
        else:
            latent = target.represent(batch.bootstrap_observation, batch.bootstrap_past_actions)
        worth, outputs = target.value(target.state_neck(latent)), target.policy(target.state_neck(latent))
        if target.action_value and self.min_std:
            policy = self.normal(outputs)
            worth = target.action_value(
                latent, self.clipped(policy.mean + policy.stddev * batch.bootstrap_noise)
            )
        elif target.action_value:
            parts = (outputs + batch.bootstrap_noise).split(self.counts, 1)
            worth = target.action_value(latent, torch.stack([part.argmax(1) for part in parts], 1))
        bootstrap, ends = torch.zeros_like(batch.partial_return), batch.bootstrap_discount != 0
        bootstrap[ends] = worth[batch.bootstrap_row[ends], 0]
        returns = batch.partial_return + batch.bootstrap_discount * bootstrap
        values, short = returns[:, : unroll + 1], returns[:, unroll + 1 :]
        if target.action_value:
            self.model.action_value.head.observe(values, 0.003)
        return values, short if self.settings.td_steps > 1 else values[:, :-1]

    @torch.no_grad()
    def blend(self, values, short, root, batch, real):
        model, action = self.model, batch.action[:, 0].view(len(root), -1)
        if model.chance:
            action = torch.cat([action, torch.full_like(action[:, :1], -1)], 1)
        self.change = squared_error(root, real).mean() + 1e-6
        predictable = (
            -4 * squared_error(model.dynamics(root, model.embed(action))[0], real) / self.change
        ).exp()
        unexplained, whole = (
            (each - each.mean()).abs().mean()
            for each in (values[:, 0] - model.value(model.state_neck(root))[:, 0], values[:, 0])
        )
        share = np.interp(
            min(unexplained / (whole + 1e-30), 1) * (1 - predictable.mean()), [0.25, self.all_chance], [0, 1]
        )
        if self.min_std:
            unrelated = (root[:, None] - root).square().mean()
            share = max(
                share, np.interp(squared_error(root, real).mean() / unrelated, [0.06, self.fast], [0, 1])
            )
            share = max(share, np.interp(batch.reward_pace[0], [0.15, self.jumpy], [0, 1]))
        self.share = share
        return values[:, :-1] + share * (short - values[:, :-1])

    def improvement_loss(self, latent, batch):
        """Towards a softmax of Q over each part's choices, or up Q's slope."""
        model, q = self.model, self.model.action_value.scaled
        outputs = model.policy(model.state_neck(latent))
        if self.min_std:
            policy, (mean, spread) = self.normal(outputs), outputs.chunk(2, -1)
            action = policy.mean + policy.stddev.clamp(max=self.min_std + 0.6 * np.e) * batch.noise
            values = q(latent, played := self.clipped(action))[:, 0]
            (slope,) = torch.autograd.grad(values.sum(), played, retain_graph=True)
            astray = ((mean - self.clipped(mean)).square() + spread.relu().square()).sum(1)
            return (
                astray
                - (slope * action).sum(1) / slope.square().mean(0).mean().sqrt()
                - 0.5 * 10_000 / (10_000 + self.step) * policy.entropy().sum(1)
            )
        targets = []
        for part, count in enumerate(self.counts):
            actions = torch.zeros(count, len(latent), len(self.counts), dtype=torch.int64)
            actions[..., part] = torch.arange(count)[:, None]
            values = torch.cat([q(latent, action) for action in actions], 1).detach().double()
            legal = batch.legal.expand_as(values)
            deviation = np.ma.array(values, mask=~legal.numpy()).std(1, ddof=1).filled(0).mean()
            targets.append((values / (0.3 * deviation + 1e-12)).where(legal, -torch.inf).softmax(1).float())
        return self.policy_loss(outputs, torch.cat(targets, 1))

    def policy_loss(self, outputs, target):
        if self.min_std:
            return gaussian_loss(outputs, target, self.min_std)
        return sum(map(cross_entropy, outputs.split(self.counts, 1), target.split(self.counts, 1)))

    def normal(self, outputs):
        mean, log_std = outputs.chunk(2, -1)
        return Normal(mean, self.min_std + 0.6 * log_std.exp())

    def clipped(self, controls):
        return controls.clamp(-1, 1).where(torch.where(controls < 0, *self.is_bounded), controls)

    def chance_step(self, latent, action, reward, turn, value, on_policy, real):
        """A move of Stochastic MuZero (Antonoglou et al. 2022), through the dynamics as search calls them.

        Gives the next latent, the move's features, the afterstate with its move's, and the losses there.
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
        loss = settings.value_weight * (
            on_policy * self.value_loss(afterstate, worth) + self.reward_loss(move, reward)
        )
        loss += cross_entropy(prior, posterior.probs.detach())
        loss += 0.1 * kl_divergence(posterior, Categorical(logits=prior.detach()))
        return latent, outcome, (afterstate, move), loss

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
        self.step += 1
        return loss.item()
