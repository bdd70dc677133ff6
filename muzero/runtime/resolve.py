"""From what a user asked for to settings that are known to fit the env."""

import importlib.util
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil

from muzero.config import Config, derived
from muzero.config.layers import Layer, as_layer, presets, read_preset, stack, to_toml
from muzero.config.settings import EnvSettings
from muzero.envs.check import check_env
from muzero.envs.game_env import GameEnv
from muzero.envs.opponents import make_opponent
from muzero.envs.source import EnvSource
from muzero.errors import InputError
from muzero.ops.importing import anchored, import_object, same_but_for_folder
from muzero.records import EnvSpec
from muzero.runtime.misfits import refuse_misfits

LAUNCH_CHECK_STEPS = 50
DEFAULT_BUDGET = 2_000_000
# What saved weights, optimiser state and replay depend on.
_FIXED_AT_START = (
    "algorithm",
    "seed",
    "env.",
    "model.",
    "replay.capacity",
    "learner.optimizer",
    "learner.discount",
    "init_from",
)


class Setup(NamedTuple):
    config: Config
    spec: EnvSpec
    source: EnvSource


def for_new_run(*layers: Layer) -> Setup:
    """Stack defaults, those that follow from the env, a preset, and then `layers`."""
    import_object.cache_clear()
    asked = _with_preset(layers)
    name = _last(asked, "env.id")
    if not name:
        raise InputError(f"Name an env with --env: a preset ({', '.join(presets())}) or a Gymnasium id.")
    is_atari = EnvSource(EnvSettings(id=name)).is_atari
    env_only = [
        Layer({k: v for k, v in layer.values.items() if k.startswith("env.")}, layer.source)
        for layer in asked
    ]
    spec, _, has_chance = check_env(
        EnvSource(stack(Layer(derived.ATARI_ENV if is_atari else {}), *env_only).env), LAUNCH_CHECK_STEPS
    )
    algorithm = str(_last(asked, "algorithm") or ("ppo" if spec.agents else "muzero"))
    defaults = derived.from_spec(spec, algorithm, is_atari, has_chance, bool(_last(asked, "model.torso")))
    defaults.values["algorithm"] = algorithm
    defaults.values["num_actors"] = min(max((psutil.cpu_count() or 2) - 1, 2), 8)
    if not _last(asked, "max_minutes"):
        defaults.values["max_env_steps"] = DEFAULT_BUDGET
    if spec.num_players == 2 and importlib.util.find_spec("pyspiel"):
        defaults.values["evaluation.opponents"] = (
            "random",
            "mcts:100" if "openspiel:" in name else "mcts:10",
        )
    return _checked(_with_room_to_queue(_anchored(stack(defaults, *asked)), spec, 0), spec)


def for_resume(saved: Config, saved_spec: EnvSpec | None, *layers: Layer) -> Setup:
    import_object.cache_clear()
    before = as_layer(saved)
    name = _last(_with_preset([before, *layers]), "env.id")
    config = _anchored(stack(before, *layers, Layer({"env.id": name})))
    for key, value in as_layer(config).values.items():
        was = before.values[key]
        fixed = key.startswith(_FIXED_AT_START) or (key == "learner.decoder_weight" and not (value and was))
        fixed = fixed and (config.searches or key != "replay.capacity")
        if saved_spec and fixed and value != was and not same_but_for_folder(value, was):
            raise InputError(f"{key} cannot change on resume: the run has {was!r}, not {value!r}.")
    spec = check_env(EnvSource(config.env), LAUNCH_CHECK_STEPS).spec
    if saved_spec:
        require_same_spaces(saved_spec, spec)
    return _checked(_with_room_to_queue(config, spec, saved.replay.capacity), spec)


def for_acting(saved: Config, written: Layer, changes: dict[str, Any]) -> Config:
    """A checkpoint's settings, with the files where the run's config.toml now says they are."""
    import_object.cache_clear()
    before = as_layer(saved)
    moved = {k: v for k, v in written.values.items() if same_but_for_folder(v, before.values[k])}
    return stack(
        before, Layer(moved), Layer({key: value for key, value in changes.items() if value is not None})
    )


def require_same_spaces(saved: EnvSpec, current: EnvSpec) -> None:
    for field in ("shape", "dtype", "num_actions", "num_players", "components", "controls", "agents"):
        was, now = getattr(saved, field), getattr(current, field)
        if was != now:
            raise InputError(
                f"Env '{current.name}' now has {field} {now}, but the run was trained with {was}."
            )


def _with_room_to_queue(config: Config, spec: EnvSpec, least: int) -> Config:
    """An actor-critic's store holds all that can be waiting, even if each move ends an episode."""
    if config.searches:
        return config
    segments = 1 + (config.actor_critic.queue if config.algorithm == "impala" else 1)
    streams = config.total_envs * (len(spec.agents) or 1)
    rows = 2 * segments * streams * (config.self_play.segment_steps + config.env.history)
    return stack(as_layer(config), Layer({"replay.capacity": max(rows, least)}))


def _anchored(config: Config) -> Config:
    torso = config.model.torso
    paths = {"env.id": anchored(config.env.id), "model.torso": torso and anchored(torso)}
    return stack(as_layer(config), Layer(paths))


def _last(layers: Sequence[Layer], key: str) -> Any:
    return next((layer.values[key] for layer in reversed(layers) if key in layer.values), None)


def _with_preset(layers: Sequence[Layer]) -> list[Layer]:
    name = _last(layers, "env.id")
    if not isinstance(name, str | None):
        raise InputError(f"The env must be a name, or a function that makes one, not {name!r}.")
    if name not in presets():
        return list(layers)
    preset = read_preset(name, _last(layers, "algorithm"))
    return [preset, *layers, Layer({"env.id": preset.values["env.id"]})]


def _checked(config: Config, spec: EnvSpec) -> Setup:
    to_toml(config)
    source = EnvSource(config.env)
    refuse_misfits(config, spec)
    if spec.num_players == 2:
        game = source.make()
        assert isinstance(game, GameEnv)
        for opponent in config.evaluation.opponents:
            make_opponent(opponent, game, np.random.default_rng(0))
    if config.model.torso:
        from muzero.networks.bodies import load_torso

        load_torso(config.model.torso, spec.stacked_shape(config.env.stacked_frames))
    return Setup(config, spec, source)
