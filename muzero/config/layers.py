"""Layers of settings: flat maps from dotted keys to values, read from TOML and stacked into a Config."""

import contextlib
import functools
import json
import os
import re
import tomllib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import tomli_w
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from muzero.config.settings import ACTOR_CRITICS, Config, Section
from muzero.errors import InputError, suggest

if TYPE_CHECKING:
    from upath import UPath

UNSET = "none"  # TOML has no null
MAX_FILE_BYTES = 1 << 20

SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
FIELDS: dict[str, FieldInfo] = {
    **{name: field for name, field in Config.model_fields.items() if name not in SECTIONS},
    **{
        f"{section}.{name}": field
        for section, model in SECTIONS.items()
        for name, field in model.model_fields.items()
    },
}


class Layer(NamedTuple):
    values: dict[str, Any]
    source: str = ""  # for messages


def make_layer(settings: Mapping[str, Any], source: str = "") -> Layer:
    """Flatten sections. A string under `env` is kept as `env.id`, where a preset may still be named."""
    values = {}
    for given, value in settings.items():
        name = given.lower()
        if name in SECTIONS and isinstance(value, Mapping):
            values.update({f"{name}.{key}".lower(): item for key, item in value.items()})
        else:
            values["env.id" if name == "env" else name] = value
    for key in values:
        if key not in FIELDS:
            raise InputError(f"Unknown setting '{key}'{_origin(source)}.{_suggest_key(key)}")
    return Layer({key: _interpret(key, value) for key, value in values.items()}, source)


def read_layer(path: Path | UPath) -> Layer:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise ValueError("it is over 1 MiB")
        return make_layer(tomllib.loads(text), str(path))
    except InputError:
        raise
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as UTF-8 TOML: {error}") from None


def stack(*layers: Layer) -> Config:
    """Later layers win."""
    nested: dict[str, Any] = {section: {} for section in SECTIONS}
    sources = {}
    for layer in layers:
        for key, value in layer.values.items():
            section, _, name = key.rpartition(".")
            (nested[section] if section else nested)[name] = value
            sources[key] = layer.source
    try:
        return Config.model_validate(nested)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0], sources)) from None


def merged(*layers: Layer) -> dict[str, Any]:
    """What `stack` would take from them, unchecked and with no defaults."""
    return {key: value for layer in layers for key, value in layer.values.items()}


def as_layer(config: Config, source: str = "") -> Layer:
    return make_layer(config.model_dump(), source)


def to_toml(config: Config) -> str:
    def spell_unset(table: dict[str, Any]) -> dict[str, Any]:
        return {
            name: spell_unset(value) if name in SECTIONS else UNSET if value is None else value
            for name, value in table.items()
        }

    with contextlib.suppress(TypeError):
        text = tomli_w.dumps(spell_unset(config.model_dump()))
        if tomllib.loads(text)["env"]["kwargs"] == config.env.kwargs:
            return text
    raise InputError(
        "env.kwargs can hold only numbers, strings, booleans, lists and dicts, to be saved as TOML."
    )


@functools.cache
def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_configs().glob("*.toml"))}


def overlays() -> dict[str, Path]:
    """Settings for any env of a family, which `--config` takes by name."""
    return {path.stem: path for path in sorted(_configs().glob("overlays/*.toml"))}


def _configs() -> Path:
    packaged = Path(__file__).parent / "presets"  # where a wheel puts configs/
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "configs"


def read_preset(name: str, algorithm: str | None) -> Layer:
    preset = read_layer(presets()[name])
    if algorithm in ACTOR_CRITICS:  # which take many more steps than its budget has
        preset.values.pop("max_env_steps", None)
    return preset


def preset_notes(name: str) -> tuple[str, str]:
    """A preset's first two comment lines: what it is, and what to expect."""
    about, expected = presets()[name].read_text().splitlines()[:2]
    return about.removeprefix("# "), expected.removeprefix("# Expect: ")


def kinds_of(annotation: Any) -> set[Any]:
    """Every type named in an annotation, such as {tuple, float, NoneType}."""
    nested = [kinds_of(argument) for argument in typing.get_args(annotation)]
    return {typing.get_origin(annotation) or annotation}.union(*nested)


def _interpret(key: str, value: Any) -> Any:
    """Read values as people type them: `none`, `1e5` for a count, `a,b` for a list."""
    kinds = kinds_of(FIELDS[key].annotation)
    if isinstance(value, bool) and bool not in kinds:
        return str(value).lower()  # pydantic would take it for 0 or 1
    if not isinstance(value, str):
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    if value.lower() == UNSET and type(None) in kinds:
        return None
    for kind in (bool, int):  # defaults that follow from other settings read it before it is validated
        with contextlib.suppress(ValidationError):
            if kind in kinds and tuple not in kinds:
                return TypeAdapter(kind).validate_python(value)
    if value.lower() in kinds:  # one of a setting's choices
        return value.lower()
    if tuple in kinds:
        return [item.strip(" \"'") for item in value.strip("[]()").split(",") if item.strip()]
    try:
        if dict in kinds:
            return (
                json.loads(value)
                if re.match(r'\s*{\s*"[^"]*"\s*:', value)
                else tomllib.loads(f"table = {value}")["table"]
            )
        return float(value) if int in kinds and "e" in value.lower() else value
    except ValueError:
        return value  # validation names the fault


def _suggest_key(key: str) -> str:
    name = key.rpartition(".")[2].replace("-", "_")
    same_name = [known for known in FIELDS if known.rpartition(".")[2] == name]
    return f" Did you mean '{same_name[0]}'?" if same_name else suggest(key, FIELDS)


def _origin(source: str) -> str:
    return f" in {source}" if source else ""


def _explain(fault: Mapping[str, Any], sources: dict[str, str]) -> str:
    reason = fault["msg"].removeprefix("Value error, ")
    if not fault["loc"]:
        return f"Conflicting settings: {reason}."
    key = ".".join(fault["loc"][: 2 if fault["loc"][0] in SECTIONS else 1])
    inner = "".join(f".{name}" for name in fault["loc"][2:]) if key == "env.parts" else ""
    message = f"Bad value {fault['input']!r} for {key}{inner}{_origin(sources[key])}: {reason}"
    if fault["type"] == "literal_error" and len(fault["loc"]) <= 2:
        message += "." + suggest(str(fault["input"]), typing.get_args(FIELDS[key].annotation))
    if fault["type"] == "dict_type":
        message += """. Write it as TOML, '{size = 8}', or as JSON, '{"size": 8}'."""
    return message
