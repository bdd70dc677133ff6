"""Q(latent, action). It is a regression, since the gaps between actions are far finer than a value's bins."""

from torch import Tensor, nn

from muzero.networks.encoders import make_neck
from muzero.networks.heads import PopArt
from muzero.networks.layers import ActionEmbedding, Controls
from muzero.ops.actions import choice_counts
from muzero.records import EnvSpec

_GAIN = 20.0  # advantages pass through the head's small weights, and would be learned that much more slowly


def _norm(width: int) -> nn.LayerNorm:
    """It bounds the values of states and actions that were never met."""
    return nn.LayerNorm(width, elementwise_affine=False)


class ActionValue(nn.Module):
    def __init__(self, latent_shape: tuple[int, ...], width: int, layers: nn.Sequential) -> None:
        super().__init__()
        self.state = make_neck(latent_shape, width)[:-1]  # up to its last activation
        self.layers = layers
        self.head = PopArt(width)

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:  # [B, 1]
        return self.head.raw(self.scaled(latent, action))

    def scaled(self, latent: Tensor, action: Tensor) -> Tensor:
        """In the head's units."""
        raise NotImplementedError


class ControlValue(ActionValue):
    def __init__(self, spec: EnvSpec, latent_shape: tuple[int, ...], width: int) -> None:
        # The policy follows the slope, which ELU keeps smooth.
        layers = nn.Sequential(_norm(width), nn.ELU(), nn.Linear(width, width), _norm(width), nn.ELU())
        super().__init__(latent_shape, width, layers)
        self.action = nn.Sequential(Controls(len(spec.controls)), nn.Linear(len(spec.controls), width, False))

    def scaled(self, latent: Tensor, action: Tensor) -> Tensor:
        return self.head.layer(self.layers(self.state(latent) + self.action(action)))


class ChoiceValue(ActionValue):
    """Dueling (Wang et al. 2016): the state's value, plus an advantage for each part of the action."""

    def __init__(self, spec: EnvSpec, latent_shape: tuple[int, ...], width: int) -> None:
        layers = nn.Sequential(nn.ReLU(), nn.Linear(width, width), _norm(width), nn.ReLU())
        super().__init__(latent_shape, width, layers)
        self._counts = choice_counts(spec)
        self.action = ActionEmbedding(max(self._counts), (width,), len(self._counts), scale=0.0)

    def scaled(self, latent: Tensor, action: Tensor) -> Tensor:
        features = self.layers(self.state(latent))
        return self.head.layer(features + features * (_GAIN * self.action(action)))

    def advantages(self, latent: Tensor) -> list[Tensor]:
        """[B, choices] for each part of the action, in the head's units."""
        features = self.layers(self.state(latent)) * (_GAIN * self.head.layer.weight)
        tables = self.action.table.chunk(len(self._counts))
        return [features @ table[1 : count + 1].T for table, count in zip(tables, self._counts)]


def make_action_value(spec: EnvSpec, latent_shape: tuple[int, ...], width: int) -> ActionValue:
    return (ControlValue if spec.controls else ChoiceValue)(spec, latent_shape, width)
