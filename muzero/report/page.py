"""report.html. All text passes through `tag`, which escapes it."""

import base64
import html
import itertools
import re
import statistics
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from muzero.monitoring.text import clock, describe_best, describe_rating, number
from muzero.report import plots, tables
from muzero.report.atari import human_normalised
from muzero.report.plots import Panel
from muzero.report.runs import Groups, Run, grouped

_HEAD = """<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width"><title>muzero report</title><style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em }
body { color: #222; background: #fff }
td { overflow-wrap: break-word }
h1, h2, td:nth-child(-n+2), li { overflow-wrap: anywhere }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ddd }
svg { width: 100%; height: auto } img { max-width: 100%; border: 1px solid #ddd }
table { border-collapse: collapse; width: 100% }
td, th { text-align: left; padding: .2em .8em .2em 0; border-bottom: 1px solid #eee }
li { background: #fff4dd; margin: .3em 0; padding: .4em .8em } ul { list-style: none; padding: 0 }
section { display: flex; flex-wrap: wrap; gap: .6em; max-height: 45em; overflow: auto }
pre { margin: 0; padding: .5em; background: #f4f4f4; line-height: 1.15 }
</style>"""
FILE_NAMES = (
    r"(runs|groups|curves|human-normalised)\.csv|"
    r"(return|strength|losses|throughput|episode-statistics|observations|search-tree|predictions)(-\d)?\.svg"
)
_AGAINST = ("env_steps", "wall_seconds")
_BASELINE = "evaluation/baseline/"
_RETURNS = [
    Panel(title, metric, against)
    for title, metric in [
        ("Evaluation", "evaluation/mean_return"),
        ("Self-play, with exploration", "self_play/return"),
    ]
    for against in _AGAINST
]
_THROUGHPUT = [
    Panel("Env steps a second", "self_play/steps_per_second", "wall_seconds"),
    Panel("Updates a second", "learner/updates_per_second", "wall_seconds"),
    Panel("Share of time the learner works", "learner/busy", "wall_seconds"),
]


class Markup(str):
    """Text that is HTML already."""


class Drawing(Markup):
    """A figure, as SVG."""

    name: str


def tag(name: str, *parts: object) -> Markup:
    inside = "".join(part if isinstance(part, Markup) else html.escape(str(part)) for part in parts)
    return Markup(f"<{name}>{inside}</{name}>")


def drawing(name: str, figure: plots.Figure | None) -> Markup:
    if not figure:
        return tag("p", "Nothing has been logged yet.")
    svg = Drawing(plots.as_svg(figure))
    svg.name = name
    return svg


def animation(gif: bytes) -> Markup:
    return Markup(f'<img alt="An episode" src="data:image/gif;base64,{base64.b64encode(gif).decode()}">')


class Page(NamedTuple):
    text: str
    files: dict[str, str]  # its tables and figures, by their files' names


def render(
    runs: Sequence[Run], findings: Sequence[tuple[str, str]], episode_reports: Iterable[Markup]
) -> Page:
    """`findings` are troubles, each with its run's name."""
    groups = grouped(runs)
    logged = dict.fromkeys(name for run in runs for line in run.lines for name in line)
    losses = [
        Panel(name[8:].replace("_", " ").capitalize(), name) for name in logged if name.endswith("_loss")
    ]
    losses.append(Panel("Policy entropy", "self_play/policy_entropy"))
    infos = [Panel(name.removeprefix("self_play/info/"), name) for name in logged if "/info/" in name]
    parts = [
        tag("h1", runs[0].name if len(runs) == 1 else f"{len(runs)} runs"),
        _overview(runs),
        *(_comparison(tables.of_groups(groups)) if len(runs) > 1 else []),
        *_against_humans(humans := _human_scores(runs)),
        *_strength(groups, logged),
        tag("h2", "Troubles"),
    ]
    items = [tag("li", tag("b", name, ": ") if len(runs) > 1 else "", text) for name, text in findings]
    parts.append(tag("ul", *items) if items else tag("p", "The metrics show none of the known troubles."))
    note = "Seeds of the same settings share a line, their mean, in a band that is its 95% interval."
    parts += [tag("h2", "Return"), *[tag("p", note)] * (len(groups) < len(runs))]
    baselines = tuple((name.removeprefix(_BASELINE), name) for name in logged if name.startswith(_BASELINE))
    returns = [each._replace(beside=baselines) if each.title == "Evaluation" else each for each in _RETURNS]
    parts.append(drawing("return", plots.curves(groups, returns, 2)))
    for title, panels in [
        ("Losses", losses),
        ("Throughput", _THROUGHPUT),
        ("Episode statistics", infos),
    ]:
        parts += [tag("h2", title), drawing(title, plots.curves(groups, panels, 3))] if panels else []
    parts += episode_reports
    by_name = {
        "runs": tables.of_runs(groups),
        "groups": tables.of_groups(groups),
        "curves": tables.of_curves(groups),
    }
    files = {
        f"{name}.csv": tables.as_csv(rows)
        for name, rows in (by_name | {"human-normalised": humans}).items()
        if rows
    }
    for svg in (part for part in parts if isinstance(part, Drawing)):
        stem = svg.name.lower().replace(" ", "-")
        names = (f"{stem}{f'-{count}' * (count > 1)}.svg" for count in itertools.count(1))
        files[next(name for name in names if name not in files)] = svg
    return Page("\n".join([_HEAD, *parts]), files)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> Markup:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    return tag("table", tag("tr", *(tag("th", cell) for cell in header)), *lines)


def _comparison(groups: tables.Table) -> list[Markup]:
    rows = [
        (
            row["label"],
            row["runs"],
            "none" if row["mean_return"] is None else number(row["mean_return"]),
            f"{number(row['low'])} to {number(row['high'])}, over {row['interval_over']}"
            if row["interval_over"]
            else "",
        )
        for row in groups
    ]
    note = "An interval over one run's episodes says nothing of how another seed would do."
    return [
        tag("h2", "Comparison"),
        _table(["Group", "Runs", "Mean best return", "95% interval"], rows),
        tag("p", note),
    ]


def _strength(groups: Groups, logged: Collection[str]) -> list[Markup]:
    if "evaluation/elo" not in logged:
        return []
    opponents = [(found[1], name) for name in logged if (found := re.fullmatch("evaluation/(.+)/elo", name))]
    panels = [Panel("Elo", "evaluation/elo", against, tuple(opponents)) for against in _AGAINST]
    note = (
        "From games against the fixed opponents and against earlier weights, with 95% intervals. Random play "
        "has 0. Each run has a scale of its own, so to compare two, play one against the other."
    )
    return [tag("h2", "Strength"), tag("p", note), drawing("strength", plots.curves(groups, panels, 2))]


def _human_scores(runs: Sequence[Run]) -> tables.Table:
    games = human_normalised(runs)
    rows = [(*key, statistics.fmean(scores)) for key, scores in games.items()]
    for algorithm in dict.fromkeys(algorithm for _, algorithm in games):
        if len(means := [score for _, each, score in rows if each == algorithm]) > 1:
            rows += [
                ("Mean", algorithm, statistics.fmean(means)),
                ("Median", algorithm, statistics.median(means)),
            ]
    return [dict(zip(("game", "algorithm", "score"), row)) for row in rows]


def _against_humans(scores: tables.Table) -> list[Markup]:
    table = _table(
        ["Game", "Algorithm", "Score"],
        [(row["game"], row["algorithm"], f"{row['score']:.3f}") for row in scores],
    )
    note = "0 is random play, and 1 a professional tester's, both with no sticky actions (Wang et al. 2016)."
    return [tag("h2", "Human-normalised scores"), tag("p", note), table] if scores else []


def _overview(runs: Sequence[Run]) -> Markup:
    header = ["Run", "Env", "Algorithm", "Seed", "Status", "Env steps", "Time", "Best return"]
    header += ["Best weights"] * any(run.summary.get("best_elo") for run in runs)
    rows = []
    for run in runs:
        newest = max([run.summary, *run.lines[-1:]], key=lambda each: each.get("wall_seconds", 0))
        cells = [
            run.name,
            run.config.env.id,
            run.config.algorithm,
            run.config.seed,
            run.summary.get("status", "unknown"),
        ]
        cells += [
            f"{newest.get('env_steps', 0):,}",
            clock(newest.get("wall_seconds", 0)),
            describe_best(run.summary),
            *([describe_rating(**rating)] if (rating := run.summary.get("best_elo")) else []),
        ]
        rows.append(cells)
    return _table(header, rows)
