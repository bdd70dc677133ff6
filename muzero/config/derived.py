"""Defaults that follow from an env's spaces. Presets and users' settings go on top."""

from collections.abc import Callable
from typing import Any

from muzero.config.layers import FIELDS, Layer
from muzero.config.settings import ACTOR_CRITICS
from muzero.records import EnvSpec, GameTraits

type Values = dict[str, Any]
type Asked = Callable[[str], Any]  # the user's own value of a setting, or None
_MAX_REPLAY_BYTES = 2 << 30
_LONG_WAIT_SECONDS = 0.02
_LEARNERS_PACE = 640  # steps a second, about, on a laptop
SIZES = ("model.latent", "model.hidden", "model.torso_blocks", "model.dynamics_blocks")

# These shape the observations, so they are needed before there is a spec.
ATARI_ENV: dict[str, Any] = {"env.reward_clip": 1.0, "env.grayscale": True, "env.max_pool": True}

_ATARI = {
    "env.stacked_frames": 4,
    "search.min_value_range": 0.01,
    "self_play.reanalyse": 1.0,
    "self_play.random_moves": 0.01,
    "self_play.wandering": 0.0,
    "self_play.final_temperature": 0.4,
    "replay.warmup_steps": 5000,
    "replay.capacity": 200_000,
    "learner.td_steps": 12,
    "learner.schedule": "budget",
    "learner.optimizer": "muon",
    "evaluation.interval": 100_000,
    "evaluation.episodes": 4,
}
_ATARI_RAM = {
    "env.stacked_frames": 2,
    "env.stacked_actions": 1,
    "self_play.envs": 32,
    "replay.capacity": 300_000,
    "learner.steps_per_update": 32,
    "learner.target_interval": 25,
    "learner.weight_decay": 0.01,
    "learner.consistency_weight": 2.0,
}
# Where most of what is seen does not matter, the latent must follow the reward more than the next frame.
_LOOSE_LATENTS = {"learner.consistency_weight": 1.0, "learner.centring_weight": 0.3}
_ATARI_ACTION_VALUES = _LOOSE_LATENTS | {
    "self_play.reanalyse": 0.25,
    "replay.alpha": 0.6,
    "replay.beta": 0.4,
    "replay.beta_steps": 25_000,
    "learner.td_steps": 5,
    "learner.unroll": 1,
    "learner.learning_rate": 1e-3,
}
_STOCHASTIC: dict[str, Any] = {"model.chance_codes": 16}
_ALPHAZERO: dict[str, Any] = {
    "model.dynamics_blocks": 0,
    "learner.unroll": 0,
    "learner.consistency_weight": 0.0,
    "learner.decoder_weight": 0.0,
    "self_play.reanalyse": 0.0,
}
_COPIES: Values = {
    "self_play.random_moves": 0.0,  # search tries them in its copies
    "replay.alpha": 0.0,
    # With no reanalysis, old rows keep the values of a young network, which lure search into rare states.
    "replay.window": 0.3,
    "learner.steps_per_update": 4,  # a step costs a whole search in the env
    "learner.target_interval": 10,
    "learner.averaging": 0.05,
}
_RANDOM_COPIES = {
    "search.outcomes": 8,
    "learner.td_steps": 1,  # longer returns would be mostly noise
    "learner.value_weight": 10.0,  # search reads gaps in value that are far finer than the bins
    "learner.learning_rate": 1e-3,
}
_OFFLINE_UPDATES = 5000
_OFFLINE_CHOICES = {"learner.conservatism": 1.0}
_OFFLINE_CONTROLS = {"learner.conservatism": 1.0, "learner.td_steps": 1}
_CONTINUOUS = {"search.candidates": 8, "self_play.wandering": 0.0, "learner.steps_per_update": 6}
_ACTION_VALUES = {
    "model.action_values": True,
    "learner.unroll": 2,
    "replay.alpha": 0.0,
    "self_play.reanalyse": 1.0,
    "learner.imitation": 0.5,
    "learner.target_interval": 10,
    "learner.averaging": 0.05,
    "learner.centring_weight": 1.0,
}
# The policy follows Q's slope, which says more than the few actions that search can try.
_CONTROL_VALUES = {
    "model.bins": 51,
    "model.min_std": 0.03,
    "self_play.envs": 4,
    "self_play.random_moves": 0.0,
    "self_play.wandering": 0.5,
    "self_play.control_noise": 0.3,
    "self_play.reanalyse": 0.0,
    "replay.warmup_steps": 1000,
    "replay.alpha": 0.5,  # a fall is one step in hundreds
    "learner.imitation": 0.0,
    "learner.pessimism": 0.5,
    "learner.unroll": 1,
    "learner.td_steps": 3,
    "learner.optimizer": "muon",
    "learner.centring_weight": 0.0,
}
_DENSE_CONTROL_VALUES = {"learner.steps_per_update": 2}  # its updates are cheap
_RESNET = {
    "model.kind": "resnet",
    "model.latent": 32,
    "model.dynamics_blocks": 1,
    "learner.optimizer": "muon",
}
_BOARD = _RESNET | {"model.hidden": 64, "model.torso_blocks": 2}
_GRID = _RESNET | {"model.torso_blocks": 1, "learner.batch_size": 64}
_CONVOLUTIONAL_MODEL = {"learner.optimizer": "muon", "learner.encode_once": True}
# Updates are dear beside steps, so more is learned in a second from more steps.
_CONVOLUTIONAL_CHOICES = _LOOSE_LATENTS | {
    "self_play.envs": 32,
    "replay.alpha": 0.8,  # or the rare steps that pay are drowned
    "replay.beta": 0.3,
    "replay.beta_steps": 25_000,
    "learner.batch_size": 64,
    "learner.steps_per_update": 32,
    "learner.early_updates": 1000,
}
_BOARD_CHOICES = {
    "learner.steps_per_update": 64,  # a board's steps are cheaper still
    "self_play.random_moves": 0.1,  # or layouts that were not solved early stay unsolved
    "self_play.random_run": 3,  # a longer one only pushes against the edge
}
_FLAT_GAME = {"model.latent": 96, "model.torso_blocks": 1, "model.dynamics_blocks": 1}
_COUNTS = {"model.counts": 15, "model.embedding": 64}  # rules turn on exact numbers, which amounts blur
# Self-play never tries a move whose worth the model cannot foresee, so the model must learn the arithmetic.
_LEARNED_COUNTS = {
    "model.dynamics_blocks": 3,
    "learner.consistency_weight": 15.0,
    "learner.decoder_weight": 15.0,
    "learner.batch_size": 256,
    "learner.steps_per_update": 96,
}
_LONGEST_OPENING = 14
_SEVERAL_PLAYERS = {
    "model.bins": 11,
    "self_play.envs": 96,
    "self_play.segment_steps": 4,
    "self_play.random_moves": 0.02,
    "self_play.random_run": 1,
    "self_play.wandering": 0.0,
    "self_play.reanalyse": 0.0,
    "search.value_scale": 0.3,
    "replay.warmup_steps": 2000,
    "replay.capacity": 100_000,
    "replay.alpha": 0.0,
    "learner.steps_per_update": 48,
    "learner.optimizer": "muon",
    "learner.learning_rate": 6e-3,
    "learner.averaging": 0.1,  # in place of a falling rate, which needs a budget
    "learner.discount": 1.0,
    "learner.bootstrap": "search",
    "learner.td_steps": 40,
    "learner.td_lambda": 0.9,
    "learner.consistency_weight": 0.0,
    "learner.decoder_weight": 5.0,
    "evaluation.interval": 20_000,
    "evaluation.episodes": 24,
    "evaluation.simulations": 100,
    "evaluation.opponents": ("random",),
}
# Search gives a best response, which gives away what its player holds. The network's policy is the mean of
# many, as in fictitious play, so the agent samples that.
_HIDDEN_INFORMATION = {
    "self_play.opening_moves": 0,
    "replay.capacity": 2_000_000,
    "learner.decoder_weight": 0.0,
    "evaluation.simulations": 1,
    "evaluation.temperature": 1.0,
    "evaluation.episodes": 200,
}
_ACTOR_CRITIC: dict[str, Any] = {
    "model.latent": 64,
    "model.hidden": 64,
    "self_play.envs": 32,
    "self_play.random_moves": 0.0,
    "self_play.wandering": 0.0,
    "self_play.reanalyse": 0.0,
    "replay.warmup_steps": 1,
    "learner.optimizer": "adamw",
    "learner.weight_decay": 0.0,
    "learner.learning_rate": 1e-3,
    "learner.schedule": "constant",
    "learner.max_gradient_norm": 1.0,
    "learner.value_weight": 0.5,
    "learner.td_lambda": 1.0,
    "learner.augment": False,
}
# The others' moves make each agent's far future, and each episode's score, mostly noise.
_TEAM = {"learner.discount": 0.95, "evaluation.episodes": 50, "evaluation.interval": 20_000}
# A segment buys one gradient step, so a wider one only makes updates rarer.
_ONE_STEP_A_SEGMENT = {"self_play.segment_steps": 16, "self_play.envs": 16}
_BY_ALGORITHM: dict[str, dict[str, Any]] = {
    "stochastic-muzero": _STOCHASTIC,
    "alphazero": _ALPHAZERO,
    "impala": {"self_play.segment_steps": 16},
    "ppo": {"self_play.segment_steps": 32, "learner.batch_size": 256, "learner.td_lambda": 0.95},
    "a2c": _ONE_STEP_A_SEGMENT,
    "a3c": _ONE_STEP_A_SEGMENT,
}


def from_spec(spec: EnvSpec, traits: GameTraits, algorithm: str, is_atari: bool, asked: Asked) -> Layer:
    values: Values = {"target_return": spec.reward_threshold} | _model(spec, asked)
    if _is_large(spec):
        values["replay.capacity"] = 100_000
    if spec.num_players > 1:
        kind = asked("model.kind") or values.get("model.kind")
        values |= _several_players(spec, traits, algorithm, kind == "resnet", asked)
    elif is_atari:
        values |= ATARI_ENV | _ATARI | (_ATARI_RAM if spec.kind == "vector" else {})
    if spec.action_shape:
        values |= _CONTINUOUS if spec.controls else {"search.candidates": 16}
    if algorithm in ("muzero", "stochastic-muzero") and spec.num_players == 1:
        values |= _single_player(spec, is_atari, "model.filters" in values, asked)
    if algorithm in ACTOR_CRITICS:
        values = {key: value for key, value in values.items() if not key.startswith("search.")}
        values |= _ACTOR_CRITIC
        if spec.kind != "vector" or is_atari:
            values |= {"model.hidden": 256, "model.latent": 32 if "model.kind" in values else 256}
        values.setdefault("evaluation.interval", 5000)
    is_resnet = (asked("model.kind") or values.get("model.kind")) == "resnet"
    values |= _sized(values, str(asked("model.size")).lower(), is_resnet)
    values |= _BY_ALGORITHM.get(algorithm, {}) | (_TEAM if spec.agents else {})
    capacity = _so_far(values, "replay.capacity")
    values["replay.capacity"] = min(capacity, _most_rows(spec))
    return Layer(values, "the env's defaults")


def _most_rows(spec: EnvSpec) -> int:
    return max(_MAX_REPLAY_BYTES // spec.row_bytes, 5000)


def _so_far(values: Values, key: str) -> Any:
    return values.get(key, FIELDS[key].default)


def _sized(values: Values, size: str, is_resnet: bool) -> Values:
    """The papers' are MuZero's ResNet, and Sampled MuZero's dense network."""
    small = [_so_far(values, key) for key in SIZES]
    width, depth = {"medium": (2, 2), "large": (4, 6), "paper": (4, 6)}.get(size, (1, 0))
    sizes = [*(width * each for each in small[:2]), *(depth + each for each in small[2:])]
    if size == "paper":  # never less than large, so that a model can grow to it
        sizes = list(map(max, sizes, (256, 256, 16, 16) if is_resnet else (512, 512, 10, 10)))
    return dict(zip(SIZES, sizes))


def for_waiting(values: Values, seconds: float, asked: Asked) -> Values:
    """For an env whose step waits this long. Each instance may hold a simulator, so they stay few."""
    if seconds < _LONG_WAIT_SECONDS or values["algorithm"] in ACTOR_CRITICS:  # whose envs size its updates
        return {"self_play.env_processes": True}
    usual = max(values.get("self_play.envs", 0), 32)
    waiting: Values = {"self_play.env_processes": True, "self_play.envs": usual}
    # More envs than usual would only wait for the learner, unless they are very slow.
    if isinstance(envs := asked("self_play.envs"), int) and envs > usual:
        ratio = _so_far(values, "learner.steps_per_update")
        waiting["learner.steps_per_update"] = round(
            ratio * max(min(envs / usual, envs / seconds / _LEARNERS_PACE), 1)
        )
    return waiting


def for_dataset(values: Values, spec: EnvSpec, steps: int, rows: int, asked: Asked) -> Values:
    """Replay holds all of its rows if they fit, with room for shards that fill unevenly."""
    is_offline, capacity = asked("offline") is True, values["replay.capacity"]
    found: Values = {
        "replay.capacity": min(max(int(1.2 * rows) + capacity * (not is_offline), capacity), _most_rows(spec))
    }
    if not is_offline:
        return found | {"dataset_steps": steps}
    if values.get("model.action_values"):
        found |= _OFFLINE_CONTROLS if spec.controls else _OFFLINE_CHOICES
    if not asked("max_minutes"):
        found["max_env_steps"] = max(
            steps, _OFFLINE_UPDATES * _so_far(values | found, "learner.steps_per_update")
        )
    return found


def for_copies(is_random: bool, asked: Asked) -> Values:
    """For alphazero in a Gymnasium env."""
    values = _COPIES | (_RANDOM_COPIES if is_random else {})
    has_own_horizon = asked("learner.discount") or asked("init_from")
    return values if has_own_horizon else values | {"learner.horizon_growth": 0.0015}


def _is_spatial(spec: EnvSpec) -> bool:
    """A board that two 3x3 windows cover gains nothing from convolutions."""
    return any(each.kind != "vector" and max(each.shape[:2]) > 4 for each in spec.arrays)


def _is_large(spec: EnvSpec) -> bool:
    return any(each.kind in ("grid", "image") for each in spec.arrays)


def _model(spec: EnvSpec, asked: Asked) -> Values:
    values: Values = {}
    needs_a_vector = asked("model.torso") or asked("model.dynamics")
    if _is_spatial(spec) and not needs_a_vector and (spec.return_bounds or asked("model.kind") == "resnet"):
        values |= _BOARD if spec.kind == "board" else _GRID
    elif spec.num_players > 1:
        values |= _FLAT_GAME
    elif _is_spatial(spec) and not asked("model.torso"):
        values["model.filters"] = 16
    has_categories = any(each.categories for each in spec.arrays)
    if has_categories and not (asked("model.torso") or asked("learner.augment")):
        values["model.embedding"] = 8
    return values


def _several_players(
    spec: EnvSpec, traits: GameTraits, algorithm: str, is_resnet: bool, asked: Asked
) -> Values:
    values: Values = _SEVERAL_PLAYERS | {"search.value_bounds": spec.return_bounds}
    values["self_play.opening_moves"] = min(round(traits.mean_length * 2 / 3), _LONGEST_OPENING)
    if is_resnet:
        values |= {"model.torso_blocks": 4, "model.action_layout": traits.action_layout}
        if algorithm != "alphazero":  # each sample is then several positions
            values |= {"model.board_turn": traits.board_turn, "learner.batch_size": 64}
    elif traits.has_counts and spec.kind == "vector" and not asked("model.torso"):
        values |= _COUNTS | (
            {} if algorithm == "alphazero" or spec.has_hidden_information else _LEARNED_COUNTS
        )
    return values | (_HIDDEN_INFORMATION if spec.has_hidden_information else {})


def _single_player(spec: EnvSpec, is_atari: bool, has_filters: bool, asked: Asked) -> Values:
    """For search."""
    has_action_values = (wanted := asked("model.action_values")) or wanted is None
    values: Values = dict(_ACTION_VALUES) if has_action_values else {}
    if has_action_values and spec.controls:
        values |= _CONTROL_VALUES | ({} if _is_spatial(spec) else _DENSE_CONTROL_VALUES)
        if not asked("self_play.envs"):  # which would be the user's bound on open envs
            values["evaluation.envs"] = 16  # searching for only four is mostly overhead
    if has_filters and not spec.symmetries:
        values |= _CONVOLUTIONAL_MODEL | ({} if spec.controls else _CONVOLUTIONAL_CHOICES)
        values |= {} if spec.controls or _is_large(spec) else _BOARD_CHOICES
    if has_action_values and not spec.controls and (has_filters or is_atari):
        values |= _ATARI_ACTION_VALUES if is_atari else {}
        if not (asked("learner.discount") or asked("init_from")):  # it is grown within the default budget
            values["learner.horizon_growth"] = 0.0015 if is_atari or _is_large(spec) else 0.003
    if isinstance(prefix := asked("model.value_prefix"), int | float) and prefix:
        values["learner.unroll"] = prefix  # or search would sum more rewards than the LSTM has learned to
    if asked("model.core") or asked("learner.augment"):  # which shifts a sample's steps alike
        values["learner.encode_once"] = False
    if asked("model.core"):
        values["learner.centring_weight"] = 1.0  # latents that are all alike saturate it
        values["env.stacked_actions"] = int(not spec.action_shape)  # so that it knows what was done
    return values
