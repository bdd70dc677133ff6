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

from muzero.accel.cuda import Graphed, Uploader
from muzero.accel.taping import Taped
from muzero.agents.muzero.loss import Example, augmented, draw_augmentation, unrolled_loss
from muzero.agents.muzero.readers import CompiledReader, Reader
from muzero.agents.training import Trainer
from muzero.config import Config
from muzero.learning.data_parallel import Peers
from muzero.ops import schedules
from muzero.records import Array, Batch, EnvSpec, Priorities, State

_STATISTICS_INTERVAL = 8
_BY_STEP = Batch._fields[2:-2]


class Inputs(NamedTuple):
    """One learner's share of a Batch, time-major: arrays on the host, and then tensors."""

    batch: Batch
    bootstrap_row: Any  # int64 [K+1, B] which of the bootstrap positions each step has
    augmentation: Any  # float32 [B, 3]
    rates: Any  # the optimiser's


class UnrollTrainer(Trainer):
    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator, device: str = "cpu") -> None:
        super().__init__(config, spec, rng, device)
        settings, self._peers = config.learner, Peers()
        self._target = copy.deepcopy(self.model).eval()
        self._reader = Reader(self.model, self._target)
        if self._device.type == "cpu" and settings.threads == 1 and self._plan.initial:
            self._reader = CompiledReader(self.model, self._target, config, spec, self._plan)
        on_gpu = self._device.type == "cuda" and settings.cuda_graphs
        self._stream = torch.cuda.Stream(self._device) if on_gpu else None
        self._uploader: Uploader | None = None
        # Dense models are too small to gain from it.
        self._halved = on_gpu and config.model.kind == "resnet" and torch.cuda.is_bf16_supported(False)
        self._complete: Callable[[], tuple[Example, Tensor]] = self._completed
        self._learn: Callable[[], Tensor] = self._learned
        self._descend: Callable[..., Tensor] = self._descended
        if self._peers.count == 1 and not config.model.torso:  # whose code may branch on its values
            if on_gpu:
                self._complete, self._learn = Graphed(self._completed), Graphed(self._learned)
            elif self._device.type == "cpu" and config.model.kind == "mlp" and not config.model.value_prefix:
                self._descend = Taped(self._descended)

    def update(self, batches: list[Batch]) -> list[tuple[Priorities, dict[str, float]]]:
        first_step, outcomes = self.step, []
        # Even with no stream, torch's context asks the accelerator for its device, which Apple's cannot say.
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            for batch in batches:
                self._example = self.prepare(batch)
                outcomes.append(self._learn().clone())
                self.step += 1
                if self.step % self._settings.target_interval == 0:
                    self._target.load_state_dict(self.model.state_dict())
                    self._reader.target_changed()
            rows = torch.stack(outcomes).cpu().numpy()  # a GPU is waited for only now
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
        self._reader.target_changed()

    def _shard(self, batch: Batch) -> Inputs:
        size, mine = len(batch.ids), self._peers.shard(len(batch.ids))
        needed = batch.bootstrap_discount != 0
        before, own = np.count_nonzero(needed[: mine.start]), needed[mine]
        bootstraps = slice(before, before + np.count_nonzero(own))
        share = Batch(
            ids=batch.ids[mine],
            weight=batch.weight[mine] * np.float32(len(own) / size),
            **{name: getattr(batch, name)[mine].swapaxes(0, 1) for name in _BY_STEP},
            bootstrap_observation=batch.bootstrap_observation[bootstraps],
            bootstrap_past_actions=batch.bootstrap_past_actions[bootstraps],
        )
        rates = self.optimizer.rates(schedules.learning_rate(self._settings, self.step), self.step)
        return Inputs(
            share,
            bootstrap_row=(own.cumsum().reshape(own.shape) - 1).clip(0).T,
            augmentation=draw_augmentation(size)[mine] if self._settings.augment else np.zeros(0, np.float32),
            rates=np.array(rates, np.float32),
        )

    def _on_device(self, inputs: Inputs) -> Inputs:
        arrays, fields = [*inputs.batch, *inputs[1:]], len(inputs.batch)
        if not self._stream:
            tensors = [torch.from_numpy(np.array(array, order="C")).to(self._device) for array in arrays]
        else:
            if not self._uploader:
                self._stream.wait_stream(torch.cuda.default_stream(self._device))  # for the weights
                most = [
                    np.resize(array, (inputs.bootstrap_row.size, *array.shape[1:]))
                    for array in inputs.batch[-2:]
                ]
                self._uploader = Uploader([*inputs.batch[:-2], *most, *inputs[1:]], self._device)
            self._uploader.upload(arrays)
            tensors = self._uploader.tensors
        return Inputs(Batch(*tensors[:fields]), *tensors[fields:])  # type: ignore[arg-type]

    def _completed(self) -> tuple[Example, Tensor]:
        """Also return the largest value and reward, and those that the model's bins hold."""
        model = self.model
        batch: Any = self._inputs.batch
        value = batch.partial_return
        if len(batch.bootstrap_observation):
            with self._precision():
                bootstrap = self._reader.bootstrap(batch.bootstrap_observation, batch.bootstrap_past_actions)
            value = value + batch.bootstrap_discount * bootstrap[self._inputs.bootstrap_row]
        observation = batch.observation
        if self._settings.augment:
            observation = augmented(observation, self._inputs.augmentation)
        reward = model.reward_targets(batch.reward)
        example = Example(
            *(batch.weight, observation, batch.past_actions, batch.action, reward),
            *(batch.turn, batch.policy, value, batch.known, batch.observed, reward[:0]),
        )
        largest_reward = reward.abs().max() if len(reward) else model.reward.limit
        sizes = [value.abs().max(), largest_reward, model.value.limit, model.reward.limit]
        return example, torch.stack(sizes)

    def _learned(self) -> Tensor:
        example, model = self._example, self.model
        if len(example.action) and (self._settings.consistency_weight or model.chance):
            with torch.no_grad(), self._precision():
                real = self._reader.encode(
                    example.observation[1:].flatten(0, 1), example.past_actions[1:].flatten(0, 1)
                )
            example = example._replace(real_latent=real.view(*example.reward.shape, *model.latent_shape))
        return self._descend(self._inputs.rates, *example)

    def _descended(self, rates: Tensor, *example: Tensor) -> Tensor:
        """Each sample's value error, and then the metrics."""
        peers = self._peers
        with self._precision():
            loss, terms, errors = unrolled_loss(self.model, Example(*example), self._settings)
        self.optimizer.differentiate(loss)
        self._metric_names = ["loss", *(f"{name}_loss" for name in terms), "gradient_norm"]
        with torch.no_grad():
            mine = peers.shard(self._size)
            errors = torch.nn.functional.pad(errors, (mine.start, self._size - mine.stop))
            outcome = peers.all_reduce(torch.cat([errors, torch.stack([loss, *terms.values()])]))
            peers.all_reduce(self.optimizer.gradient)
            return torch.cat([outcome, self.optimizer.step(rates)[None]])

    def _precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, self._halved, cache_enabled=False)
