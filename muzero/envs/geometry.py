"""What random play shows of a game's board: how it turns between players, and where each action acts.

Apart from the move, the next board is the last one, turned, with its channels mixed. So the right turn is the
one under which a linear map of the channels fits best, and what it leaves unexplained is where the move was.
"""

import time
from typing import NamedTuple

import numpy as np

from muzero.envs.game_env import GameEnv, settle_chance
from muzero.ops.boards import LAYOUTS, TURNS, action_places, turned_cells
from muzero.records import Array

_MOVES, _SECONDS = 300, 2.0
_CLEARLY_BETTER = 0.7  # of the error with no turn
_MOSTLY = 0.9


class Geometry(NamedTuple):
    action_layout: str | None = None
    board_turn: str | None = None


def find_geometry(game: GameEnv) -> Geometry:
    if game.spec.kind != "board" or game.spec.num_players == 1 or not (moves := _passing_moves(game)):
        return Geometry()
    height, width, channels = game.spec.shape
    before, actions, after = map(np.array, zip(*moves))
    before, after = (each.reshape(len(moves), -1, channels).astype(np.float64) for each in (before, after))
    turn, changes = None, _unexplained(before, after)
    bar = _CLEARLY_BETTER * changes.sum()
    for name in TURNS:  # each is its own inverse
        if (cells := turned_cells(name, height, width)) is not None:
            errors = _unexplained(before, after[:, cells])
            if errors.sum() < bar:
                turn, changes, bar = name, errors, errors.sum()
    changed = changes > changes.max(1, keepdims=True) / 5

    def share_in_place(layout: str) -> float:
        if not (places := action_places(layout, game.spec.num_actions, height, width)):
            return 0.0
        cells = places[0][actions]
        hits = np.take_along_axis(changed, cells, 1).any(1)[cells[:, 0] >= 0]
        return hits.sum() / max(len(hits), 1)

    layout = max(LAYOUTS, key=share_in_place)
    return Geometry(layout if share_in_place(layout) >= _MOSTLY else None, turn)


def _passing_moves(game: GameEnv) -> list[tuple[Array, int, Array]]:
    """Those after which another player is to move, between the boards that each saw."""
    rng, moves, deadline = (
        np.random.default_rng(0),
        list[tuple[Array, int, Array]](),
        time.monotonic() + _SECONDS,
    )
    state, last = None, None
    for _ in range(2 * _MOVES):
        if state is None or state.is_terminal():
            state, last = game.new_state(), None
        settle_chance(state, rng)
        if state.is_terminal():
            continue
        player = game.player(state)
        board, action = game.board(state, player), int(rng.choice(game.legal_actions(state)))
        if last and last[0] != player:
            moves.append((last[1], last[2], board))
        if len(moves) == _MOVES or time.monotonic() > deadline:
            break
        last = player, board, action
        state.apply_action(action)
    return moves


def _unexplained(before: Array, after: Array) -> Array:
    """[moves, cells] the squared error of the best map from a cell's channels to its next ones."""
    inputs = np.pad(before.reshape(-1, before.shape[2]), [(0, 0), (0, 1)], constant_values=1)
    outputs = after.reshape(len(inputs), -1)
    mixing = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ outputs)[0]
    return np.square(inputs @ mixing - outputs).sum(1).reshape(after.shape[:2])
