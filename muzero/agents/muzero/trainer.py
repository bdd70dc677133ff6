"""Gradient updates of the world model.

An update has two stages: completing the targets, and learning from them. Between them the host
looks at the targets' size, which a CUDA graph could not do.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from muzero import accel
from muzero.accel.cuda import Graphed, Uploader
from muzero.agents.muzero.action_values import entropy_weight
from muzero.agents.muzero.augmentation import augmented, draw_augmentation
from muzero.agents.muzero.gradient_step import GradientStep
from muzero.agents.muzero.loss import Example
from muzero.agents.muzero.no_grad import NoGradPass
from muzero.agents.muzero.target_network import TargetNetwork
from muzero.agents.muzero.targets import reads_real_latents
from muzero.agents.training import Trainer
from muzero.config import Config
from muzero.jobs.helper import Helper
from muzero.learning.cpu import prepare_cpu
from muzero.learning.data_parallel import Peers
from muzero.networks.averaging import AveragedModel
from muzero.ops import schedules
from muzero.records import Array, Batch, EnvSpec, Priorities, Sequences, State, Weights

_STATISTICS_INTERVAL, _AVERAGING_INTERVAL = 8, 4
_UNITS_RATE = 0.003  # at which the action value's units follow its targets
_BOOTSTRAPS = ("bootstrap_observation", "bootstrap_past_actions", "bootstrap_noise", "bootstrap_cell")
_BY_SAMPLE = ("ids", "noise", "legal", "reward_pace")
_ARRAYS = Batch._fields[: Batch._fields.index("sequences")]
_BY_STEP = tuple(name for name in _ARRAYS if name not in ("weight", *_BY_SAMPLE, *_BOOTSTRAPS))


class Inputs(NamedTuple):
    """One learner's shard of a Batch, time-major: arrays on the host, and then tensors."""

    batch: Batch
    augmentation: Any  # float32 [B, 3]
    rates: Any  # the optimiser's
    entropy_weight: Any  # float32 [1]

    def arrays(self) -> list[Any]:
        return [*self.batch[: len(_ARRAYS)], *self[1:], *(self.batch.sequences or ())]

    @classmethod
    def from_arrays(cls, arrays: list[Any]) -> Inputs:
        count = len(_ARRAYS)
        end = count + len(cls._fields) - 1
        sequences = Sequences._make(arrays[end:]) if arrays[end:] else None
        return cls(Batch._make([*arrays[:count], sequences, None]), *arrays[count:end])


def _some(column: Array, rows: Array | slice) -> Array:
    return column[rows] if len(column) else column


class UnrollTrainer(Trainer):
    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator, device: str = "cpu") -> None:
        super().__init__(config, spec, rng, device)
        settings, self._peers = config.learner, Peers()
        self._budget = max((config.step_budget or math.inf) - config.replay.warmup_steps, 1)
        self._ratio = schedules.UpdateRatio(settings.steps_per_update, settings.early_updates)
        self._env_steps = 0.0  # that the updates so far were due for; a resume may change their ratio
        helper = Helper(functools.partial(prepare_cpu, 1)) if config.has_helper else None
        self._target = TargetNetwork(self.model, config, spec, helper)
        self._average: Any = AveragedModel(self.model, settings.averaging) if settings.averaging else None
        has_them = settings.encode_once or config.model.core  # from the target network, or from the loss
        self._encode = None
        if settings.unroll and reads_real_latents(config) and not has_them:
            self._encode = NoGradPass(self.model, config, spec, "encode")
        has_user_code = config.model.torso or config.model.dynamics or settings.extra_losses
        can_graph = not config.model.core
        on_gpu = self._device.type == "cuda" and settings.cuda_graphs and config.accelerate and can_graph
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
            elif self._device.type == "cpu" and (config.model.kind == "mlp" or settings.threads == 1):
                self._gradient_step = accel.fast_step(plain, self.optimizer.parameters, self._refused, helper)

    def update(self, batches: list[Batch]) -> list[tuple[Priorities, dict[str, float]]]:
        rates, outcomes = [], []
        # Even with no stream, torch's context asks the accelerator for its device, which Apple's cannot say.
        with torch.cuda.stream(self._stream) if self._stream else contextlib.nullcontext():
            for index, batch in enumerate(batches):
                interval = self._settings.target_interval
                self._target.look_ahead(batches[index + 1 : index + interval - self.step % interval])
                self._example, self._clock.now = self.prepare(batch), self.step
                outcomes.append(self._learn().clone())
                rates.append(self._learning_rate())
                self._env_steps += self._ratio.steps_for(self.step)
                self.step += 1
                if self._average and self.step % _AVERAGING_INTERVAL == 0:
                    self._average.update(self.step, _AVERAGING_INTERVAL)
                if self.step % interval == 0:
                    self._target.catch_up()
            rows = torch.stack(outcomes).cpu().numpy()  # a GPU is waited for only now
        self.extra_losses.require_same_weights()
        results = []
        for batch, row, rate in zip(batches, rows, rates):
            metrics = dict(zip(self._metric_names, row[len(batch.ids) :].tolist()))
            metrics["learning_rate"] = rate
            results.append((Priorities(batch.ids, row[: len(batch.ids)]), metrics))
        return results

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Example:
        """Complete the value targets, and fit the model's input and output ranges to the batch."""
        model, peers = self.model, self._peers
        self._batch, self._inputs = batch, self._on_device(self._shard(batch))
        model.follow_horizon(self._settings, self.step)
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
        if model.action_value:
            model.action_value.head.observe(peers.joined(example.value.T, len(batch.ids)), _UNITS_RATE)
        return example

    def weights(self) -> Weights:
        return Weights(self.step, (self._average or self).model.arrays(), self._plan)

    def start_from(self, arrays: dict[str, Array]) -> None:
        super().start_from(arrays)
        self._target.load_arrays(self.model.arrays())
        if self._average:
            self._average.model.load_arrays(self.model.arrays())

    def state_dict(self) -> State:
        """Its "model" is always the one that acts."""
        state = {**super().state_dict(), "target": self._target.model.arrays()}
        if self._settings.schedule == "budget":
            state["env_steps"] = self._env_steps
        return (
            state | {"model": self.weights().arrays, "unaveraged": state["model"]} if self._average else state
        )

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state | {"model": state.get("unaveraged", state["model"])})
        self._target.load_arrays(state["target"])
        self._env_steps = state.get("env_steps", self._ratio.steps(self.step))
        if self._average:
            self._average.model.load_arrays(state["model"])

    def _learning_rate(self) -> float:
        return schedules.learning_rate(self._settings, self.step, self._env_steps / self._budget)

    def _shard(self, batch: Batch) -> Inputs:
        size, mine = len(batch.ids), self._peers.shard(len(batch.ids))
        bootstraps: Any = slice(None)
        if self._peers.count > 1 and len(batch.bootstrap_observation):  # only those that this shard reads
            bootstraps = np.union1d(batch.bootstrap_row[mine], batch.later_row[mine])
            rows = {
                name: bootstraps.searchsorted(getattr(batch, name)) for name in ("bootstrap_row", "later_row")
            }
            batch = batch._replace(**rows)
        shard = Batch(
            weight=batch.weight[mine] * np.float32(len(batch.ids[mine]) / size),
            **{name: getattr(batch, name)[mine].swapaxes(0, 1) for name in _BY_STEP},
            **{name: getattr(batch, name)[mine] for name in _BY_SAMPLE},
            sequences=batch.sequences,
            **{name: _some(getattr(batch, name), bootstraps) for name in _BOOTSTRAPS},
        )
        rates = self.optimizer.rates(self._learning_rate(), self.step)
        augmentation = np.zeros(0, np.float32)
        if self._settings.augment:  # each learner reads all the sequences
            augmentation = draw_augmentation(size)[
                slice(batch.sequences.restart.shape[1]) if batch.sequences else mine
            ]
        # A conservative policy is only as wide as replay's actions, or search would draw others.
        entropy = 0 if self._settings.conservatism else entropy_weight(self.step)
        return Inputs(
            shard,
            augmentation=augmentation,
            rates=np.array(rates, np.float32),
            entropy_weight=np.array([entropy], np.float32),
        )

    def _on_device(self, inputs: Inputs) -> Inputs:
        arrays = inputs.arrays()
        if not self._stream:
            tensors = [torch.from_numpy(np.array(array, order="C")).to(self._device) for array in arrays]
        else:
            if not self._uploader:
                self._stream.wait_stream(torch.cuda.default_stream(self._device))  # for the weights
                most: dict[str, Any] = {  # room for a bootstrap at every step
                    name: np.resize(array, (inputs.batch.bootstrap_row.size, *array.shape[1:]))
                    for name, array in inputs.batch._asdict().items()
                    if name in _BOOTSTRAPS
                }
                self._uploader = Uploader(
                    inputs._replace(batch=inputs.batch._replace(**most)).arrays(), self._device
                )
            self._uploader.upload(arrays)
            tensors = self._uploader.tensors
        return Inputs.from_arrays(tensors)

    def _completed(self) -> tuple[Example, Tensor]:
        """Also return the largest value and reward, and those that the model's bins hold."""
        model = self.model
        batch: Any = self._inputs.batch
        value, real_latent = batch.partial_return, batch.reward[:0]
        if len(batch.bootstrap_observation):
            with self._precision:
                latents, bootstrap = self._target.bootstraps(self._batch, batch)
            value = value + batch.bootstrap_discount * bootstrap[batch.bootstrap_row, 0]
            if len(batch.later_row):
                real_latent = latents[batch.later_row].view(*batch.later_row.shape, *model.latent_shape)
        observation, sequences = batch.observation, batch.sequences
        if self._settings.augment and sequences:
            sequences = sequences._replace(
                observation=augmented(sequences.observation, self._inputs.augmentation)
            )
        elif self._settings.augment:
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
            value=value[: len(batch.known)],
            one_step_value=value[len(batch.known) :],
            known=batch.known,
            observed=batch.observed,
            at_random=batch.at_random,
            noise=batch.noise,
            entropy_weight=self._inputs.entropy_weight,
            legal=batch.legal,
            reward_pace=batch.reward_pace[0],
            real_latent=real_latent,
            cell=batch.cell,
            sequences=sequences,
        )
        largest_reward = reward.abs().max() if len(reward) else model.reward.limit
        sizes = [value.abs().max(), largest_reward, model.value.limit, model.reward.limit]
        return example, torch.stack(sizes)

    def _learned(self) -> Tensor:
        """Each sample's value error, and then the metrics."""
        example, model = self._example, self.model
        if self._encode:
            self._encode.refresh()
            with self._precision:
                real, _ = self._encode.first(
                    example.observation[1:].flatten(0, 1), example.past_actions[1:].flatten(0, 1)
                )
            example = example._replace(real_latent=real.view(*example.turn.shape, *model.latent_shape))
        results = dict(self._gradient_step(self._inputs.rates, *example.flat()))
        errors, norm = results.pop("value_errors"), results.pop("gradient_norm")
        self._metric_names = [*results, "gradient_norm"]
        summed = self._peers.all_reduce(torch.stack(list(results.values())))
        return torch.cat([self._peers.joined(errors, len(self._batch.ids)), summed, norm[None]])

    def _refused(self, reason: str) -> None:
        self.notices.append(f"The learner runs plain torch, since {reason}.")
