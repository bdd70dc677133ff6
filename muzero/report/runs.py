"""Runs as a report sees them, and groups of those that differ only in their seed."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from muzero.config import Config
from muzero.config.layers import as_layer
from muzero.records import Array
from muzero.usercode.importing import lasting_name

_NOT_TELLING = ("seed", "tags", "time_zone", "max_", "profile", "debug", "checkpoint.", "cluster.")
_MOST_IN_A_LABEL = 3
_POINTS = 100
_IN_EVERY_LINE = {"env_steps", "training_steps", "wall_seconds"}


class Run(NamedTuple):
    name: str
    config: Config
    summary: dict[str, Any]
    lines: list[dict[str, float]]
    label: str | None = None  # the user's own

    def series(self, metric: str, against: str = "env_steps") -> tuple[Array, Array]:
        against = "logged_steps" if against == "env_steps" and self.config.offline else against
        pairs = [(line.get(against, 0), line[metric]) for line in self.lines if metric in line]
        x, y = np.array(pairs, float).reshape(-1, 2).T
        return x, y


Groups = dict[str, list[Run]]


def parse_lines(text: bytes) -> list[dict[str, float]]:
    """A damaged line costs only itself. A run in progress may have written half of its last one."""
    lines = []
    for each in text.splitlines():
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            line = json.loads(each.strip(b"\0"))
            if line.keys() >= _IN_EVERY_LINE and all(
                isinstance(value, int | float) for value in line.values()
            ):
                lines.append(line)
    return lines


def grouped(runs: Sequence[Run]) -> Groups:
    """By the user's labels, or else by the first settings that tell the groups apart."""
    settings = [
        {key: value for key, value in as_layer(run.config).values.items() if not key.startswith(_NOT_TELLING)}
        | {"env.id": lasting_name(run.config.env.id)}
        for run in runs
    ]
    distinct = [each for index, each in enumerate(settings) if each not in settings[:index]]
    keys: list[str] = []
    for key in ["env.id", "algorithm", *distinct[0]]:
        apart = [
            len({repr([each[name] for name in names]) for each in distinct}) for names in (keys, [*keys, key])
        ]
        keys += [key] * (apart[1] > apart[0])
    groups: Groups = {}
    for run, own in zip(runs, settings):
        words = [str(own[key]) if key in ("env.id", "algorithm") else f"{key} {own[key]}" for key in keys]
        label = ", ".join(words[:_MOST_IN_A_LABEL]) or (
            run.name if len(runs) == 1 else own["env.id"] or "all"
        )
        if len(words) > _MOST_IN_A_LABEL:
            label += f" (#{distinct.index(own) + 1})"
        groups.setdefault(run.label or label, []).append(run)
    return groups


def band(runs: Sequence[Run], metric: str, against: str) -> tuple[Array, Array] | None:
    """Common x, and y [runs, x]. Beyond its own ends, a run keeps its first and last values."""
    curves = [curve for run in runs if len((curve := run.series(metric, against))[0])]
    if not curves:
        return None
    x = np.unique(np.concatenate([each for each, _ in curves]))
    y = np.array([np.interp(x, *curve) for curve in curves])
    parts = np.array_split(np.arange(len(x)), min(len(x), _POINTS))  # long runs are averaged in stretches
    return np.array([x[part].mean() for part in parts]), np.stack([y[:, part].mean(1) for part in parts], 1)
