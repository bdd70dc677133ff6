"""The base class for a user's own game."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

Symmetry = tuple[Sequence[int], Sequence[int]]


class Game(ABC):
    """A position in a turn-based game, for any number of players. A new one is the start.

    The methods are named as on OpenSpiel's states, so its bots can play the game too.
    """

    num_actions: int
    max_return: float | None = None  # the most that a player can win; None: found by random play
    perfect_information: bool | None = None  # whether the players know the whole position; None: tested

    @abstractmethod
    def observation(self) -> ArrayLike:
        """The position as the player to move sees it: a vector, or a board with channels first or last."""

    @abstractmethod
    def current_player(self) -> int:
        """From 0. Players may move in any order, and twice running."""

    @abstractmethod
    def legal_actions(self) -> Sequence[int]: ...

    @abstractmethod
    def apply_action(self, action: int) -> None: ...

    @abstractmethod
    def is_terminal(self) -> bool: ...

    @abstractmethod
    def returns(self) -> Sequence[float]:
        """What each player has won so far. Its length is the number of players."""

    def symmetries(self) -> Sequence[Symmetry]:
        """Ways to turn the board that leave the rules alone, the identity aside.

        Each is (the cell that each cell is read from, the action that each action is read from).
        """
        return ()

    def clone(self) -> Self:
        return copy.deepcopy(self)

    def is_chance_node(self) -> bool:
        """Whether chance moves next. `apply_action` then gets one of the `chance_outcomes`."""
        return False

    def chance_outcomes(self) -> Sequence[tuple[Any, float]]:
        """Each outcome, which must be hashable, with its probability."""
        return ()
