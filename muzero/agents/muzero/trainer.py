"""Gradient updates of the world model.

An update has two stages: completing the targets, and learning from them. Between them the host
looks at the targets' size, which a CUDA graph could not do.
"""

import contextlib
import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from muzero import accel
from muzero.accel.cuda import Graphed, Uploader
from muzero.agents.muzero.augmentation import augmented, draw_augmentation
from muzero.agents.muzero.gradient_step import GradientStep
from muzero.agents.muzero.loss import Example
from muzero.agents.muzero.no_grad import NoGradPass
from muzero.agents.training import Trainer
from muzero.config import Config
from muzero.learning.data_parallel import Peers
from muzero.ops import schedules
from muzero.records import Array, Batch, EnvSpec, Priorities, State

_STATISTICS_INTERVAL = 8
_BOOTSTRAPS = ("bootstrap_observation", "bootstrap_past_actions")
_BY_STEP = tuple(name for name in Batch._fields if name not in ("ids", "weight", *_BOOTSTRAPS))


class Inputs(NamedTuple):
    """One learner's shard of a Batch, time-major: arrays on the host, and then tensors."""

    batch: Batch
    bootstrap_row: Any  # int64 [K+1, B] which of the bootstrap positions each step has
    augmentation: Any  # float32 [B, 3]
    rates: Any  # the optimiser's

    def arrays(self) -> list[Any]:
        return [*self.batch, self.bootstrap_row, self.augmentation, self.rates]


class UnrollTrainer(Trainer):
    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator, device: str = "cpu") -> None:
        super().__init__(config, spec, rng, device)
        settings, self._peers = config.learner, Peers()
        self._target = copy.deepcopy(self.model).eval()
        self._encode = NoGradPass(self.model, "encode", config, spec)
        self._bootstrap = NoGradPass(self._target, "bootstrap", config, spec)
        has_user_code = config.model.torso or config.model.dynamics or settings.extra_losses
        on_gpu = self._device.type == "cuda" and settings.cuda_graphs and config.accelerate
        self._stream = torch.cuda.Stream(self._device) if on_gpu else None
        self._uploader: Uploader | None = None
        # Dense models are too small to gain from half precision.
        halved = on_gpu and config.model.kind == "resnet" and torch.cuda.is_bf16_supported(False)
        self._precision = torch.autocast(self._device.type, torch.bfloat16, halved, cache_enabled=False)
        plain = GradientStep(self.model, self.extra_losses, self.optimizer, settings, self._precision)
        self._clock = plain.clock
        self._gradient_step: Callable[..., dict[str, Tensor]] = plain
        self._complete: Callable[[], tuple[Example, Tensor]] = self._completed
        self._learn: Callable[[], Tensor] = self._learned
        if config.accelerate and self._peers.count == 1:
            if on_gpu and not has_user_code:  # which a graph would replay unchecked
                self._complete, self._learn = Graphed(self._completed), Graphed(self._learned)
            elif self._device.type == "cpu" and config.model.kind == "mlp":  # convolutions gain too little
                self._gradient_step = accel.fast_step(plain, self.optimizer.parameters, self._refused)

    def update(self, batches: list[Batch]) -> list[tuple[Priorities, dict[str, float]]]:
        first_step, outcomes = self.step, []
        # Even with no stream, torch's context asks the accelerator for its device, which Apple's cannot say.
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            for batch in batches:
                self._example, self._clock.now = self.prepare(batch), self.step
                outcomes.append(self._learn().clone())
                self.step += 1
                if self.step % self._settings.target_interval == 0:
                    self._target.load_state_dict(self.model.state_dict())
                    self._bootstrap.refresh()
            rows = torch.stack(outcomes).cpu().numpy()  # a GPU is waited for only now
        self.extra_losses.require_same_weights()
        results = []
        for step, (batch, row) in enumerate(zip(batches, rows), first_step):
            metrics = dict(zip(self._metric_names, row[len(batch.ids) :].tolist()))
            metrics["learning_rate"] = schedules.learning_rate(self._settings, step)
            results.append((Priorities(batch.ids, row[: len(batch.ids)]), metrics))
        return results

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Example:
        """Complete the value targets, and fit the model's input and output ranges to the batch."""
        model, peers = self.model, self._peers
        self._size, self._inputs = len(batch.ids), self._on_device(self._shard(batch))
        example, sizes = self._complete()
        if self.step % _STATISTICS_INTERVAL == 0:
            rate = self._statistics_rate(self.step // _STATISTICS_INTERVAL)
            whole = self._inputs.batch.observation[0] if peers.count == 1 else batch.observation[:, 0].copy()
            model.standardise.observe(torch.as_tensor(whole, device=self._device), rate)
        value, reward, value_limit, reward_limit = peers.largest(sizes).tolist()
        if value > value_limit:
            model.value.cover(value)
        if reward > reward_limit:
            model.reward.cover(reward)
        return example

    def start_from(self, arrays: dict[str, Array]) -> None:
        super().start_from(arrays)
        self._load_target(arrays)

    def state_dict(self) -> State:
        return {**super().state_dict(), "target": self._target.arrays()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._load_target(state["target"])

    def _load_target(self, arrays: dict[str, Array]) -> None:
        self._target.load_arrays(arrays)
        self._bootstrap.refresh()

    def _shard(self, batch: Batch) -> Inputs:
        size, mine = len(batch.ids), self._peers.shard(len(batch.ids))
        needed = batch.bootstrap_discount != 0
        before, own = np.count_nonzero(needed[: mine.start]), needed[mine]
        bootstraps = slice(before, before + np.count_nonzero(own))
        shard = Batch(
            ids=batch.ids[mine],
            weight=batch.weight[mine] * np.float32(len(own) / size),
            **{name: getattr(batch, name)[mine].swapaxes(0, 1) for name in _BY_STEP},
            bootstrap_observation=batch.bootstrap_observation[bootstraps],
            bootstrap_past_actions=batch.bootstrap_past_actions[bootstraps],
        )
        rates = self.optimizer.rates(schedules.learning_rate(self._settings, self.step), self.step)
        return Inputs(
            shard,
            bootstrap_row=(own.cumsum().reshape(own.shape) - 1).clip(0).T,
            augmentation=draw_augmentation(size)[mine] if self._settings.augment else np.zeros(0, np.float32),
            rates=np.array(rates, np.float32),
        )

    def _on_device(self, inputs: Inputs) -> Inputs:
        arrays, fields = inputs.arrays(), len(inputs.batch)
        if not self._stream:
            tensors = [torch.from_numpy(np.array(array, order="C")).to(self._device) for array in arrays]
        else:
            if not self._uploader:
                self._stream.wait_stream(torch.cuda.default_stream(self._device))  # for the weights
                most = {  # room for a bootstrap at every step
                    name: np.resize(array, (inputs.bootstrap_row.size, *array.shape[1:]))
                    for name, array in inputs.batch._asdict().items()
                    if name in _BOOTSTRAPS
                }
                self._uploader = Uploader(
                    inputs._replace(batch=inputs.batch._replace(**most)).arrays(), self._device
                )
            self._uploader.upload(arrays)
            tensors = self._uploader.tensors
        return Inputs(Batch(*tensors[:fields]), *tensors[fields:])  # type: ignore[arg-type]

    def _completed(self) -> tuple[Example, Tensor]:
        """Also return the largest value and reward, and those that the model's bins hold."""
        model = self.model
        batch: Any = self._inputs.batch
        value = batch.partial_return
        if len(batch.bootstrap_observation):
            with self._precision:
                bootstrap = self._bootstrap(batch.bootstrap_observation, batch.bootstrap_past_actions)[:, 0]
            value = value + batch.bootstrap_discount * bootstrap[self._inputs.bootstrap_row]
        observation = batch.observation
        if self._settings.augment:
            observation = augmented(observation, self._inputs.augmentation)
        reward = model.reward_targets(batch.reward)
        example = Example(
            weight=batch.weight,
            observation=observation,
            past_actions=batch.past_actions,
            action=batch.action,
            reward=reward,
            turn=batch.turn,
            policy=batch.policy,
            value=value,
            known=batch.known,
            observed=batch.observed,
            real_latent=reward[:0],
        )
        largest_reward = reward.abs().max() if len(reward) else model.reward.limit
        sizes = [value.abs().max(), largest_reward, model.value.limit, model.reward.limit]
        return example, torch.stack(sizes)

    def _learned(self) -> Tensor:
        """Each sample's value error, and then the metrics."""
        example, model = self._example, self.model
        if len(example.action) and (self._settings.consistency_weight or model.chance):
            self._encode.refresh()
            with self._precision:
                real = self._encode(
                    example.observation[1:].flatten(0, 1), example.past_actions[1:].flatten(0, 1)
                )
            example = example._replace(real_latent=real.view(*example.reward.shape, *model.latent_shape))
        results = dict(self._gradient_step(self._inputs.rates, *example))
        errors, norm, mine = (
            results.pop("value_errors"),
            results.pop("gradient_norm"),
            self._peers.shard(self._size),
        )
        self._metric_names = [*results, "gradient_norm"]
        errors = torch.nn.functional.pad(errors, (mine.start, self._size - mine.stop))
        summed = self._peers.all_reduce(torch.cat([errors, torch.stack(list(results.values()))]))
        return torch.cat([summed, norm[None]])

    def _refused(self, reason: str) -> None:
        self.notices.append(f"The learner runs plain torch, since {reason}.")
