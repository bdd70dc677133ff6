"""The report's figures, as SVG text."""

import io
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from muzero.monitoring.text import number
from muzero.ops.intervals import mean_interval
from muzero.ops.robust_range import without_early_outliers
from muzero.records import Array
from muzero.report.runs import Groups, Run, band

# Names stay text: no formulas are read from them, and the browser draws them.
STYLE: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MARGIN = 0.1
_MOST_LINES = 16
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
    """Each group's mean, with its 95% interval across runs; or a lone run's own interval, if it has one."""
    found = {panel: [band(runs, panel.metric, panel.against) for runs in groups.values()] for panel in panels}
    if not (shown := [panel for panel in panels if any(found[panel])]):
        return None
    rows, handles = -(-len(shown) // columns), {}
    figure = Figure((10, rows * 6.4 / columns + 0.2 * (1 + len(groups) // 3)), layout="constrained")
    for place, panel in enumerate(shown, 1):
        is_logged = panel.against == "env_steps" and any(runs[0].config.offline for runs in groups.values())
        unit = "steps (offline: logged ones)" if is_logged else _AXES[panel.against]
        axes = figure.add_subplot(rows, columns, place, title=panel.title, xlabel=unit)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.25)
        for index, ((label, runs), curve) in enumerate(zip(groups.items(), found[panel])):
            if curve:
                (x, y), colour = curve, f"C{index % 10}"
                style = ["-", "--", ":"][index // 10 % 3]
                (line,) = axes.plot(x, y.mean(0), style, color=colour, marker="." if len(x) < 40 else "")
                low, high = _interval(runs, panel, curve)
                axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
                handles[label[:80] + f" ({len(runs)} runs)" * (len(runs) > 1)] = line
        for label, metric in panel.beside:
            if curve := band([run for runs in groups.values() for run in runs], metric, panel.against):
                x, y = curve[0], curve[1].mean(0)
                axes.plot(x, y, "--", color="0.4", linewidth=1, marker="_" * (len(x) == 1))
                axes.annotate(label[:40], (x[-1], y[-1]), ha="right", va="bottom", color="0.3", fontsize=8)
        _fit_to_curves(axes, panel, [run for runs in groups.values() for run in runs])
    figure.legend(
        handles.values(), handles, loc="outside lower center", ncols=min(len(handles), 3), frameon=False
    )
    return figure


def _interval(runs: Sequence[Run], panel: Panel, curve: tuple[Array, Array]) -> list[Array]:
    if len(curve[1]) > 1:
        return list(np.array([mean_interval(column.tolist()) for column in curve[1].T]).T)
    return [(band(runs, f"{panel.metric}_{end}", panel.against) or curve)[1][0] for end in ("low", "high")]


def _fit_to_curves(axes: Any, panel: Panel, runs: Sequence[Run]) -> None:
    """An early outlier, or the wide interval of two seeds, would otherwise flatten all else."""
    metrics = (
        panel.metric,
        f"{panel.metric}_low",
        f"{panel.metric}_high",
        *(metric for _, metric in panel.beside),
    )
    found = [
        y[np.isfinite(y)].tolist() for run in runs for metric in metrics for _, y in [run.series(metric)]
    ]
    if not any(found):
        return
    low, high = without_early_outliers(found)
    if low == high:
        return
    margin, (bottom, top) = _MARGIN * (high - low), axes.get_ylim()
    axes.set_ylim(max(bottom, low - margin), min(top, high + margin))
    least, most = min(map(min, filter(None, found))), max(map(max, filter(None, found)))
    for value, is_outside, height, side in [
        (least, least < low, 0.02, "bottom"),
        (most, most > high, 0.98, "top"),
    ]:
        if is_outside:
            axes.text(
                0.98, height, f"off the scale: {number(value)}", transform=axes.transAxes, ha="right", va=side
            )


def observations(features: Array) -> Figure:
    """An episode's [T, features]: a line for each of a few, and otherwise one picture of them all."""
    count = features.shape[1]
    if count > _MOST_LINES:
        figure = Figure((10, 3.5), layout="constrained")
        axes = figure.add_subplot(xlabel="move", ylabel="feature")
        figure.colorbar(axes.imshow(features.T, aspect="auto", interpolation="nearest"))
        return figure
    columns = min(count, 4)
    rows = -(-count // columns)
    figure = Figure((10, 1.8 * rows), layout="constrained")
    for place, values in enumerate(features.T):
        axes = figure.add_subplot(rows, columns, place + 1, title=f"Feature {place}", xlabel="move")
        axes.plot(np.arange(1, len(values) + 1), values, linewidth=1)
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
