"""The actor-critics' network: a policy and a value on one encoder, with an optional recurrent core."""

import torch
from torch import Tensor, nn

from muzero.config import Config
from muzero.networks.cores import make_cell, step_cell
from muzero.networks.encoders import Network, make_neck
from muzero.networks.heads import Constant, PopArt
from muzero.networks.layers import zeroed
from muzero.records import EnvSpec


class ActorCritic(Network):
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        hidden = config.model.hidden
        self.state_neck = make_neck(self.latent_shape, hidden)
        self.core = make_cell(config.model, hidden) if config.model.core else None
        self.memory_size = config.model.memory_size
        self.policy = zeroed(nn.Linear(hidden, spec.policy_size))
        self.value_neck = nn.Sequential(nn.Linear(hidden, hidden), nn.ReLU(inplace=True))
        self.value = PopArt(hidden)
        self.zero = Constant(0.0)

    def features(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        return self.state_neck(self.represent(observation, past_actions))

    def initial(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """Features and outputs, without the core."""
        features = self.features(observation, past_actions)
        return features, self.outputs(features)

    def remember(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One step of the core: the features that the heads read, and the next memory."""
        assert self.core
        hidden, memory = step_cell(self.core, features, memory)
        return features + hidden, memory

    def recall(self, features: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `initial` gave, once the core has read it; and the next memory."""
        features, memory = self.remember(features, memory)
        return features, self.outputs(features), memory

    def outputs(self, features: Tensor) -> Tensor:
        """In the columns of records.py, but with the value in units of `value.spread` from `value.mean`."""
        zero = self.zero(features)
        return torch.cat([zero, zero, self.value.layer(self.value_neck(features)), self.policy(features)], 1)
