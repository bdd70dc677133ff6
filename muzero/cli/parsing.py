"""From the command line's words to each command's options."""

import argparse
import textwrap
from typing import Any, NoReturn

from muzero.cli.descriptions import COMMANDS, MAIN_SETTINGS
from muzero.config.layers import FIELDS, kinds_of, overlays, presets
from muzero.config.reference import choices, shown_default
from muzero.errors import InputError, suggest

_ENV_HELP = (
    "a Gymnasium id (Acrobot-v1, ALE/Pong-v5, my_module:MyEnv-v0), a class or factory in a file "
    "(maze.py:Maze), an OpenSpiel game (openspiel:mancala), a PettingZoo module "
    "(pettingzoo:mpe2.simple_spread_v4), or a preset: "
)
_RESUME_HELP = (
    "continue a run from its latest checkpoint. With no RUN_DIR: the run in --run-dir, which is started "
    "if it is not there yet, or else the newest run of this --env and --tags"
)
_HELP_ALL = "--help-all"
_TRUST_HELP = "allow the code that a run from someone else names"
_CHECKPOINT_HELP = "best (the default), latest, or a training step whose weights were kept"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")

    def _parse_optional(self, text: str) -> Any:
        # -1e3 and -1,1 are values; argparse takes only plain negative numbers for such.
        return None if text[:1] == "-" and text[1:2] in set("0123456789.") else super()._parse_optional(text)


def parse(arguments: list[str]) -> dict[str, Any]:
    epilog = "Each command has its own --help. To begin:\n  muzero train --env cartpole"
    parser = _Parser(prog="muzero", description="Distributed MuZero self-play.", epilog=epilog)
    commands = parser.add_subparsers(dest="command", required=True)
    _add_training_commands(commands, shows_all=_HELP_ALL in map(_respelled, arguments))
    _add_commands_on_runs(commands)
    if arguments and not arguments[0].startswith("-") and arguments[0] not in commands.choices:
        raise InputError(f"Unknown command '{arguments[0]}'.{suggest(arguments[0], commands.choices)}")
    known = commands.choices.get(arguments[0], parser)._option_string_actions if arguments else {}
    arguments = [_respelled(argument) for argument in arguments]
    for flag in (argument.partition("=")[0] for argument in arguments):
        if flag.startswith("--") and flag not in known:
            same_name = [option for option in known if option.endswith(f".{flag[2:]}")]
            raise InputError(f"Unknown option '{flag}'.{suggest(same_name[0] if same_name else flag, known)}")
    return vars(parser.parse_args(arguments))


def _add_command(commands: Any, name: str, **options: Any) -> Any:
    summary, description, *examples = COMMANDS[name]
    epilog = "\n  muzero ".join(["examples:", *examples])
    return commands.add_parser(
        name, help=summary, description=textwrap.fill(description, 78), epilog=epilog, **options
    )


def _add_training_commands(commands: Any, shows_all: bool) -> None:
    env_help = _ENV_HELP + ", ".join(presets())
    env = {"dest": "env.id", "metavar": "ENV", "default": argparse.SUPPRESS, "help": env_help}

    train = _add_command(commands, "train", usage="%(prog)s --env ENV [options]")
    train.add_argument("--env", **env)
    train.add_argument("--run-dir", help="a path, or a URL such as s3://... (default: runs/ENV-TAGS-TIME)")
    train.add_argument("--resume", metavar="RUN_DIR", nargs="?", const=True, help=_RESUME_HELP)
    train.add_argument(
        "--address", help="a Ray cluster: auto, or its head's HOST:PORT (default: RAY_ADDRESS)"
    )
    _add_settings(train, shows_all)

    usage = "%(prog)s --env ENV --grid KEY VALUE... [--grid ...] [--seeds S...] [--out DIR] [options]"
    sweep = _add_command(commands, "sweep", usage=usage)
    sweep.add_argument("--env", **env)
    sweep.add_argument(
        "--grid",
        nargs="+",
        action="append",
        default=[],
        metavar=("KEY", "VALUE"),
        help="a setting and its values; or KEY=A,B",
    )
    sweep.add_argument("--seeds", type=int, nargs="+", default=[0], metavar="S", help="default: 0")
    sweep.add_argument("--out", metavar="DIR", default="runs/sweep", help="default: runs/sweep")
    sweep.add_argument(
        "--parallel", type=int, metavar="N", help="runs at a time (default: as cores and memory allow)"
    )
    sweep.add_argument(
        "--labels", nargs="+", metavar="TEXT", help="your own name for each combination, in order"
    )
    _add_settings(sweep, shows_all)

    check = _add_command(commands, "check-env", usage="%(prog)s ENV [options]")
    check.add_argument("env.id", metavar="ENV", help=env_help)
    _add_settings(check, shows_all)

    _add_command(commands, "presets")


def _add_commands_on_runs(commands: Any) -> None:
    evaluate = _add_command(commands, "evaluate")
    evaluate.add_argument("--episodes", type=int, default=100, help="default: 100")
    evaluate.add_argument(
        "--opponent",
        help="random (default), mcts:N, perfect, every-line, another run, or your own file.py:bot",
    )
    several: dict[str, Any] = {
        "action": "extend",
        "type": lambda text: text.split(","),
        "metavar": "A[,B...]",
    }
    evaluate.add_argument("--checkpoint", **several, help=_CHECKPOINT_HELP + "; or all of those")
    evaluate.add_argument("--simulations", **several, help="for each move (default: the run's own)")
    evaluate.add_argument("--temperature", **several, help="0 takes the best action; 1 samples the policy")
    evaluate.add_argument("--mode", **several, help="search (the default), or the policy or the value alone")
    evaluate.add_argument("--elo", action="store_true", help="rate a game's checkpoints by a round robin")
    evaluate.add_argument("--exploitability", action="store_true", help="of a small OpenSpiel game's agent")
    evaluate.add_argument(
        "--record", metavar="ID", help="write the episodes as a Minari dataset, such as mine-v0"
    )
    evaluate.add_argument("--json", action="store_true", help="print JSON: an object, or a list for a table")

    play = _add_command(commands, "play")
    play.add_argument("--seat", default="first", help="yours: first, second, third and so on; none watches")
    play.add_argument("--start", metavar="MOVE", nargs="+", help="moves that lead to the starting position")
    play.add_argument("--out", metavar="FILE", help="save a .gif or .mp4 in place of opening a window")
    play.add_argument("--episodes", type=int, default=1, help="default: 1")
    play.add_argument("--simulations", type=int, help="for each move (default: the run's own)")

    export = _add_command(commands, "export")
    export.add_argument("--out", metavar="DIR", required=True)

    for command in (evaluate, play):
        command.add_argument("--seed", type=int, default=0, help="default: 0")
    for command in (evaluate, play, export):
        command.add_argument("run_dir", metavar="RUN_DIR")
    for command in (play, export):
        command.add_argument("--checkpoint", default="best", help=_CHECKPOINT_HELP)

    report = _add_command(commands, "report")
    report.add_argument("run_dirs", metavar="RUN_DIR", nargs="+")
    report.add_argument("--out", metavar="FILE", help="default: in a lone run's folder, or else in this one")
    report.add_argument(
        "--labels", nargs="+", metavar="TEXT", help="one for each run; equal ones share a line"
    )
    report.add_argument(
        "--move", type=int, default=1, help="the move whose search tree is shown (default: 1)"
    )
    for command in (evaluate, play, export, report):
        command.add_argument("--env", help="the run's env: for a run from someone else, or one that had none")
        command.add_argument("--trust", action="store_true", help=_TRUST_HELP)

    trust = _add_command(commands, "trust")
    trust.add_argument("run_dirs", metavar="RUN_DIR", nargs="+")


def _respelled(argument: str) -> str:
    """Options may be typed with underscores, as in a config file."""
    flag, equals, value = argument.partition("=")
    return flag.replace("_", "-") + equals + value if flag.startswith("--") else argument


def _add_settings(parser: argparse.ArgumentParser, shows_all: bool) -> None:
    for key, (metavar, text) in MAIN_SETTINGS.items():
        _add_setting(parser, key, text, metavar)
    parser.add_argument(
        "--config",
        metavar="FILE",
        help=f"a TOML file of settings, or {' or '.join(overlays())}; options override it",
    )
    parser.add_argument("--trust", action="store_true", help=_TRUST_HELP if shows_all else argparse.SUPPRESS)
    parser.add_argument(_HELP_ALL, action="help", help=f"show all {len(FIELDS)} settings")
    groups: dict[str, Any] = {}
    for key, field in FIELDS.items():
        if key == "env.id" or key in MAIN_SETTINGS:
            continue
        if (section := key.rpartition(".")[0] or "the run") not in groups:
            groups[section] = parser.add_argument_group(
                f"{section} (presets and the env may change these defaults)"
            )
        text = f"{field.description} [{shown_default(field)}]".replace("%", "%%")
        _add_setting(groups[section], key, text if shows_all else argparse.SUPPRESS)


def _add_setting(group: Any, key: str, text: str, metavar: str | None = None) -> None:
    kinds = kinds_of(FIELDS[key].annotation)
    count: dict[str, Any] = (
        {"nargs": "+"} if tuple in kinds else {"nargs": "?", "const": True} if bool in kinds else {}
    )
    group.add_argument(
        f"--{key.replace('_', '-')}",
        dest=key,
        metavar=metavar or "|".join(choices(FIELDS[key])) or ("true|false" if bool in kinds else "X"),
        default=argparse.SUPPRESS,
        help=text,
        **count,
    )
