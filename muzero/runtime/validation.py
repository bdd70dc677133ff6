"""Settings that make no sense together, or for the env."""

import os

from muzero.config import Config
from muzero.config.settings import is_bot
from muzero.errors import InputError
from muzero.ops.boards import action_places
from muzero.records import EnvSpec

_LEARN_A_MODEL = ("muzero", "stochastic-muzero")
Rules = list[tuple[object, str]]  # whether each is broken, and the reason


def validate(config: Config, spec: EnvSpec) -> None:
    own = _search_rules(config, spec) if config.searches else _actor_critic_rules(config, spec)
    for is_broken, reason in _dataset_rules(config, spec) + own + _common_rules(config, spec):
        if is_broken:
            raise InputError(f"Conflicting settings for '{spec.name}': {reason}.")


def _common_rules(config: Config, spec: EnvSpec) -> Rules:
    env, model, opponents = config.env, config.model, config.evaluation.opponents
    several, resnet = spec.num_players > 1, model.kind == "resnet"
    return [
        (
            resnet and spec.kind in ("vector", "parts"),
            "model.kind 'resnet' needs board or image observations, or a grid",
        ),
        (model.filters and (resnet or model.torso), "model.filters is not for a 'resnet', or a model.torso"),
        (resnet and model.torso, "model.torso gives a vector, so model.kind must be 'mlp'"),
        (resnet and model.dynamics, "model.dynamics works on vectors, so model.kind must be 'mlp'"),
        (
            model.dynamics and config.algorithm not in _LEARN_A_MODEL,
            f"{config.algorithm} has no model.dynamics",
        ),
        (
            config.learner.extra_losses and not config.searches,
            f"learner.extra_losses is not for {config.algorithm}",
        ),
        (
            config.learner.horizon_growth
            and (not config.searches or (config.algorithm == "alphazero" and spec.return_bounds)),
            f"learner.horizon_growth is not for {config.algorithm}",
        ),
        (several and config.self_play.reward_bonus, "self_play.reward_bonus would not be zero-sum"),
        (
            config.algorithm == "alphazero" and config.self_play.reward_bonus,
            "alphazero's search sees no self_play.reward_bonus",
        ),
        (spec.action_shape and env.stacked_actions, "env.stacked_actions needs Discrete actions"),
        (config.self_play.control_noise and not spec.controls, "self_play.control_noise needs Box actions"),
        (env.levels and not env.id.startswith("openspiel:"), "env.levels is for OpenSpiel's games"),
        (env.trained_agents and not spec.agents, "env.trained_agents is for PettingZoo's envs"),
        (
            config.self_play.env_processes and (spec.agents or spec.return_bounds or not hasattr(os, "fork")),
            "self_play.env_processes is for Gymnasium's envs, on Linux or macOS",
        ),
        (spec.return_bounds and env.action_repeat > 1, "env.action_repeat is not for turn-based games"),
        (
            several and env.history + env.stacked_actions > 1,
            "games for several players take no stacked frames or actions",
        ),
        (several and not opponents, "a game for several players needs evaluation.opponents"),
        (
            not several and not all(map(is_bot, opponents)),
            "for one player, evaluation.opponents can only name your own baselines, as file.py:bot",
        ),
        (spec.agents and opponents, "evaluation.opponents is not for agents that move at once"),
        (
            model.counts and not (model.embedding and spec.kind == "vector"),
            "model.counts needs observations that are a vector, and a model.embedding",
        ),
        (
            (env.payoffs or env.hidden_information) and not spec.return_bounds,
            "env.payoffs and env.hidden_information are for turn-based games",
        ),
        (
            (model.action_layout or model.board_turn) and not (resnet and several and spec.kind == "board"),
            "model.action_layout and model.board_turn need a 'resnet', and a board game for several players",
        ),
        (
            model.action_layout
            and spec.kind == "board"
            and not action_places(model.action_layout, spec.num_actions, *spec.shape[:2]),
            f"{spec.num_actions} actions cannot be numbered by {model.action_layout} on this board",
        ),
        (
            model.board_turn == "transposed" and spec.shape[:1] != spec.shape[1:2],
            "only a square board can be transposed",
        ),
        (
            config.algorithm != "stochastic-muzero" and model.chance_codes > 1,
            "model.chance_codes needs --algorithm stochastic-muzero",
        ),
        (
            config.algorithm != "muzero" and model.value_prefix,
            f"model.value_prefix is not for {config.algorithm}",
        ),
        (
            (config.algorithm != "muzero" or config.search.candidates)
            and (config.self_play.gpus or config.self_play.device_ids),
            "only plain MuZero's actors run on a GPU; the learner can still have one",
        ),
        (
            not (config.apply_gradients or config.record_gradients),
            "apply_gradients false needs record_gradients",
        ),
    ]


def _dataset_rules(config: Config, spec: EnvSpec) -> Rules:
    rules: Rules = [
        (config.algorithm not in _LEARN_A_MODEL, "a dataset is learned from by muzero or stochastic-muzero"),
        (not spec.interface or spec.agents, "a dataset needs a Gymnasium env"),
        (config.env.action_repeat > 1, "a dataset has an action for every step, so no env.action_repeat"),
        (config.self_play.reward_bonus, "a dataset's rewards get no self_play.reward_bonus"),
        (
            not (config.model.action_values or config.self_play.reanalyse),
            "a dataset has no policy to learn without model.action_values or self_play.reanalyse",
        ),
    ]
    return rules if config.dataset else []


def _search_rules(config: Config, spec: EnvSpec) -> Rules:
    env, model, learner, play = config.env, config.model, config.learner, config.self_play
    resnet, has_rules = model.kind == "resnet", config.algorithm == "alphazero"
    copies_env = has_rules and not spec.return_bounds
    is_large = spec.kind in ("grid", "image")
    return [
        (spec.agents, "several agents need --algorithm ppo, impala, a2c or a3c"),
        (
            model.core and (has_rules or spec.num_players > 1),
            "model.core is not for alphazero, or for several players",
        ),
        (model.core and (play.gpus or play.device_ids), "actors run a model.core only on the CPU"),
        (
            model.action_values and (has_rules or spec.num_players > 1),
            "model.action_values is not for alphazero, or for several players",
        ),
        (
            spec.seats
            and (model.chance_codes > 1 or config.search.candidates or learner.bootstrap != "search"),
            "with three players, or returns that do not sum to zero, use muzero or alphazero, with no "
            "search.candidates, and with learner.bootstrap 'search'",
        ),
        (config.record_gradients, "record_gradients is for ppo, impala, a2c and a3c"),
        (
            resnet and spec.kind != "vector" and not model.dynamics_blocks and not has_rules,
            "model.kind 'resnet' needs model.dynamics_blocks of 1 or more",
        ),
        (
            learner.encode_once and (model.core or (spec.symmetries and learner.symmetries)),
            "learner.encode_once is not for a model.core, or a game's symmetries",
        ),
        (
            learner.decoder_weight and spec.parts,
            "learner.decoder_weight cannot decode an observation's parts",
        ),
        (
            learner.augment and spec.categories and model.embedding,
            "learner.augment would brighten one category into another: set model.embedding to 0",
        ),
        (learner.augment and not is_large, "learner.augment needs an image or a grid"),
        (
            learner.decoder_weight and resnet and is_large,
            "learner.decoder_weight cannot decode images or grids",
        ),
        (
            copies_env and (play.reanalyse or play.env_processes or env.action_repeat > 1),
            "alphazero plans in copies of the env as it stands, so takes no self_play.reanalyse, "
            "self_play.env_processes or env.action_repeat",
        ),
        (
            config.search.outcomes > 1 and not copies_env,
            "search.outcomes is for alphazero in a Gymnasium env",
        ),
        (learner.conservatism and not model.action_values, "learner.conservatism needs model.action_values"),
        (has_rules and learner.unroll, "alphazero learns no model, so learner.unroll must be 0"),
        (not has_rules and not learner.unroll, "only alphazero can have a learner.unroll of 0"),
        (
            has_rules and not copies_env and config.search.candidates,
            "alphazero searches a game's legal moves, not search.candidates",
        ),
        (has_rules and env.history + env.stacked_actions > 1, "alphazero takes no stacked frames or actions"),
        (
            spec.action_shape and not config.search.candidates,
            "these actions must be sampled: set search.candidates",
        ),
        (
            spec.num_players > 1 and model.value_prefix,
            "model.value_prefix cannot sum the rewards of several players",
        ),
    ]


def _actor_critic_rules(config: Config, spec: EnvSpec) -> Rules:
    name, play = config.algorithm, config.self_play
    return [
        (spec.num_players > 1, f"{name} cannot learn a game for several players by self-play"),
        (config.num_learners > 1, f"{name} has one learner"),
        (
            play.random_moves or play.opening_moves or play.wandering or play.control_noise,
            f"{name} learns only from its own policy's moves, not random ones",
        ),
        (play.reanalyse or config.search.candidates, f"{name} has no search to reanalyse or to sample for"),
        (config.learner.augment, f"learner.augment is not for {name}"),
        (config.learner.schedule == "budget", f"learner.schedule 'budget' is not for {name}"),
        (
            config.model.action_values or config.learner.averaging,
            f"model.action_values and learner.averaging are not for {name}",
        ),
    ]
