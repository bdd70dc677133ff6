"""A two-player game of your own.

    muzero train --env examples/stones.py:Stones --evaluation.opponents perfect --target-return -0.3

Players take one to three stones from a heap, and whoever takes the last one wins. A player who
leaves a multiple of five moves again.
"""

import numpy as np

import muzero


class Stones(muzero.Game):
    num_actions = 3  # action a takes a + 1 stones

    def __init__(self, stones: int = 13) -> None:
        self.size = self.stones = stones
        self.player = 0

    def __str__(self) -> str:  # for `muzero play`, as is the next
        return "o " * self.stones + f"({self.stones} left)"

    def action_to_string(self, action: int) -> str:
        return f"take {action + 1}"

    def observation(self) -> np.ndarray:
        return np.arange(self.size + 1) == self.stones

    def current_player(self) -> int:
        return self.player

    def legal_actions(self) -> list[int]:
        return list(range(min(self.stones, 3)))

    def apply_action(self, action: int) -> None:
        self.stones -= action + 1
        if self.stones % 5:
            self.player = 1 - self.player

    def is_terminal(self) -> bool:
        return self.stones == 0

    def returns(self) -> list[float]:
        if self.stones:
            return [0, 0]
        return [1, -1] if self.player == 0 else [-1, 1]  # zero is a multiple of five: the turn stayed
