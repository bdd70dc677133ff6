"""Plot evaluation returns against time, one panel for each folder of runs that learning.py kept.

python benchmarks/curves.py docs/curves.png kept/cartpole kept/lunarlander
"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

COLUMNS = 3


def main(out: Path, *folders: Path) -> None:
    rows = -(-len(folders) // COLUMNS)
    figure = pyplot.figure(figsize=(4 * COLUMNS, 3 * rows), layout="constrained")
    for index, folder in enumerate(folders, 1):
        axes = figure.add_subplot(
            rows, COLUMNS, index, title=folder.name, xlabel="minutes", ylabel="mean return"
        )
        for path in sorted(folder.glob("*/metrics.jsonl")):
            lines = [
                line
                for line in map(json.loads, path.read_text().splitlines())
                if "evaluation/mean_return" in line
            ]
            minutes = [line["wall_seconds"] / 60 for line in lines]
            axes.plot(
                minutes, [line["evaluation/mean_return"] for line in lines], ".-", label=path.parent.name
            )
        axes.set_xlim(left=0)
        axes.legend(fontsize="small")
    figure.savefig(out, dpi=80)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
