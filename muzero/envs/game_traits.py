"""What a little random play shows of a game for several players, which defaults then follow."""

import itertools
import time
from typing import NamedTuple

import numpy as np

from muzero.envs.game_env import GameEnv, settle_chance
from muzero.ops.boards import LAYOUTS, TURNS, action_places, turned_cells
from muzero.records import Array, GameTraits

_MOVES, _SECONDS = 400, 2.0
_CLEARLY_BETTER = 0.7  # of the error with no turn
_MOSTLY = 0.9


class _Move(NamedTuple):
    player: int
    board: Array  # as that player saw it before
    action: int


def find_traits(game: GameEnv) -> GameTraits:
    if game.spec.num_players == 1 or not any(games := _random_games(game)):
        return GameTraits()
    boards = np.array([move.board for moves in games for move in moves])
    has_counts = bool(((boards % 1 == 0).all(0) & (boards.max(0) > 2)).any())
    passes = [
        pair for moves in games for pair in itertools.pairwise(moves) if pair[0].player != pair[1].player
    ]
    geometry = _geometry(game, passes) if passes and game.spec.kind == "board" else (None, None)
    return GameTraits(len(boards) / len(games), has_counts, *geometry)


def _random_games(game: GameEnv) -> list[list[_Move]]:
    rng, games, deadline = np.random.default_rng(0), list[list[_Move]](), time.monotonic() + _SECONDS
    state = None
    for _ in range(_MOVES):
        if state is None or state.is_terminal():
            state = game.new_state()
            games.append([])
            settle_chance(state, rng)
        if not state.is_terminal():
            player, action = game.player(state), int(rng.choice(game.legal_actions(state)))
            games[-1].append(_Move(player, game.board(state, player), action))
            state.apply_action(action)
            settle_chance(state, rng)
        if time.monotonic() > deadline:
            break
    return games


def _geometry(game: GameEnv, passes: list[tuple[_Move, _Move]]) -> tuple[str | None, str | None]:
    """The layout of actions, and the board's turn.

    Apart from the move, the next board is the last one, turned, with its channels mixed. So the right turn is
    the one under which a linear map of the channels fits best, and what that leaves is where the move was.
    """
    height, width, channels = game.spec.shape
    before, after = (
        np.array([move.board for move in side], np.float64).reshape(len(side), -1, channels)
        for side in zip(*passes)
    )
    actions = np.array([move.action for move, _ in passes])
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
    return layout if share_in_place(layout) >= _MOSTLY else None, turn


def _unexplained(before: Array, after: Array) -> Array:
    """[moves, cells] the squared error of the best map from a cell's channels to its next ones."""
    inputs = np.pad(before.reshape(-1, before.shape[2]), [(0, 0), (0, 1)], constant_values=1)
    outputs = after.reshape(len(inputs), -1)
    mixing = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ outputs)[0]
    return np.square(inputs @ mixing - outputs).sum(1).reshape(after.shape[:2])
