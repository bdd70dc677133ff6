"""The report's figures, as SVG text."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from muzero.monitoring.console import number
from muzero.records import Array
from muzero.report.runs import Groups, band

# Names stay text: no formulas are read from them, and the browser draws them.
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_AXES = {"env_steps": "env steps", "wall_seconds": "seconds"}


class Panel(NamedTuple):
    title: str
    metric: str
    against: str = "env_steps"
    beside: tuple[tuple[str, str], ...] = ()  # others' labels and metrics, drawn as thin lines


class Twig(NamedTuple):
    label: str
    weight: float  # its share of the root's visits
    children: list[Twig]


def as_svg(figure: Figure) -> str:
    file = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    text = file.getvalue()
    return text[text.index("<svg") :]


def curves(groups: Groups, panels: Sequence[Panel], columns: int) -> Figure | None:
    """Each group's mean, in a band from its lowest run to its highest, with their intervals if any."""
    found = {panel: [band(runs, panel.metric, panel.against) for runs in groups.values()] for panel in panels}
    if not (shown := [panel for panel in panels if any(found[panel])]):
        return None
    rows, handles = -(-len(shown) // columns), {}
    figure = Figure((10, rows * 6.4 / columns + 0.2 * (1 + len(groups) // 3)), layout="constrained")
    for place, panel in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place, title=panel.title, xlabel=_AXES[panel.against])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        for index, ((label, runs), curve) in enumerate(zip(groups.items(), found[panel])):
            if curve:
                (x, y), colour = curve, f"C{index % 10}"
                style = ["-", "--", ":"][index // 10 % 3]
                (line,) = axes.plot(x, y.mean(0), style, color=colour, marker="." if len(x) < 40 else "")
                bounds = [
                    band(runs, f"{panel.metric}_{end}", panel.against) or curve for end in ("low", "high")
                ]
                axes.fill_between(
                    x, bounds[0][1].min(0), bounds[1][1].max(0), color=colour, alpha=0.18, linewidth=0
                )
                handles[label[:80] + f" ({len(runs)} runs)" * (len(runs) > 1)] = line
        for label, metric in panel.beside:
            if curve := band([run for runs in groups.values() for run in runs], metric, panel.against):
                x, y = curve[0], curve[1].mean(0)
                axes.plot(x, y, "--", color="0.4", linewidth=1, marker="_" * (len(x) == 1))
                axes.annotate(label[:40], (x[-1], y[-1]), ha="right", va="bottom", color="0.3", fontsize=8)
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=min(len(handles), 3), frameon=False
    )
    return figure


def foresight(predicted: dict[str, Array], real: dict[str, Array]) -> Figure:
    """For each quantity: predictions [depth, T], NaN where there is none, beside what happened [T]."""
    figure = Figure((10, 2.8 * len(real)), layout="constrained")
    for (name, happened), (along, by_depth) in zip(
        real.items(), figure.subplots(len(real), 2, squeeze=False, width_ratios=[2, 1])
    ):
        depths = [depth for depth, row in enumerate(predicted[name]) if np.isfinite(row).any()]
        along.plot(happened, color="black", linewidth=2, label="what happened")
        for depth in dict.fromkeys([depths[0], depths[len(depths) // 2], depths[-1]]):
            along.plot(predicted[name][depth], linewidth=1, label=f"predicted at depth {depth}")
        along.set(title=name.capitalize(), xlabel="move")
        along.legend(frameon=False)
        shared = np.isfinite(predicted[name][depths[-1]])  # so that every depth is judged on the same moves
        errors = [np.abs(predicted[name][depth] - happened)[shared].mean() for depth in depths]
        by_depth.bar_label(by_depth.bar(depths, errors), list(map(number, errors)), fontsize=7)
        by_depth.set(
            title=f"Mean error in {name}",
            xlabel="unroll depth",
            xticks=depths,
            xlim=(depths[0] - 1, depths[-1] + 1),
        )
    return figure


def tree(root: Twig) -> Figure:
    """Left to right, a leaf to a line. An edge's width shows its visits."""
    figure, rows = Figure(), [0, 0]  # leaves so far, and the depth
    axes = figure.add_axes((0, 0, 1, 1))

    def draw(twig: Twig, depth: int) -> float:
        places = [draw(child, depth + 1) for child in twig.children]
        place = places[0] if places else rows[0]
        rows[:] = rows[0] + (not places), max(rows[1], depth)
        for child, end in zip(twig.children, places):
            axes.plot(
                [depth, depth + 0.5, depth + 0.5, depth + 1],
                [place, place, end, end],
                "C0",
                linewidth=0.5 + 5 * child.weight,
                zorder=1,
            )
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "0.6"}
        axes.text(depth, place, twig.label, ha="center", va="center", fontsize=8, bbox=box)
        return place

    draw(root, 0)
    axes.set(xlim=(-0.5, max(rows[1], 4) + 0.5), ylim=(rows[0] - 0.4, -0.6))
    axes.set_axis_off()
    figure.set_size_inches(10, 0.48 * rows[0] + 0.1)
    return figure


def styled() -> Any:
    return matplotlib.rc_context(STYLE)
