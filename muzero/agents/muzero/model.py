"""MuZero's model: representation h (`represent`), dynamics g (`dynamics`), and prediction f (the heads).

Search calls `initial` and `recurrent`. The loss calls the same modules.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from muzero.agents.muzero.dynamics import Dynamics, UserDynamics
from muzero.config import Config
from muzero.config.settings import LearnerSettings
from muzero.networks.action_values import make_action_value
from muzero.networks.boards import make_board_policy
from muzero.networks.cores import LatentCore
from muzero.networks.embeddings import make_action_embedding, make_chance_embedding
from muzero.networks.encoders import Network, make_neck
from muzero.networks.heads import Constant, Expectation, Expectations, TwoHotHead
from muzero.networks.layers import zeroed
from muzero.ops import schedules
from muzero.records import TURN_PASSES, TURN_STAYS, EnvSpec

_MOST_TRUST = 0.8  # even a sure model leaves some of an edge's value to Q, whose errors are not its own


class WorldModel(Network):
    discount_share: Tensor | None

    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self.spec, settings, discount = spec, config.model, config.learner.discount
        is_vector, codes = settings.kind == "mlp", settings.chance_codes
        move_shape = (settings.hidden,) if is_vector else self.latent_shape
        self.action_embedding = make_action_embedding(spec, move_shape, settings.action_layout)
        self.chance_embedding = make_chance_embedding(spec, codes, move_shape) if codes > 1 else None
        # With several players a board turns to another's view at each move, so little of it carries over.
        residual = is_vector or spec.num_players == 1
        self.dynamics = (
            UserDynamics(settings) if settings.dynamics else Dynamics(settings, move_shape, residual)
        )
        self.move_neck = nn.Sequential() if is_vector else make_neck(move_shape, settings.hidden)
        self.state_neck = make_neck(self.latent_shape, settings.hidden)

        limit = max(map(abs, spec.return_bounds or [0.0])) if spec.num_players > 1 else 0.0
        self.policy = zeroed(nn.Linear(settings.hidden, spec.policy_size))
        self.board_policy = None
        if settings.action_layout:
            self.board_policy = make_board_policy(settings.action_layout, spec.num_actions, self.latent_shape)
        self.value = TwoHotHead(settings.hidden, settings.bins, limit, spec.seats)
        self.reward = TwoHotHead(settings.hidden, settings.bins, limit, spec.seats)
        self.action_value = (
            make_action_value(spec, self.latent_shape, settings.hidden) if settings.action_values else None
        )
        self.trust = zeroed(nn.Linear(settings.hidden, 1)) if settings.action_values else None
        # Alone, an agent's trust falls to zero where an episode ends. The paper has only zero values there.
        has_turns = spec.num_players > 1 or (settings.action_values and codes > 1)
        self.turn = zeroed(nn.Linear(settings.hidden, max(1 + spec.seats, 3))) if has_turns else None
        signs = torch.zeros(3)
        signs[TURN_STAYS], signs[TURN_PASSES] = 1, -1
        self.discount: nn.Module = Expectation(discount * signs) if self.turn else Constant(discount)
        if spec.seats:
            self.discount = Expectations(discount * torch.eye(1 + spec.seats)[TURN_STAYS:])
        self.zero = Constant(0.0)
        # While the horizon grows, the share of that discount with which the values were learned.
        self.register_buffer("discount_share", torch.ones(1) if config.learner.horizon_growth else None)
        self.follow_horizon(config.learner, 0)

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
        self.prefix_cell = nn.LSTMCell(settings.hidden, settings.hidden) if self.prefix_steps else None
        self.decoder = self.count_decoder = None
        if config.learner.decoder_weight:
            outputs = self.input_shape[-1] if settings.kind == "resnet" else math.prod(self.input_shape)
            self.decoder = nn.Linear(settings.latent, outputs)
            if settings.counts and self.categories:
                self.count_decoder = nn.Linear(settings.latent, self.categories.count * outputs)
        self.core = LatentCore(settings, self.latent_shape) if settings.core else None

    def initial(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The root's state and outputs, in the columns of records.py. With a core, `recall` comes next."""
        return self._root(self.represent(observation, past_actions))

    def recall(self, state: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """What `initial` gave, once the core has read it; and the next memory."""
        assert self.core
        latent, memory = self.core(
            self._latent_of(state), memory[None], torch.ones_like(memory[None, :, 0]).bool()
        )
        return *self._root(latent), memory

    def read(self, sequences: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The latents of Sequences before the core and after it, [T * S, ...]; and the last memory."""
        assert self.core
        latents = self.represent(sequences.observation.flatten(0, 1), sequences.past_actions.flatten(0, 1))
        remembering, memory = self.core(latents, sequences.memory, sequences.restart)
        return latents, remembering, memory

    def encode(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The consistency target. Like `bootstrap`, it gives a pair, as every method that accel runs does."""
        latent = self.represent(observation, past_actions)
        return latent, self.zero(latent)

    def bootstrap(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The latent, and the value that ends an n-step return, [B, 1]."""
        latent = self.represent(observation, past_actions)
        return latent, self.value(self.state_neck(latent))

    def propose(self, observation: Tensor, past_actions: Tensor) -> tuple[Tensor, Tensor]:
        """The latent and the policy. With action values, `evaluate` then gives the bootstrap."""
        latent = self.represent(observation, past_actions)
        return latent, self.policy(self.state_neck(latent))

    def evaluate(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The latent as it is, and the action value, [B, 1]."""
        assert self.action_value
        return latent, self.action_value(latent, action)

    def any_action(self) -> Tensor:
        columns = math.prod(self.spec.action_shape) + bool(self.chance)
        return torch.zeros(1, columns, dtype=getattr(torch, self.spec.action_dtype))

    def imagine(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The state and outputs after `action`: [B, its parts], and then the chance code if there are any."""
        following, latent, move, reward = self._step(state, action)
        return following, self._outputs(reward, self._discount(move), latent)

    def recurrent(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """As `imagine`, but an edge is worth trust * (reward + discount * value) + (1 - trust) * Q."""
        if not self.trust:
            return self.imagine(state, action)
        following, latent, move, reward = self._step(state, action)
        trust, action_value = self._hedge(state, action, move)
        if self.chance:  # only search knows which steps are actions, so it mixes in these two more columns
            outputs = self._outputs(reward, self._discount(move), latent)
            return following, torch.cat([outputs, trust, action_value], 1)
        reward = trust * reward + (1 - trust) * action_value
        return following, self._outputs(reward, trust * self._discount(move), latent)

    def hedge(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The trust and the action value that `recurrent` mixes in, each [B, 1]."""
        return self._hedge(state, action, self._step(state, action)[2])

    def predict(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The features that the heads read, and the policy's logits."""
        features = self.state_neck(latent)
        logits = self.policy(features)
        return features, logits + self.board_policy(latent) if self.board_policy else logits

    def embed(self, action: Tensor) -> Tensor:
        """With chance, a step has either an action or, in the last column, a chance code."""
        embedding = self.action_embedding(action)
        return embedding + self.chance_embedding(action) if self.chance_embedding else embedding

    def follow_horizon(self, settings: LearnerSettings, step: int) -> None:
        if self.discount_share is not None:
            self.discount_share.fill_(schedules.discount(settings, step) / settings.discount)

    def shortened(self, discounted: Tensor) -> Tensor:
        """From `learner.discount` to the discount of the present horizon."""
        return discounted if self.discount_share is None else discounted * self.discount_share

    def reward_logits(self, moves: Tensor) -> Tensor:
        """For the features of K successive moves, [K, B, hidden]."""
        if self.prefix_cell:
            carry, outputs = None, []
            for step, move in enumerate(moves):
                carry = self.prefix_cell(move, carry if step % self.prefix_steps else None)
                outputs.append(carry[0])
            moves = torch.stack(outputs)
        return self.reward.logits(moves)

    def reward_targets(self, rewards: Tensor) -> Tensor:
        """What `reward_logits` is to predict, for rewards [K, B]."""
        if self.prefix_cell:
            return torch.cat([chunk.cumsum(0) for chunk in rewards.split(self.prefix_steps)])
        return rewards

    def _root(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        zero = self.zero(latent)
        nothing = torch.cat([zero] * self.spec.seats, 1) if self.spec.seats else zero
        outputs = self._outputs(nothing, nothing, latent)
        if self.prefix_cell:
            blank = zero.expand(-1, 2 * self.prefix_cell.hidden_size + 2)
            return torch.cat([latent.flatten(1), blank], 1), outputs
        return latent, outputs

    def _latent_of(self, state: Tensor) -> Tensor:
        latent = state[:, : math.prod(self.latent_shape)] if self.prefix_cell else state
        return latent.reshape(-1, *self.latent_shape)

    def _hedge(self, state: Tensor, action: Tensor, move: Tensor) -> tuple[Tensor, Tensor]:
        assert self.trust and self.action_value
        trust = _MOST_TRUST * torch.sigmoid(self.trust(move))
        return trust, self.action_value(self._latent_of(state), action)

    def _outputs(self, reward: Tensor, discount: Tensor, latent: Tensor) -> Tensor:
        features, logits = self.predict(latent)
        chances = [self.chance(features)] if self.chance else []
        numbers = [reward, discount, self.value(features)]
        if self.spec.seats:
            return torch.cat([*(each[:, :1] for each in numbers), logits, *numbers], 1)
        return torch.cat([*numbers, logits, *chances], 1)

    def _discount(self, move: Tensor) -> Tensor:
        return self.shortened(self.discount(self.turn(move) if self.turn else move))

    def _step(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The next state, its latent, the move's features, and the reward."""
        if not (cell := self.prefix_cell):
            latent, move = self.dynamics(state, self.embed(action))
            move = self.move_neck(move)
            return latent, latent, move, self.reward(move)
        sizes = [math.prod(self.latent_shape), cell.hidden_size, cell.hidden_size, 1, 1]
        latent, hidden, memory, earned, steps = state.split(sizes, 1)
        latent, move = self.dynamics(latent.reshape(-1, *self.latent_shape), self.embed(action))
        move = self.move_neck(move)
        hidden, memory = cell(move, (hidden, memory))
        prefix = self.reward(hidden)
        carry = torch.cat([hidden, memory, prefix, steps + 1], 1) * (steps + 1 < self.prefix_steps)
        return torch.cat([latent.flatten(1), carry], 1), latent, move, prefix - earned
