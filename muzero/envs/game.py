"""The base class for a user's own game."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

from numpy.typing import ArrayLike

Symmetry = tuple[Sequence[int], Sequence[int]]


class Game(ABC):
    """A position in a two-player, zero-sum, turn-based game. The constructor gives the first one.

    The methods are named as on OpenSpiel's states, so its bots can play the game too.
    """

    num_actions: int
    max_return: float = 1.0  # the most that a player can win

    @abstractmethod
    def observation(self) -> ArrayLike:
        """The position as the player to move sees it: a vector, or [height, width, channels]."""

    @abstractmethod
    def current_player(self) -> int:
        """0 or 1. A player may move twice running."""

    @abstractmethod
    def legal_actions(self) -> Sequence[int]: ...

    @abstractmethod
    def apply_action(self, action: int) -> None: ...

    @abstractmethod
    def is_terminal(self) -> bool: ...

    @abstractmethod
    def returns(self) -> Sequence[float]:
        """What each of the two players has won so far."""

    def symmetries(self) -> Sequence[Symmetry]:
        """Ways to turn the board that leave the rules alone, the identity aside.

        Each is (the cell that each cell is read from, the action that each action is read from).
        """
        return ()

    def clone(self) -> Self:
        return copy.deepcopy(self)

    def is_chance_node(self) -> bool:
        return False
