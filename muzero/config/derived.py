"""Defaults that follow from an env's spaces. Presets and users' settings go on top."""

from typing import Any

from muzero.config.layers import Layer
from muzero.records import EnvSpec

_MAX_REPLAY_BYTES = 2 << 30

ATARI: dict[str, Any] = {
    "env.stacked_frames": 4,
    "env.reward_clip": 1.0,
    "env.grayscale": True,
    "self_play.reanalyse": 1.0,
    "evaluation.interval": 50_000,
    "evaluation.episodes": 4,
}
_IMAGE = {
    "model.kind": "resnet",
    "model.latent": 32,
    "model.torso_blocks": 1,
    "model.dynamics_blocks": 1,
    "learner.batch_size": 64,
    "learner.augment": True,
    "replay.capacity": 100_000,
}
_BOARD = {
    "model.kind": "resnet",
    "model.latent": 32,
    "model.hidden": 64,
    "model.torso_blocks": 2,
    "model.dynamics_blocks": 1,
}
_TWO_PLAYERS = {
    "model.bins": 11,
    "self_play.envs": 96,
    "self_play.segment_steps": 4,
    "self_play.random_moves": 0.05,
    "self_play.random_run": 1,
    "self_play.reanalyse": 0.0,
    "search.value_scale": 0.3,
    "replay.warmup_steps": 2000,
    "replay.capacity": 100_000,
    "replay.alpha": 0.0,
    "learner.steps_per_update": 48,
    "learner.learning_rate": 4e-3,
    "learner.discount": 1.0,
    "learner.bootstrap": "search",
    "learner.td_steps": 20,
    "learner.td_lambda": 0.7,
    "learner.consistency_weight": 0.0,
    "learner.decoder_weight": 5.0,
    "evaluation.interval": 20_000,
    "evaluation.episodes": 40,
    "evaluation.simulations": 100,
    "evaluation.opponents": ("random",),
}
_SMALL_GAME = {"model.latent": 96, "model.hidden": 128, "model.torso_blocks": 1, "model.dynamics_blocks": 1}


def from_spec(spec: EnvSpec, has_own_torso: bool) -> Layer:
    values: dict[str, Any] = {"target_return": spec.reward_threshold}
    # A board that a 3x3 window covers gains nothing from convolutions.
    if spec.kind != "vector" and max(spec.shape[:2]) > 4 and not has_own_torso:
        values |= _IMAGE if spec.kind == "image" else _BOARD
    elif spec.num_players == 2:
        values |= _SMALL_GAME
    if spec.num_players == 2:
        values |= _TWO_PLAYERS | {"search.value_bounds": spec.return_bounds}
    if values.get("replay.capacity", 200_000) * spec.row_bytes > _MAX_REPLAY_BYTES:
        values["replay.capacity"] = max(_MAX_REPLAY_BYTES // spec.row_bytes, 2000)
    return Layer(values, "the env's defaults")
