"""What launch inferred about an env, in words, each with the setting that overrides it."""

from collections.abc import Collection

from muzero.config import Config
from muzero.config.settings import EnvSettings
from muzero.datasets import Survey
from muzero.envs import protocol
from muzero.envs.atari import AtariEnv
from muzero.envs.check import Findings
from muzero.envs.gym_env import GymEnv
from muzero.envs.layout import parts_of
from muzero.envs.observations import Encoder, PartsEncoder
from muzero.envs.user_game import UserGameEnv
from muzero.ops import schedules
from muzero.records import EnvSpec, PartSpec

_KINDS = {
    "vector": "a vector",
    "board": "a board",
    "grid": "a large grid",
    "image": "a photograph",
}
_SCALINGS = {
    "robust": "Each feature has its own scale, which outliers do not move",
    "plain": "Each channel has one scale, from its mean and variance",
    "background": "Each pixel has its own mean and scale",
}
Facts = list[tuple[object, str, str]]  # whether each holds, its setting, and the words


def describe(
    config: Config, found: Findings, asked: Collection[str], others: list[tuple[str, str]]
) -> list[str]:
    """What the user or a preset has set was not inferred."""
    facts = _of_observations(config, found) + _of_episodes(config, found) + _of_learning(config, found)
    facts += [(True, key, text) for key, text in others]
    return [
        f"{text}." + f" [--{key.replace('_', '-')}]" * bool(key)
        for holds, key, text in facts
        if holds and key not in asked
    ]


def of_dataset(log: Survey, env: GymEnv) -> list[tuple[str, str]]:
    size = f"{log.steps:,} steps in {log.episodes:,} episodes"
    facts = [("", f"The dataset has {size}, with a mean return of {log.mean_return:,.6g}")]
    return facts + [("env", f"Its actions are {env.decode.space}")] * (not env.settings.id)


def _of_observations(config: Config, found: Findings) -> Facts:
    settings, spec, env = config.env, found.spec, found.env
    encode = env.encode if isinstance(env, GymEnv | UserGameEnv) else None
    if isinstance(encode, PartsEncoder):
        facts: Facts = [(True, "env.observation_kind", "Each part of an observation has its own encoder")]
        for part in spec.parts:
            own = _of_array(config, settings.for_part(part.name), part, encode.encoders[part.name])
            facts += [
                (
                    holds,
                    "env.parts" if key[4:] in settings.parts[part.name] else key,
                    f"'{part.name}': {text}",
                )
                for holds, key, text in own
            ]
    else:
        facts = _of_array(config, settings, spec, encode)
    if not encode:
        return facts
    facts += [
        (config.learner.augment, "learner.augment", "Training shifts and brightens them at random"),
        (
            settings.stacked_frames > 1,
            "env.stacked_frames",
            f"The model sees {settings.stacked_frames} frames",
        ),
    ]
    advice = "is text, and is left out. To use it, wrap the env to give numbers"
    return facts + [(part.is_text, "", f"{_capital(part.name)} {advice}") for part in parts_of(encode.space)]


def _of_array(
    config: Config, settings: EnvSettings, spec: EnvSpec | PartSpec, encode: Encoder | None
) -> Facts:
    facts: Facts = [
        (True, "env.observation_kind", f"Observations are {_KINDS[spec.kind]} {list(spec.shape)}"),
        (True, "env.observation_dtype", f"They are stored as {spec.dtype}"),
        (not settings.observation_range, "env.scaling", _SCALINGS[settings.scaling or "plain"]),
        (
            spec.categories and config.model.embedding,
            "model.embedding",
            "Each value is also read as a category",
        ),
    ]
    if not encode:
        return facts
    axes = list(encode.space.shape or ())
    is_shrunk = spec.kind == "image" and encode.frame_shape[:2] != spec.shape[:2]
    facts += [
        (
            spec.kind != "vector" and len(axes) > 2,
            "env.channels",
            f"Of the axes {axes}, channels come {settings.channels}",
        ),
        (is_shrunk, "env.image_size", f"They are shrunk to {list(spec.shape[:2])}"),
        (spec.kind != "vector" and encode.grayscale, "env.grayscale", "They are turned to grey"),
    ]
    for part in encode.parts:
        is_embedded = any(digits.places > 1 for digits in encode.digits.get(part.keys, ()))
        facts.append(
            (
                is_embedded,
                "env.max_one_hot",
                f"{_capital(part.name)} has many values, and is embedded digit by digit",
            )
        )
    return facts


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _of_episodes(config: Config, found: Findings) -> Facts:
    spec, env, settings = found.spec, found.env, config.env
    is_atari = isinstance(env, AtariEnv)
    limit = (
        f"The env limits its episodes to {spec.max_episode_steps:,} {'frames' if is_atari else 'steps'}"
        if spec.max_episode_steps
        else f"No time limit is declared: episodes are cut only if one lasts {_endless(spec)}"
    )
    return [
        (settings.id, "env.max_episode_steps", limit),
        (
            config.self_play.env_processes,
            "self_play.env_processes",
            f"A step mostly waits, for {1000 * found.waiting_seconds:,.0f} ms, so {config.total_envs} envs "
            "step at once, each in its own process",
        ),
        (
            config.self_play.env_processes and config.searches,
            "learner.steps_per_update",
            f"They make {config.learner.steps_per_update:g} steps for each update",
        ),
        (found.has_masks and isinstance(env, GymEnv), "env.action_masks", "The env gives action masks"),
        (
            isinstance(env, AtariEnv) and env.fire,
            "env.fire_on_reset",
            "Atari: FIRE is pressed as each life begins",
        ),
        (
            isinstance(env, AtariEnv) and env.pools_frames,
            "env.max_pool",
            "Atari: each pixel is the brighter of the last two frames'",
        ),
        (is_atari and settings.noop_starts, "env.noop_starts", "Atari: episodes begin with a random wait"),
        (
            is_atari and settings.terminal_on_life_loss,
            "env.terminal_on_life_loss",
            "Atari: a lost life is learned as an end",
        ),
        (settings.reward_clip, "env.reward_clip", "Rewards are clipped for learning, but not in scores"),
        (
            config.target_return is not None,
            "target_return",
            f"The env counts as solved at {config.target_return}",
        ),
    ]


def _of_learning(config: Config, found: Findings) -> Facts:
    spec, env, search = found.spec, found.env, config.search
    _, most = spec.sure_bounds or (None, None)
    hidden = isinstance(env, UserGameEnv) and spec.num_players > 1 and env.why_unplannable
    return [
        (spec.agents, "algorithm", f"{len(spec.agents)} agents share one {config.algorithm} policy"),
        (True, "model.kind", f"The model is {config.model.kind}"),
        (
            config.model.action_layout,
            "model.action_layout",
            f"Actions act on the board's {config.model.action_layout}",
        ),
        (
            config.model.board_turn,
            "model.board_turn",
            f"The next player sees the board {config.model.board_turn}",
        ),
        (
            spec.num_players > 1,
            "env.payoffs",
            f"The game has {spec.num_players} players, and is {spec.payoffs}",
        ),
        (
            spec.has_hidden_information and config.evaluation.temperature,
            "evaluation.temperature",
            "Information is hidden, so the agent samples its policy",
        ),
        (
            config.model.counts,
            "model.counts",
            f"Whole numbers up to {config.model.counts} are also read as categories",
        ),
        (
            config.self_play.opening_moves,
            "self_play.opening_moves",
            f"Self-play opens with up to {config.self_play.opening_moves} random moves",
        ),
        (config.model.filters, "model.filters", "Convolutions read the observation into a vector"),
        (
            config.learner.horizon_growth,
            "learner.horizon_growth",
            f"The discount rises from {schedules.discount(config.learner, 0)} to {config.learner.discount}",
        ),
        (search.candidates, "search.candidates", f"Search samples {search.candidates} actions at each node"),
        (
            search.outcomes > 1,
            "search.outcomes",
            f"The env is random, so search tries each action {search.outcomes} times",
        ),
        (search.value_bounds, "search.value_bounds", f"Returns lie in {list(search.value_bounds or ())}"),
        (
            config.evaluation.opponents,
            "evaluation.opponents",
            f"Opponents are {', '.join(config.evaluation.opponents)}",
        ),
        (
            config.algorithm == "alphazero" and isinstance(env, UserGameEnv) and most,
            "search.proofs",
            f"Proofs take {most} for the most that can be won. A Game's max_return sets that",
        ),
        (hidden, "", f"Nothing may plan with this game's rules: {hidden}"),
    ]


def _endless(spec: EnvSpec) -> str:
    return (
        f"{protocol.ENDLESS_MOVES:,} moves" if spec.num_players > 1 else f"{protocol.ENDLESS_STEPS:,} steps"
    )
