"""The network's evaluations of a game's positions, each made once.

Search meets a position again by another order of moves, in the subtree that the next move keeps, and in other
games.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from muzero.envs.game_env import GameEnv
from muzero.records import LOGITS, Array

_MOST_BYTES, _MOST_ROWS = 1 << 25, 1 << 18
_STALENESS = 0.02  # the share of all updates so far by which an evaluation may be out of date


class Evaluations:
    def __init__(self, game: GameEnv, model: Any, reuses: bool) -> None:
        self._game, self._model = game, model
        columns = LOGITS + game.spec.num_actions + 3 * game.spec.seats
        self._table = np.empty((min(_MOST_BYTES // (4 * columns), _MOST_ROWS) * reuses, columns), np.float32)
        self._rows: dict[int, int] = {}  # by a position's hash
        self._oldest_step = 0

    def note_weights(self, step: int) -> None:
        if not self._oldest_step < step < (1 + _STALENESS) * self._oldest_step:
            self._rows, self._oldest_step = {}, step

    def of(self, states: Sequence[Any], players: Sequence[int]) -> Array:
        """The model's outputs, with -inf for illegal actions."""
        game = self._game
        if len(self._rows) + len(states) > len(self._table):
            self._rows = {}
        if len(states) > len(self._table):
            self._table = np.empty((len(states), self._table.shape[1]), np.float32)
        rows, known, found, fresh = self._rows, len(self._rows), [], list[Any]()
        try:
            for position in zip(map(game.sight, states, players), players, map(game.legal_actions, states)):
                row = rows.setdefault(hash((position[0], position[1], *position[2])), len(rows))
                if row == known + len(fresh):
                    fresh.append(position)
                found.append(row)
            if fresh:
                positions = game.seen_positions(*zip(*fresh))
                outputs = self._model.initial(positions)
                outputs[:, LOGITS : LOGITS + game.spec.num_actions][~positions.legal] = -np.inf
                self._table[known : len(rows)] = outputs
        except BaseException:  # some rows were never filled
            self._rows = {}
            raise
        return self._table[found]
