"""Gradient updates of the world model."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from muzero.agents.muzero.loss import Example, augmented, unrolled_loss
from muzero.config import Config
from muzero.errors import RunError
from muzero.networks.lowering import lower
from muzero.networks.model import WorldModel
from muzero.networks.optimizers import make_optimizer
from muzero.ops import schedules
from muzero.ops.sampling import draw_seed
from muzero.records import Array, Batch, EnvSpec, Priorities, State, Weights

_STATISTICS_INTERVAL = 8
_SLOWEST_STATISTICS = 1e-3  # observation statistics are running means, then moving ones at this rate


class UnrollTrainer:
    def __init__(self, config: Config, spec: EnvSpec, rng: np.random.Generator) -> None:
        self._settings = settings = config.learner
        torch.set_num_threads(settings.threads)
        torch.set_flush_denormal(True)  # tiny Adam moments and probabilities slow a CPU many times over
        torch.manual_seed(draw_seed(rng))
        has_gpu = settings.device != "cpu" and torch.cuda.is_available()
        self._device = torch.device("cuda" if has_gpu else "cpu")
        self.model = WorldModel(config, spec).to(self._device)
        self._target = copy.deepcopy(self.model).eval()
        self._parameters = list(self.model.parameters())
        self._optimizer = make_optimizer(self._parameters, self.model.hidden_weights(), settings)
        self._plan = lower(config, spec)
        self.step = 0

    def update(self, batch: Batch) -> tuple[Priorities, dict[str, float]]:
        settings, model = self._settings, self.model
        example = self.prepare(batch)
        loss, terms, errors = unrolled_loss(model, example, settings)
        for parameter in self._parameters:
            parameter.grad = None
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self._parameters, settings.max_gradient_norm, foreach=True)
        measured = {
            "loss": loss,
            **{f"{name}_loss": term for name, term in terms.items()},
            "gradient_norm": norm,
        }
        metrics = dict(zip(measured, torch.stack(list(measured.values())).tolist()))
        if not all(map(math.isfinite, metrics.values())):
            raise RunError(
                f"The loss is not finite at training step {self.step}. Lower learner.learning_rate."
            )
        metrics["learning_rate"] = schedules.learning_rate(settings, self.step)
        for group in self._optimizer.param_groups:
            group["lr"] = metrics["learning_rate"]
        self._optimizer.step()
        self.step += 1
        if self.step % settings.target_interval == 0:
            self._target.load_state_dict(model.state_dict())
        return Priorities(batch.ids, errors.cpu().numpy()), metrics

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Example:
        """Complete the value targets, and fit the model's input and output ranges to the batch."""
        model, target = self.model, self._target
        value, discount = self._tensor(batch.partial_return), self._tensor(batch.bootstrap_discount)
        if len(batch.bootstrap_observation):
            inputs = self._tensor(batch.bootstrap_observation), self._tensor(batch.bootstrap_past_actions)
            bootstrap = target.value(target.state_neck(target.represent(*inputs)))
            value += discount * torch.zeros_like(value).masked_scatter_(discount != 0, bootstrap)
        observation = self._time_major(batch.observation)
        if self._settings.augment:
            observation = augmented(observation, torch.default_generator)
        example = Example(
            weight=self._tensor(batch.weight),
            observation=observation,
            past_actions=self._time_major(batch.past_actions),
            action=self._time_major(batch.action),
            reward=model.reward_targets(self._time_major(batch.reward)),
            turn=self._time_major(batch.turn),
            policy=self._time_major(batch.policy),
            value=value.T.contiguous(),
            known=self._time_major(batch.known),
            observed=self._time_major(batch.observed),
        )
        if self.step % _STATISTICS_INTERVAL == 0:
            rate = max(1 / (self.step // _STATISTICS_INTERVAL + 1), _SLOWEST_STATISTICS)
            model.standardise.observe(observation[0], rate)
        model.value.cover(example.value)
        model.reward.cover(example.reward)
        return example

    def weights(self) -> Weights:
        return Weights(self.step, self.model.arrays(), self._plan)

    def state_dict(self) -> State:
        moments = {
            name: {
                key: tensor.cpu().numpy().copy() for key, tensor in self._optimizer.state[parameter].items()
            }
            for name, parameter in self.model.named_parameters()
            if self._optimizer.state.get(parameter)
        }
        return {
            "step": self.step,
            "model": self.model.arrays(),
            "target": self._target.arrays(),
            "optimizer": moments,
            "torch_rng": torch.get_rng_state().numpy(),
        }

    def load_state_dict(self, state: State) -> None:
        self.step = state["step"]
        self.model.load_arrays(state["model"])
        self._target.load_arrays(state["target"])
        for name, moments in state["optimizer"].items():
            parameter = self.model.get_parameter(name)
            # Fused optimisers need each moment laid out as its parameter is.
            self._optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(self._tensor(array))
                if array.ndim
                else self._tensor(array)
                for key, array in moments.items()
            }
        torch.set_rng_state(torch.tensor(state["torch_rng"]))

    def _tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(np.array(array, order="C")).to(self._device)

    def _time_major(self, array: Array) -> Tensor:
        return self._tensor(array.swapaxes(0, 1))
