"""Plot evaluation returns from folders of runs that learning.py kept.

python benchmarks/curves.py docs/curves.png kept/cartpole kept/lunarlander          # a panel each
python benchmarks/curves.py versus.png --together kept/lunarlander*   # by steps and time
"""

import argparse
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from muzero.api.reporting import read_run
from muzero.report import plots
from muzero.report.runs import Run, grouped

COLUMNS = 3
RETURN = "evaluation/mean_return"


def runs_in(folder: Path) -> list[Run]:
    return [read_run(str(path)) for path in sorted(folder.glob("seed-*"))]


def apart(folders: list[Path]) -> Figure:
    rows = -(-len(folders) // COLUMNS)
    figure = Figure((3 * COLUMNS, 2.3 * rows), layout="constrained")
    for place, folder in enumerate(folders, 1):
        axes = figure.add_subplot(rows, COLUMNS, place, title=folder.name, xlabel="seconds")
        for run in runs_in(folder):
            axes.plot(*run.series(RETURN, "wall_seconds"), ".-")
        axes.set_xlim(left=0)
    figure.supylabel("mean return; a line for each seed")
    return figure


def together(folders: list[Path]) -> Figure:
    groups = grouped([run for folder in folders for run in runs_in(folder)])
    panels = [plots.Panel("Evaluation return", RETURN, against) for against in ("env_steps", "wall_seconds")]
    figure = plots.curves(groups, panels, 2)
    figure.axes[0].set_xscale("log")
    figure.axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    for axes in figure.axes:
        axes.set_ylim(bottom=max(axes.get_ylim()[0], -400), top=300)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--together", action="store_true")
    options = parser.parse_args()
    with plots.styled():
        (together if options.together else apart)(options.folders).savefig(options.out, dpi=90)


if __name__ == "__main__":
    main()
