"""The command line. Commands import what they need when they run, so that --help is quick."""

import argparse
import dataclasses
import json
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from muzero.config.layers import FIELDS, UNSET, kinds_of, make_layer, presets, read_layer
from muzero.config.reference import choices, shown_default
from muzero.errors import InputError, RunError, suggest

_CHECK_STEPS = 2000
_ENV_HELP = (
    "a Gymnasium id (Acrobot-v1, ALE/Pong-v5, my_module:MyEnv-v0), a class or factory in a file "
    "(maze.py:Maze), an OpenSpiel game (openspiel:mancala), or a preset: "
)
_RESUME_HELP = (
    "continue a run from its latest checkpoint. With no RUN_DIR: the run in --run-dir, which is started "
    "if it is not there yet, or else the newest run of this --env and --tags"
)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def _parse_optional(self, text: str) -> Any:
        # -1e3 and -1,1 are values; argparse takes only plain negative numbers for such.
        return None if text[:1] == "-" and text[1:2] in set("0123456789.") else super()._parse_optional(text)


def main(arguments: Sequence[str] | None = None) -> int:
    started = time.monotonic()
    try:
        options = _parse(list(sys.argv[1:] if arguments is None else arguments))
        command = options.pop("command")
        if command == "train":
            return _train(options, started)
        return _evaluate(options) if command == "evaluate" else _check_env(options)
    except (InputError, RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        return 130


def _parse(arguments: list[str]) -> dict[str, Any]:
    parser = _Parser(prog="muzero", description="Distributed MuZero self-play.")
    commands = parser.add_subparsers(dest="command", required=True)
    env_help = _ENV_HELP + ", ".join(presets())

    train = commands.add_parser("train", help="train an agent", usage="%(prog)s --env ENV [options]")
    train.add_argument("--env", dest="env.id", metavar="ENV", default=argparse.SUPPRESS, help=env_help)
    train.add_argument("--run-dir", help="a path, or a URL such as s3://... (default: runs/ENV-TAGS-TIME)")
    train.add_argument("--resume", metavar="RUN_DIR", nargs="?", const=True, help=_RESUME_HELP)
    train.add_argument(
        "--address", help="a Ray cluster: auto, or its head's HOST:PORT (default: RAY_ADDRESS)"
    )
    _add_settings(train)

    evaluate = commands.add_parser("evaluate", help="score a run on fresh episodes")
    evaluate.add_argument("run_dir", metavar="RUN_DIR")
    evaluate.add_argument("--episodes", type=int, default=100, help="default: 100")
    evaluate.add_argument("--seed", type=int, default=0, help="default: 0")
    evaluate.add_argument("--opponent", help="random (default), mcts:N, perfect, every-line, or another run")
    evaluate.add_argument("--checkpoint", choices=["best", "latest"], default="best", help="default: best")
    evaluate.add_argument("--simulations", type=int, help="for each move (default: the run's own)")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    check = commands.add_parser(
        "check-env", help="check that an env can be learned", usage="%(prog)s ENV [options]"
    )
    check.add_argument("env.id", metavar="ENV", help=env_help)
    _add_settings(check)

    if arguments and not arguments[0].startswith("-") and arguments[0] not in commands.choices:
        raise InputError(f"Unknown command '{arguments[0]}'.{suggest(arguments[0], commands.choices)}")
    known = commands.choices.get(arguments[0], parser)._option_string_actions if arguments else {}
    arguments = [_respelled(argument) for argument in arguments]
    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag.startswith("--") and flag not in known:
            same_name = [option for option in known if option.endswith(f".{flag[2:]}")]
            raise InputError(f"Unknown option '{flag}'.{suggest(same_name[0] if same_name else flag, known)}")
    return vars(parser.parse_args(arguments))


def _respelled(argument: str) -> str:
    """Options may be typed with underscores, as in a config file."""
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else argument


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="a TOML file of settings; options override it")
    groups: dict[str, Any] = {"": parser}
    for key, field in FIELDS.items():
        if key == "env.id":
            continue
        section, kinds = key.rpartition(".")[0], kinds_of(field.annotation)
        if section not in groups:
            groups[section] = parser.add_argument_group(
                f"{section} (presets and the env may change these defaults)"
            )
        count: dict[str, Any] = (
            {"nargs": "+"} if tuple in kinds else {"nargs": "?", "const": True} if bool in kinds else {}
        )
        groups[section].add_argument(
            f"--{key.replace('_', '-')}",
            dest=key,
            metavar="|".join(choices(field)) or ("true|false" if bool in kinds else "X"),
            default=argparse.SUPPRESS,
            help=f"{field.description} [{shown_default(field)}]".replace("%", "%%"),
            **count,
        )


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    return {key: ",".join(value) if isinstance(value, list) else value for key, value in options.items()}


def _train(options: dict[str, Any], started: float) -> int:
    from muzero.api.training import start

    places = {name: options.pop(name) for name in ("run_dir", "resume", "config", "address")}
    summary = start(_settings(options), started, **places)
    return 128 + summary.signal if summary.signal else 0


def _evaluate(options: dict[str, Any]) -> int:
    from muzero.api.evaluation import evaluate
    from muzero.report.console import describe

    as_json = options.pop("json")
    score = evaluate(**options)
    fields = {name: value for name, value in dataclasses.asdict(score).items() if value is not None}
    print(json.dumps(fields) if as_json else describe(score, options["opponent"] or "random"))
    return 0


def _check_env(options: dict[str, Any]) -> int:
    import psutil

    from muzero.envs.check import check_env
    from muzero.runtime.resolve import for_new_run
    from muzero.runtime.sizes import refuse_too_large

    file = options.pop("config")
    config, spec, source = for_new_run(
        *([read_layer(Path(file))] if file else []), make_layer(_settings(options))
    )
    refuse_too_large(config, spec, psutil.virtual_memory().total, config.num_actors)
    episodes = check_env(source, _CHECK_STEPS).episodes
    actions = (
        f"{len(spec.controls)} continuous" if spec.controls else list(spec.components) or spec.num_actions
    )
    print(f"{spec.name} passed {_CHECK_STEPS:,} steps of random play.")
    print(f"Observations: {spec.kind} {list(spec.shape)}, {spec.dtype}. Actions: {actions}.")
    print(f"Players: {spec.num_players}. Episodes are cut at {spec.max_episode_steps:,} steps.")
    target = UNSET if config.target_return is None else config.target_return
    print(f"Model: {config.model.kind}. Target return: {target}.")
    if episodes:
        score, length = (
            statistics.fmean(getattr(each, name) for each in episodes) for name in ("score", "length")
        )
        print(f"Random play: mean return {score:.4g} and length {length:.4g} over {len(episodes)} episodes.")
    return 0
