"""Each algorithm's model, and the fast form in which actors run it."""

import threading

import torch
from torch import Tensor

from muzero import accel
from muzero.accel.plan import Plan
from muzero.agents.actor_critic.model import ActorCritic
from muzero.agents.muzero.model import WorldModel
from muzero.config import Config
from muzero.ops.actions import choice_counts
from muzero.records import EnvSpec

_SAMPLES = 7
_BUILDING = threading.Lock()  # fork_rng swaps the one global generator


def make_model(config: Config, spec: EnvSpec) -> WorldModel | ActorCritic:
    return (WorldModel if config.searches else ActorCritic)(config, spec)


def blank_model(config: Config, spec: EnvSpec) -> WorldModel | ActorCritic:
    """For weights that are to be loaded. Making it leaves torch's random state alone."""
    with _BUILDING, torch.random.fork_rng(devices=[]):
        return make_model(config, spec).eval()


@torch.no_grad()
def make_plan(config: Config, spec: EnvSpec, first: str = "initial", then: str | None = "recurrent") -> Plan:
    """`first` is the model's method for observations, and `then` the one for a state and an action."""
    model, noise, refusals = blank_model(config, spec), torch.Generator().manual_seed(0), []

    def program(method: str, source: Tensor, actions: Tensor) -> accel.Program | None:
        try:
            return accel.fast_inference(model, method, source, actions) if config.accelerate else None
        except accel.RefusedError as refusal:
            refusals.append(f"`{method}`, since {refusal}")
            return None

    observation = torch.randn(_SAMPLES, *model.input_shape, generator=noise)
    past_actions = torch.randint(
        -1, spec.num_actions, (_SAMPLES, config.env.stacked_actions), generator=noise
    )
    state, outputs = getattr(model, first)(observation, past_actions)
    initial, recurrent, later = program(first, observation, past_actions), None, outputs
    if isinstance(model, WorldModel) and then:
        actions = _some_actions(config, spec, noise)
        recurrent, later = program(then, state, actions), getattr(model, then)(state, actions)[1]
    return Plan(
        tuple(state.shape[1:]), outputs.shape[1], later.shape[1], initial, recurrent, "; and ".join(refusals)
    )


def _some_actions(config: Config, spec: EnvSpec, noise: torch.Generator) -> Tensor:
    """As `WorldModel.recurrent` takes them."""
    codes = (config.model.chance_codes,) * (config.model.chance_codes > 1)
    counts = codes if spec.controls else (*choice_counts(spec), *codes)
    controls = [torch.randn(_SAMPLES, generator=noise) for _ in spec.controls]
    return torch.stack(
        [*controls, *(torch.randint(count, (_SAMPLES,), generator=noise) for count in counts)], 1
    )
