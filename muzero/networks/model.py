"""The networks: MuZero's representation, dynamics and prediction, and the actor-critics'."""

import math

import torch
from torch import Tensor, nn

from muzero.config import Config
from muzero.networks import bodies
from muzero.networks.distributions import distribution_for
from muzero.networks.layers import (
    ActionEmbedding,
    Constant,
    Expectation,
    PopArt,
    TwoHotHead,
    zeroed,
)
from muzero.networks.scaling import make_scaling
from muzero.records import TURN_PASSES, TURN_STAYS, Array, EnvSpec

_HIDDEN_PARTS = ("stem", "torso", "dynamics", "move_neck", "state_neck", "value_neck")


def make_model(config: Config, spec: EnvSpec) -> "WorldModel | ActorCritic":
    return (WorldModel if config.searches else ActorCritic)(config, spec)


def make_body(config: Config, spec: EnvSpec) -> bodies.Body:
    make = bodies.mlp if config.model.kind == "mlp" else bodies.resnet
    return make(config.model, spec, spec.stacked_shape(config.env.stacked_frames))


class Network(nn.Module):
    """From observations to a latent state."""

    def __init__(self, config: Config, spec: EnvSpec, body: bodies.Body) -> None:
        super().__init__()
        self.input_shape, self.latent_shape = spec.stacked_shape(config.env.stacked_frames), body.latent_shape
        self.standardise = make_scaling(config.env, self.input_shape, spec.dtype)
        self.stem, self.torso = body.stem, body.torso
        slots = config.env.stacked_actions
        self.past = ActionEmbedding(spec.num_actions, body.stem_shape, slots, scale=0.1) if slots else None
        self.distribution = distribution_for(spec, config.model.min_std)

    def represent(self, observation: Tensor, past_actions: Tensor) -> Tensor:
        features = self.stem(self.standardise(observation))
        return self.torso(features + self.past(past_actions) if self.past else features)

    def hidden_weights(self) -> list[nn.Parameter]:
        """The weights of all dense and convolutional layers but the heads."""
        parts = [part for name, part in self.named_children() if name in _HIDDEN_PARTS]
        layers = [
            layer for part in parts for layer in part.modules() if isinstance(layer, nn.Linear | nn.Conv2d)
        ]
        return [layer.get_parameter("weight") for layer in layers]

    def arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state_dict().items()}

    def load_arrays(self, arrays: dict[str, Array]) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


class WorldModel(Network):
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        settings, discount, body = config.model, config.learner.discount, make_body(config, spec)
        super().__init__(config, spec, body)
        self._spec = spec
        self.dynamics, self.move_neck, self.state_neck = body.dynamics, body.move_neck, body.state_neck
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

        codes, sizes = settings.chance_codes, 2 * math.prod(self.latent_shape) + 4
        self.chance = zeroed(nn.Linear(settings.hidden, codes)) if codes > 1 else None
        # From an afterstate, the real next latent, the reward and the turn, to the code of what happened.
        layers = (
            [nn.Linear(sizes, settings.hidden), nn.ReLU(), nn.Linear(settings.hidden, codes)]
            if codes > 1
            else []
        )
        self.coder = nn.Sequential(*layers)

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
        """`initial` without the predictions."""
        latent = self.represent(observation, past_actions)
        return latent, self.zero(latent)

    def any_action(self) -> Tensor:
        columns = math.prod(self._spec.action_shape) + bool(self.chance)
        return torch.zeros(1, columns, dtype=getattr(torch, self._spec.action_dtype))

    def recurrent(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The state and outputs after `action`: [B, its parts], and then the chance code if there are any."""
        if self.memory:
            return self._recurrent_with_prefix(self.memory, state, action)
        latent, move = self.dynamics(state, action)
        move = self.move_neck(move)
        return latent, self._outputs(self.reward(move), self._discount(move), latent)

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
        latent, move = self.dynamics(latent.reshape(-1, *self.latent_shape), action)
        move = self.move_neck(move)
        hidden, memory = cell(move, (hidden, memory))
        prefix = self.reward(hidden)
        carry = torch.cat([hidden, memory, prefix, steps + 1], 1) * (steps + 1 < self.prefix_steps)
        outputs = self._outputs(prefix - earned, self._discount(move), latent)
        return torch.cat([latent.flatten(1), carry], 1), outputs


class ActorCritic(Network):
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        body, hidden = make_body(config, spec), config.model.hidden
        super().__init__(config, spec, body)
        self.state_neck = body.state_neck
        cells = {"lstm": nn.LSTMCell, "gru": nn.GRUCell}
        self.core = cells[config.model.core](hidden, hidden) if config.model.core else None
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
        if isinstance(self.core, nn.GRUCell):
            memory = hidden = self.core(features, memory)
        else:
            hidden, cell = self.core(features, memory.chunk(2, -1))
            memory = torch.cat([hidden, cell], -1)
        return features + hidden, memory

    def outputs(self, features: Tensor) -> Tensor:
        """In the columns of records.py, but with the value in units of `value.spread` from `value.mean`."""
        zero = self.zero(features)
        return torch.cat([zero, zero, self.value.layer(self.value_neck(features)), self.policy(features)], 1)
