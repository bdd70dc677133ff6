"""Where on a board actions act, and how a board turns. Cells are numbered row by row."""

import numpy as np

from muzero.records import Array

LAYOUTS = ("cells", "planes", "columns", "rows")
TURNS = ("upside-down", "mirrored", "half-turn", "transposed")
_MOST_SPARE_ACTIONS = 2  # such as a pass, which have no cell


def turned_cells(turn: str, height: int, width: int) -> Array | None:
    """[cells] the cell that each is read from. None if this board cannot turn so."""
    cells = np.arange(height * width).reshape(height, width)
    turned = dict(zip(TURNS, [cells[::-1], cells[:, ::-1], cells[::-1, ::-1], cells.T]))[turn]
    return turned.flatten() if turned.shape == cells.shape else None


def action_places(layout: str, actions: int, height: int, width: int) -> tuple[Array, Array] | None:
    """Each action's cells [A, n], or -1 for none, and its kind [A]. None if the layout does not fit."""
    cells = np.arange(height * width).reshape(height, width)
    groups = {"columns": cells.T, "rows": cells}.get(layout, cells.reshape(-1, 1))
    kinds, spare = divmod(actions, len(groups))
    if not kinds or spare > _MOST_SPARE_ACTIONS or (layout in ("columns", "rows") and kinds > 1):
        return None
    numbers = np.arange(actions - spare)
    group, kind = divmod(numbers, kinds) if layout == "cells" else divmod(numbers, len(groups))[::-1]
    return np.pad(groups[group], [(0, spare), (0, 0)], constant_values=-1), np.pad(kind, (0, spare))
