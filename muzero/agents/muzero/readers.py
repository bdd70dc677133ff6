"""The learner's passes that need no gradient: latents of real observations, and bootstrap values."""

import numpy as np
import torch
from torch import Tensor

from muzero.accel.plan import Plan
from muzero.agents.inference import Inference
from muzero.agents.models import make_plan
from muzero.agents.muzero.model import WorldModel
from muzero.config import Config
from muzero.records import VALUE, EnvSpec, Positions, Weights


class Reader:
    def __init__(self, model: WorldModel, target: WorldModel) -> None:
        self._model, self._target = model, target

    def encode(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        return self._model.represent(observation, past_actions)

    def bootstrap(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        target = self._target
        return target.value(target.state_neck(target.represent(observation, past_actions)))[:, 0]

    def target_changed(self) -> None:
        return


class CompiledReader(Reader):
    """Through the kernel that search uses, which keeps each sample's work in the cache."""

    def __init__(
        self, model: WorldModel, target: WorldModel, config: Config, spec: EnvSpec, plans: tuple[Plan, Plan]
    ) -> None:
        def live(network: WorldModel, plan: Plan) -> Weights:
            return Weights(0, {name: each.numpy() for name, each in network.state_dict().items()}, plan)

        self._weights = live(model, plans[0]), live(target, plans[1])
        self._encoder, self._critic = (Inference(config, spec, each, 0) for each in self._weights)

    def encode(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        self._encoder.load(self._weights[0])
        self._encoder.initial(_positions(observation, past_actions))
        return torch.from_numpy(self._encoder.root_states())

    def bootstrap(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        return torch.from_numpy(self._critic.initial(_positions(observation, past_actions))[:, VALUE])

    def target_changed(self) -> None:
        self._critic.load(self._weights[1])


def make_reader(model: WorldModel, target: WorldModel, config: Config, spec: EnvSpec, plan: Plan) -> Reader:
    if plan.initial and config.learner.threads == 1 and next(model.parameters()).is_cpu:
        encoding = make_plan(config, spec, "encode")
        if encoding.initial:
            return CompiledReader(model, target, config, spec, (encoding, plan))
    return Reader(model, target)


def _positions(observation: Tensor, past_actions: Tensor) -> Positions:
    return Positions(observation.numpy(), past_actions.numpy(), np.empty((len(observation), 0)))
