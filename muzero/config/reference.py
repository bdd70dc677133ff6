"""Writes docs/settings.md from the settings' types: python -m muzero.config.reference"""

import itertools
import json

from pydantic.fields import FieldInfo

from muzero.config.layers import FIELDS, UNSET, kinds_of

_INTRODUCTION = """\
# Settings

Give a setting as an option (`--search.simulations 50`), in a TOML file (`simulations = 50` under
`[search]`) or to `muzero.train` (`search={"simulations": 50}`). Options take `-` or `_`. Lists are
written `a b` or `a,b`, `none` unsets a value, and the case of names does not matter.
A config file is UTF-8, of at most 1 MiB.

The env and its preset change some of these defaults; `muzero/config/derived.py` has the rules, and a
run's `config.toml` has the result.
[The cores](clusters.md#what-more-cores-do) decide `num_actors`, and what spare actors do.
"""


def choices(field: FieldInfo) -> list[str]:
    return sorted(kind for kind in kinds_of(field.annotation) if isinstance(kind, str))


def shown_default(field: FieldInfo) -> str:
    return UNSET if field.default in (None, (), {}, "") else json.dumps(field.default).strip('"')


def as_markdown() -> str:
    lines = [_INTRODUCTION]
    for section, keys in itertools.groupby(FIELDS, lambda key: key.rpartition(".")[0]):
        lines += [f"## {section or 'The run'}\n", "| Setting | Default | Meaning |", "|---|---|---|"]
        for key in keys:
            field = FIELDS[key]
            options = f" One of {', '.join(choices(field))}." if choices(field) else ""
            lines.append(f"| `{key}` | {shown_default(field)} | {field.description}{options} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(as_markdown(), end="")
