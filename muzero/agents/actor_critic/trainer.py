"""Policy-gradient updates. Tensors are [T, B, ...]."""

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from muzero.agents.training import Trainer
from muzero.config import Config
from muzero.ops import schedules
from muzero.ops.returns import v_trace
from muzero.records import LOGITS, VALUE, EnvSpec, Priorities, State, Trajectories

_SLOWEST_RETURN_STATISTICS = 0.02


class Example(NamedTuple):
    observation: Tensor
    past_actions: Tensor
    first: Tensor
    legal: Tensor
    action: Tensor
    real: Tensor
    old_log_prob: Tensor  # the action's log-probability under the policy that acted
    advantage: Tensor
    value: Tensor  # before this update; scaled, as is the target
    target: Tensor


class PolicyTrainer(Trainer):
    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator, device: str = "cpu") -> None:
        super().__init__(config, spec, rng, device)
        self._config, self._own = config, config.actor_critic
        self._optimizer_steps = 0

    def update(self, batches: list[Trajectories]) -> list[tuple[Priorities, dict[str, float]]]:
        return [(Priorities(batch.ids, np.zeros(0, np.float32)), self._update(batch)) for batch in batches]

    def state_dict(self) -> State:
        return {**super().state_dict(), "optimizer_steps": self._optimizer_steps}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._optimizer_steps = state["optimizer_steps"]

    @torch.no_grad()
    def prepare(self, batch: Any) -> Example:
        """Work out the targets, and fit the value's units to them."""
        model, own = self.model, self._own
        outputs, memories = self.unroll(batch.observation, batch.past_actions, batch.first, batch.memory)
        values = model.value.raw(outputs[..., VALUE])
        next_values = values.roll(-1, 0) * batch.continues
        if len(batch.cut_observation):
            features = model.features(batch.cut_observation, batch.cut_past_actions)
            if memories is not None:
                features, _ = model.remember(features, memories[batch.cut])
            next_values[batch.cut] = model.value.raw(model.outputs(features)[:, VALUE])
        old_log_prob, weights = model.distribution.log_prob(batch.policy, batch.action), []
        if self._config.algorithm == "impala":
            ratio = (
                model.distribution.log_prob_and_entropy(outputs[..., LOGITS:], batch.legal, batch.action)[0]
                - old_log_prob
            ).exp()
            weights = [ratio.clamp(max=limit).cpu().numpy() for limit in (own.rho_limit, own.trace_limit)]
        rewards, *others = (
            each.cpu().numpy() for each in (batch.reward, values, next_values, batch.continues)
        )
        rates: list[Any] = [self._settings.discount, self._settings.td_lambda]
        target, advantage = map(values.new_tensor, v_trace(rewards, *others, *rates, *weights))
        if self._config.apply_gradients or not model.value.spread:
            rate = max(self._statistics_rate(self.step), _SLOWEST_RETURN_STATISTICS)
            model.value.observe(target[batch.real], rate)
        if own.normalise_advantages:
            advantage -= advantage[batch.real].mean()
        scale = advantage[batch.real].std(correction=0) if own.normalise_advantages else 0.0
        advantage /= scale + model.value.spread * (1e-4 if own.normalise_advantages else 1) + 1e-30
        return Example(
            *(
                batch.observation,
                batch.past_actions,
                batch.first,
                batch.legal,
                batch.action,
                batch.real,
                old_log_prob,
            ),
            *(each.where(batch.real, 0) for each in (advantage, *map(model.value.scaled, (values, target)))),
        )

    def unroll(
        self, observation: Tensor, past_actions: Tensor, first: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor | None]:
        """The outputs at each step, and any memory after it."""
        model, memories = self.model, None
        features = model.features(observation.flatten(0, 1), past_actions.flatten(0, 1))
        if model.core:
            steps = []
            for feature, fresh in zip(features.view(*first.shape, -1), first):
                steps.append(model.remember(feature, memory * ~fresh[:, None]))
                memory = steps[-1][1]
            features, memories = (
                torch.cat([each[0] for each in steps]),
                torch.stack([each[1] for each in steps]),
            )
        return model.outputs(features).view(*first.shape, -1), memories

    def losses(self, example: Example, memory: Tensor) -> dict[str, Tensor]:
        own, distribution = self._own, self.model.distribution
        outputs, _ = self.unroll(example.observation, example.past_actions, example.first, memory)
        policy, value = outputs[..., LOGITS:], outputs[..., VALUE]
        log_prob, entropy = distribution.log_prob_and_entropy(policy, example.legal, example.action)
        surrogate, error = log_prob * example.advantage, (value - example.target).square()
        log_ratio = (log_prob - example.old_log_prob).where(example.real, 0).clamp(-20, 20)
        if self._config.algorithm == "ppo":
            ratio = log_ratio.exp()
            surrogate = torch.minimum(
                *(each * example.advantage for each in (ratio, ratio.clamp(1 - own.clip, 1 + own.clip)))
            )
            # Clipping never pulls a ratio back, so other samples' gradients can carry it arbitrarily far.
            # Penalise that, as in Wang et al. (2019), but only well outside the clip range.
            surrogate = surrogate - (log_ratio.abs() - 2 * own.clip).relu().square()
            if own.value_clip:
                near = value.clamp(example.value - own.value_clip, example.value + own.value_clip)
                error = torch.maximum(error, (near - example.target).square())
        terms = {
            "policy_loss": distribution.excess(policy) - surrogate,
            "value_loss": error,
            "entropy": entropy,
            "divergence": 0.5 * log_ratio.detach().square(),  # approx_kl
        }
        loss_weight = example.real / example.real.sum().clamp(min=1)
        return dict(zip(terms, (torch.stack(list(terms.values())) * loss_weight).sum((1, 2))))

    def _update(self, arrays: Trajectories) -> dict[str, float]:
        rate, measured, recorded = schedules.learning_rate(self._settings, self.step), [], []
        self.step += 1
        if not arrays.real.any():  # every trained agent had finished
            return {}
        batch: Any = Trajectories._make(torch.tensor(array, device=self._device) for array in arrays)
        for example, memory in self._minibatches(self.prepare(batch), batch.memory):
            terms = self.losses(example, memory)
            if self._config.record_gradients:
                self.optimizer.differentiate(terms["policy_loss"], again=True)
                recorded.append(self.gradients())
            loss = terms["policy_loss"] + self._settings.value_weight * terms["value_loss"]
            loss = loss - self._own.entropy_weight * terms["entropy"]
            self.optimizer.differentiate(loss)
            terms |= {"loss": loss, "gradient_norm": self._apply(rate)}
            measured.append(torch.stack(list(terms.values())).tolist())
        if recorded:
            self.recorded[self.step] = {
                name: np.stack([each[name] for each in recorded]) for name in recorded[0]
            }
        if self._config.apply_gradients:  # only now, so that the update saw what the actors did
            self.model.standardise.observe(
                batch.observation[batch.real], self._statistics_rate(self.step - 1)
            )
        return {**dict(zip(terms, map(statistics.fmean, zip(*measured)))), "learning_rate": rate}

    def _apply(self, rate: float) -> Tensor:
        if not self._config.apply_gradients:
            return self.optimizer.gradient.norm()
        rates = self.optimizer.rates(rate, self._optimizer_steps)
        self._optimizer_steps += 1
        return self.optimizer.step(torch.tensor(rates, device=self._device))

    def _minibatches(self, example: Example, memory: Tensor) -> Iterator[tuple[Example, Tensor]]:
        """Whole trajectories for a recurrent policy, and single steps for any other."""
        if self._config.algorithm != "ppo":
            yield example, memory
            return
        if not self.model.core:
            example = Example._make(column[example.real][None] for column in example)
        steps, streams = example.real.shape
        count = min(max(round(steps * streams / self._settings.batch_size), 1), streams)
        for _ in range(self._own.epochs):
            for chosen in torch.randperm(streams).to(self._device).tensor_split(count):
                yield (
                    Example._make(column.index_select(1, chosen) for column in example),
                    memory[chosen] if self.model.core else memory,
                )
