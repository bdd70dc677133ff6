"""Refuses sizes that cannot fit, before anything is allocated."""

import math

from muzero.config import Config
from muzero.errors import InputError
from muzero.records import EnvSpec

_ACTOR_BYTES, _ENV_PROCESS_BYTES = 100 << 20, 4 << 20


def memory_needs(config: Config, spec: EnvSpec, actors: int) -> dict[str, int]:
    """Bytes, by the setting that asks for them: low estimates. `actors` share the same memory."""
    model, learner, workers = config.model, config.learner, max(actors, 1)
    envs = workers * config.envs_of(0)
    inputs = math.prod(spec.shape) * config.env.stacked_frames
    blocks = model.torso_blocks + model.dynamics_blocks
    if model.kind == "resnet":
        latent = model.latent * (math.prod(spec.shape[:2]) if spec.kind == "board" else 16)
        parameters, activations = 18 * blocks * model.latent**2 + 256 * model.hidden, latent * (2 + blocks)
    else:
        latent, activations = model.latent, model.hidden * (2 + blocks)
        flattened = 0 if model.torso or model.filters else inputs
        parameters = model.hidden * (flattened + 4 * latent + 2 * blocks * model.hidden)
    parameters += model.hidden * (spec.policy_size + 2 * model.bins)
    simulations = max(config.search.simulations, config.evaluation.simulations or 0)
    edges = (config.search.candidates or spec.num_actions) * math.prod(spec.action_shape)
    segment = envs * config.self_play.segment_steps
    rows = config.replay.capacity if actors else max(config.shard_capacities)
    return {
        "replay.capacity": rows * (spec.row_bytes + 4 * model.memory_size),
        "model.latent, model.hidden and the blocks": 4 * parameters * (5 + workers),
        "learner.batch_size": 4 * learner.batch_size * (learner.unroll + 1) * (inputs + 2 * activations),
        "replay.shards": (config.replay_shards - 1)
        * learner.batch_size
        * spec.row_bytes
        * config.env.stacked_frames,
        "search.simulations": 24 * workers * simulations * (latent + edges),
        "self_play.envs": envs * (inputs + 4096 + _ENV_PROCESS_BYTES * config.self_play.env_processes),
        "self_play.reanalyse": int(segment * config.self_play.reanalyse) * (inputs + 32),
        "num_actors": actors * _ACTOR_BYTES,
    }


def refuse_too_large(config: Config, spec: EnvSpec, available: float, actors: int) -> None:
    needs = memory_needs(config, spec, actors)
    if sum(needs.values()) > available:
        raise InputError(
            f"These settings need over {sum(needs.values()) / 2**30:,.1f} GiB of memory; the machine has "
            f"{available / 2**30:.1f}. Lower {max(needs, key=needs.__getitem__)}."
        )
