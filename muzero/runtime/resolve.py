"""From what a user asked for to settings that are known to fit the env."""

import contextlib
import dataclasses
import importlib.util
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from muzero import datasets
from muzero.agents.baseline import Baseline
from muzero.config import Config, derived
from muzero.config.layers import Layer, as_layer, merged, presets, read_preset, stack, to_toml
from muzero.config.settings import EnvSettings, is_bot
from muzero.envs import copy_check
from muzero.envs.bots import Bot, short_name
from muzero.envs.check import Findings, check_env, require_two_at_once
from muzero.envs.game_env import GameEnv
from muzero.envs.gym_env import GymEnv
from muzero.envs.interface import Interface
from muzero.envs.opponents import make_opponent
from muzero.envs.source import EnvSource, canonical
from muzero.envs.team_batch import make_batch
from muzero.envs.user_game import UserGameEnv
from muzero.errors import InputError
from muzero.ops.nests import rows_of
from muzero.records import EnvSpec, GameTraits
from muzero.runtime import hardware, inferred, machine
from muzero.runtime.guest import torch_as_found
from muzero.runtime.validation import validate
from muzero.usercode.importing import anchored, import_object, same_but_for_folder
from muzero.workers.reward_bonus import RewardBonus

LAUNCH_CHECK_STEPS, _LAUNCH_CHECK_SECONDS = 50, 1.5
OPEN_SETTINGS = (
    "env.observation_kind",
    "env.channels",
    "env.observation_dtype",
    "env.scaling",
    "env.parts",
    "env.payoffs",
    "env.hidden_information",
)  # until launch
_LISTS = ("learner.extra_losses", "evaluation.opponents")
_FOR_EACH_ACTOR = ("self_play.actor_temperatures", "self_play.device_ids")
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
    "learner.horizon_growth",
    "init_from",
    "offline",
    "dataset_steps",
)
_log = logging.getLogger(__name__)


class Setup(NamedTuple):
    config: Config
    spec: EnvSpec
    source: EnvSource


def for_new_run(*layers: Layer, cores: int | None = None) -> Setup:
    """Stack defaults, those that follow from the env, a preset, and then `layers`.

    `cores` are a cluster's, if the run is not to use this machine's.
    """
    import_object.cache_clear()
    asked = _with_preset(layers)
    named = merged(*asked)
    if not (named["env.id"] or (named.get("dataset") and named.get("offline") is True)):
        advice = " To learn from the dataset alone, pass --offline." * bool(named.get("dataset"))
        raise InputError(
            f"Name an env with --env: a preset ({', '.join(presets())}) or a Gymnasium id.{advice}"
        )
    is_atari = EnvSource(EnvSettings(id=named["env.id"])).is_atari
    env_only = [
        Layer({k: v for k, v in layer.values.items() if k.startswith("env.") or k == "dataset"}, layer.source)
        for layer in asked
    ]
    env_defaults = Layer(derived.ATARI_ENV if is_atari else {})
    found = _launch_check(stack(env_defaults, *env_only))
    if needs := _read_for_the_model(named, found):
        found = _launch_check(stack(env_defaults, Layer(needs), *env_only))
    defaults, facts = _defaults(named, found, is_atari), []
    if named.get("dataset") and isinstance(found.env, GymEnv) and not found.spec.agents:
        log = datasets.survey(datasets.open_dataset(named["dataset"]), found.env, stack(*env_only))
        rows = log.steps + log.episodes
        defaults.values.update(derived.for_dataset(defaults.values, found.spec, log.steps, rows, named.get))
        facts = inferred.of_dataset(log, found.env)
    given = {key for layer in asked for key, value in layer.values.items() if value is not None}
    for key in _FOR_EACH_ACTOR:
        if isinstance(each := named.get(key), list | tuple) and len(each) > 1:
            defaults.values["num_actors"], given = len(each), given | {"num_actors"}
    config = stack(defaults, *asked)
    choice = hardware.for_cores(config, found.spec, machine.cores() if cores is None else cores, given)
    config = stack(defaults, Layer(choice.values, "the hardware's defaults"), *asked)
    setup = _checked(_with_room_to_queue(_anchored(config), found.spec, 0), found)
    setup.source.inferred = inferred.describe(setup.config, found, given, facts + choice.reasons)
    return setup


def _defaults(named: dict[str, Any], found: Findings, is_atari: bool) -> Layer:
    """Those that follow from the env. `named` are the user's settings and the preset's."""
    spec, env = found.spec, found.env
    algorithm = str(named.get("algorithm") or ("ppo" if spec.agents else "muzero"))
    defaults = derived.from_spec(spec, found.traits, algorithm, is_atari, named.get)
    values = defaults.values
    values["algorithm"] = algorithm
    can_fork = isinstance(env, GymEnv) and hasattr(os, "fork") and named.get("num_actors") != 0
    if algorithm == "alphazero" and isinstance(env, GymEnv) and not spec.agents and env.settings.id:
        values.update(derived.for_copies(copy_check.is_random(EnvSource(env.settings)), named.get))
    elif found.waiting_seconds and can_fork and named.get("self_play.env_processes") is not False:
        values.update(derived.for_waiting(values, found.waiting_seconds, named.get))
    if not named.get("max_minutes"):
        values["max_env_steps"] = DEFAULT_BUDGET
        ratio = named.get("learner.steps_per_update")
        if named.get("init_from") and spec.num_players > 1 and isinstance(ratio, int | float):
            # As if spare cores had raised the ratio.
            values["max_env_steps"] *= max(int(ratio / values["learner.steps_per_update"]), 1)
    can_plan = isinstance(env, GameEnv) and not env.why_unplannable
    if spec.num_players > 1 and can_plan and importlib.util.find_spec("pyspiel"):
        values["evaluation.opponents"] = "random", "mcts:100" if "openspiel:" in spec.name else "mcts:10"
    return defaults


def resumed_settings(saved: Config, has_checkpoint: bool, *layers: Layer) -> Config:
    """This imports nothing that they name."""
    before = as_layer(saved)
    config = _anchored(
        stack(before, *layers, Layer({"env.id": env_id_of(merged(before, *layers)["env.id"])}))
    )
    if has_checkpoint:  # what is not named again keeps its settled value
        parts = {name: saved.env.parts.get(name, {}) | own for name, own in config.env.parts.items()}
        config = stack(as_layer(config), Layer({"env.parts": saved.env.parts | parts}))
    for key, value in as_layer(config).values.items():
        was = before.values[key]
        fixed = key.startswith(_FIXED_AT_START) or (key == "learner.decoder_weight" and not (value and was))
        fixed = (
            fixed
            and (config.searches or key != "replay.capacity")
            and not (key in OPEN_SETTINGS and was is None)
        )
        if key == "dataset":  # it may have moved
            fixed = Path(value or "").name != Path(was or "").name
        if has_checkpoint and fixed and value != was and not same_but_for_folder(value, was):
            raise InputError(f"{key} cannot change on resume: the run has {was!r}, not {value!r}.")
    return config


def for_resume(config: Config, saved_spec: EnvSpec | None) -> Setup:
    import_object.cache_clear()
    found = _launch_check(config, saved_spec)
    if saved_spec:
        require_same_spaces(saved_spec, found.spec)
    reason = isinstance(found.env, GameEnv) and found.env.why_unplannable
    fair = [name for name in config.evaluation.opponents if name == "random" or is_bot(name)]
    if reason and len(fair) < len(config.evaluation.opponents) and config.algorithm != "alphazero":
        _log.warning(
            "Going on against random play alone. Other opponents plan with the rules, and %s.", reason
        )
        config = stack(as_layer(config), Layer({"evaluation.opponents": fair or ("random",)}))
    return _checked(_with_room_to_queue(config, found.spec, config.replay.capacity), found)


def env_id_of(name: Any) -> str:
    """From anything that --env takes."""
    return anchored(merged(*_with_preset([Layer({"env.id": name})]))["env.id"])


def for_acting(saved: Config, written: Layer, changes: dict[str, Any]) -> Config:
    """A checkpoint's settings, with the files where the run's config.toml now says they are."""
    import_object.cache_clear()
    before = as_layer(saved)
    moved = {k: v for k, v in written.values.items() if same_but_for_folder(v, before.values[k])}
    return stack(
        before, Layer(moved), Layer({key: value for key, value in changes.items() if value is not None})
    )


def require_same_spaces(saved: EnvSpec, current: EnvSpec) -> None:
    for field in (
        "shape",
        "dtype",
        "num_actions",
        "num_players",
        "components",
        "controls",
        "agents",
        "parts",
    ):
        was, now = getattr(saved, field), getattr(current, field)
        if was != now:
            raise InputError(
                f"Env '{current.name}' now has {field} {now}, but the run was trained with {was}."
            )
    if saved.categories and saved.categories != current.categories:
        raise InputError(
            f"Env '{current.name}' now has the bounds {current.categories}, but the run was trained with "
            f"{saved.categories}."
        )


def _read_for_the_model(named: dict[str, Any], found: Findings) -> dict[str, str]:
    """Where other settings call for another reading of observations than the one inferred."""
    if named.get("model.torso") and found.has_unnamed_parts:
        return {"env.observation_kind": "parts"}
    if named.get("learner.augment") and found.env.settings.scaling == "background":
        return {"env.scaling": "plain"}  # a shifted picture no longer lies on its background
    return {}


def _with_room_to_queue(config: Config, spec: EnvSpec, least: int) -> Config:
    """An actor-critic's store holds all that can be waiting, even if each move ends an episode."""
    if config.searches:
        return config
    segments = 1 + (config.actor_critic.queue if config.algorithm == "impala" else 1)
    streams = config.total_envs * (len(spec.agents) or 1)
    rows = 2 * segments * streams * (config.self_play.segment_steps + config.env.history)
    return stack(as_layer(config), Layer({"replay.capacity": max(rows, least)}))


def _anchored(config: Config) -> Config:
    paths: dict[str, Any] = {"env.id": anchored(config.env.id)}
    paths["dataset"] = config.dataset and datasets.anchored(config.dataset)
    for key, references in config.plug_ins.items():
        paths[key] = tuple(map(anchored, references)) if key in _LISTS else anchored(*references)
    paths["evaluation.opponents"] = tuple(
        anchored(each) if is_bot(each) else each for each in config.evaluation.opponents
    )
    return stack(as_layer(config), Layer(paths))


def _with_preset(layers: Sequence[Layer]) -> list[Layer]:
    name = merged(*layers).get("env.id")
    if not isinstance(name, str | None):
        raise InputError(f"The env must be a name, or a function that makes one, not {name!r}.")
    if (name := canonical(name or "")) not in presets():
        return [*layers, Layer({"env.id": name})]
    preset = read_preset(name, merged(*layers).get("algorithm"))
    return [preset, *layers, Layer({"env.id": preset.values["env.id"]})]


def _launch_check(config: Config, saved_spec: EnvSpec | None = None) -> Findings:
    if config.env.id:
        return check_env(EnvSource(config.env), LAUNCH_CHECK_STEPS, _LAUNCH_CHECK_SECONDS)
    if saved_spec:
        env = Interface.from_json(saved_spec.interface).adapter(config.env)
    else:
        dataset = datasets.open_dataset(config.dataset or "")
        env = dataset.interface().adapter(config.env, rows_of(next(dataset.blocks(1)).observations, 0))
    return Findings(env.spec, env, 0, [], [], env.has_given_masks, GameTraits(), 0.0)


def _checked(config: Config, found: Findings) -> Setup:
    """What was inferred is written into the settings, so that the run keeps it whatever defaults become."""
    spec, game = found.spec, found.env
    settled = {key: getattr(game.settings, key.removeprefix("env.")) for key in OPEN_SETTINGS}
    config = stack(as_layer(config), Layer(settled))
    to_toml(config)
    interface = Interface.of(game) if isinstance(game, GymEnv) else None
    spec = dataclasses.replace(spec, interface=interface.as_json() if interface else "")
    source = EnvSource(config.env, None if config.env.id else interface)
    validate(config, spec)
    source.carry(*config.evaluation.opponents)
    _check_bots(config, source)
    if isinstance(game, GameEnv):
        _check_planners(config, game)
    elif not config.num_actors or max(config.envs_of(0), config.evaluation_envs) > 1:
        require_two_at_once(source)
    if config.plug_ins.keys() - {"self_play.reward_bonus", "evaluation.opponents"}:
        from muzero.agents.models import blank_model
        from muzero.agents.muzero.extra_losses import ExtraLosses

        with torch_as_found():  # each raises InputError for code that does not fit
            ExtraLosses(config.learner.extra_losses, blank_model(config, spec).latent_shape)
    if config.self_play.reward_bonus:
        RewardBonus(config.self_play.reward_bonus)
    return Setup(config, spec, source)


def _check_bots(config: Config, source: EnvSource) -> None:
    """Each makes a first move."""
    opponents, rng = config.evaluation.opponents, np.random.default_rng(0)
    if len(set(map(short_name, opponents))) < len(set(opponents)):
        raise InputError(f"Two of evaluation.opponents have the same name: {', '.join(opponents)}.")
    for reference in filter(is_bot, opponents):
        with contextlib.closing(make_batch(source, 1, rng, "a bot's first move")) as envs:
            baseline = Baseline(Bot(reference), envs)
            baseline.decide(envs.positions(envs.begin().stream))


def _check_planners(config: Config, game: GameEnv) -> None:
    if config.algorithm == "alphazero":
        game.require_plannable("alphazero")
        if config.self_play.reanalyse and isinstance(game, UserGameEnv) and game.survey.has_random_start:
            raise InputError(
                f"alphazero reanalyses a game by playing it again, but '{game.spec.name}' starts at random. "
                "Draw the start with chance nodes, or set self_play.reanalyse to 0."
            )
    for opponent in config.evaluation.opponents:
        make_opponent(opponent, game, np.random.default_rng(0))
