"""MuZero's model: representation h (`represent`), dynamics g (`dynamics`), and prediction f (the heads).

Search calls `initial` and `recurrent`. The loss calls the same modules.
"""

import math

import torch
from torch import Tensor, nn

from muzero.agents.muzero.dynamics import Dynamics, UserDynamics
from muzero.config import Config
from muzero.networks.embeddings import make_action_embedding, make_chance_embedding
from muzero.networks.encoders import Network, make_neck
from muzero.networks.heads import Constant, Expectation, TwoHotHead
from muzero.networks.layers import zeroed
from muzero.records import TURN_PASSES, TURN_STAYS, EnvSpec


class WorldModel(Network):
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self._spec, settings, discount = spec, config.model, config.learner.discount
        is_vector, codes = settings.kind == "mlp", settings.chance_codes
        move_shape = (settings.hidden,) if is_vector else self.latent_shape
        self.action_embedding = make_action_embedding(spec, move_shape)
        self.chance_embedding = make_chance_embedding(spec, codes, move_shape) if codes > 1 else None
        # With two players a board turns to the other's view at each move, so little of it carries over.
        residual = is_vector or spec.num_players == 1
        self.dynamics = (
            UserDynamics(settings) if settings.dynamics else Dynamics(settings, move_shape[-1], residual)
        )
        self.move_neck = nn.Sequential() if is_vector else make_neck(move_shape, settings.hidden)
        self.state_neck = make_neck(self.latent_shape, settings.hidden)

        limit = max(map(abs, spec.return_bounds or [0.0])) if spec.num_players == 2 else 0.0
        self.policy = zeroed(nn.Linear(settings.hidden, spec.policy_size))
        self.value = TwoHotHead(settings.hidden, settings.bins, limit)
        self.reward = TwoHotHead(settings.hidden, settings.bins, limit)
        # Alone, an agent needs no end-of-episode prediction: all values after the end are zero.
        self.turn = zeroed(nn.Linear(settings.hidden, 3)) if spec.num_players == 2 else None
        signs = torch.zeros(3)
        signs[TURN_STAYS], signs[TURN_PASSES] = 1, -1
        self.discount = Expectation(discount * signs) if self.turn else Constant(discount)
        self.zero = Constant(0.0)

        self.chance = zeroed(nn.Linear(settings.hidden, codes)) if codes > 1 else None
        # From an afterstate, the real next latent, the reward and the turn, to the code of what happened.
        self.chance_encoder = nn.Sequential()
        if codes > 1:
            evidence = 2 * math.prod(self.latent_shape) + 4
            self.chance_encoder.extend(
                [nn.Linear(evidence, settings.hidden), nn.ReLU(), nn.Linear(settings.hidden, codes)]
            )

        # EfficientZero's value prefix: an LSTM predicts sums of rewards.
        self.prefix_steps = settings.value_prefix
        self.memory = nn.LSTMCell(settings.hidden, settings.hidden) if self.prefix_steps else None
        self.decoder = None
        if config.learner.decoder_weight:
            outputs = self.input_shape[-1] if settings.kind == "resnet" else math.prod(self.input_shape)
            self.decoder = nn.Linear(settings.latent, outputs)

    def initial(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The root's state and outputs, in the columns of records.py."""
        latent = self.represent(observation, past_actions)
        zero = self.zero(latent)
        outputs = self._outputs(zero, zero, latent)
        if self.memory:
            blank = zero.expand(-1, 2 * self.memory.hidden_size + 2)
            return torch.cat([latent.flatten(1), blank], 1), outputs
        return latent, outputs

    def encode(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The consistency target. Like `bootstrap`, it gives a pair, as every method that accel runs does."""
        latent = self.represent(observation, past_actions)
        return latent, self.zero(latent)

    def bootstrap(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The value that ends an n-step return, [B, 1]."""
        value = self.value(self.state_neck(self.represent(observation, past_actions)))
        return value, value

    def any_action(self) -> Tensor:
        columns = math.prod(self._spec.action_shape) + bool(self.chance)
        return torch.zeros(1, columns, dtype=getattr(torch, self._spec.action_dtype))

    def recurrent(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The state and outputs after `action`: [B, its parts], and then the chance code if there are any."""
        if self.memory:
            return self._recurrent_with_prefix(self.memory, state, action)
        latent, move = self.dynamics(state, self.embed(action))
        move = self.move_neck(move)
        return latent, self._outputs(self.reward(move), self._discount(move), latent)

    def embed(self, action: Tensor) -> Tensor:
        """With chance, a step has either an action or, in the last column, a chance code."""
        embedding = self.action_embedding(action)
        return embedding + self.chance_embedding(action) if self.chance_embedding else embedding

    def reward_logits(self, moves: Tensor) -> Tensor:
        """For the features of K successive moves, [K, B, hidden]."""
        if self.memory:
            carry, outputs = None, []
            for step, move in enumerate(moves):
                carry = self.memory(move, carry if step % self.prefix_steps else None)
                outputs.append(carry[0])
            moves = torch.stack(outputs)
        return self.reward.logits(moves)

    def reward_targets(self, rewards: Tensor) -> Tensor:
        """What `reward_logits` is to predict, for rewards [K, B]."""
        if self.memory:
            return torch.cat([chunk.cumsum(0) for chunk in rewards.split(self.prefix_steps)])
        return rewards

    def _outputs(self, reward: Tensor, discount: Tensor, latent: Tensor) -> Tensor:
        features = self.state_neck(latent)
        chances = [self.chance(features)] if self.chance else []
        return torch.cat([reward, discount, self.value(features), self.policy(features), *chances], 1)

    def _discount(self, move: Tensor) -> Tensor:
        return self.discount(self.turn(move) if self.turn else move)

    def _recurrent_with_prefix(
        self, cell: nn.LSTMCell, state: Tensor, action: Tensor
    ) -> tuple[Tensor, Tensor]:
        sizes = [math.prod(self.latent_shape), cell.hidden_size, cell.hidden_size, 1, 1]
        latent, hidden, memory, earned, steps = state.split(sizes, 1)
        latent, move = self.dynamics(latent.reshape(-1, *self.latent_shape), self.embed(action))
        move = self.move_neck(move)
        hidden, memory = cell(move, (hidden, memory))
        prefix = self.reward(hidden)
        carry = torch.cat([hidden, memory, prefix, steps + 1], 1) * (steps + 1 < self.prefix_steps)
        outputs = self._outputs(prefix - earned, self._discount(move), latent)
        return torch.cat([latent.flatten(1), carry], 1), outputs
