"""Small games whose answers are known."""

import functools

import numpy as np

import muzero


class Maze(muzero.Game):
    """A random tree. Any player may move next, or chance, and each move pays each player something."""

    num_actions = 3
    perfect_information = True

    def __init__(self, seed=0, players=3, depth=3, chance=0.25, is_zero_sum=False):
        self.rules, self.path, self.earned = (
            (seed, players, depth, chance, is_zero_sum),
            (),
            np.zeros(players),
        )

    def observation(self):
        return np.eye(4)[[*self.path, *[3] * (self.rules[2] - len(self.path))]].ravel()

    def current_player(self):
        return _node(self.rules, self.path)[0]

    def legal_actions(self):
        return list(range(len(_node(self.rules, self.path)[2])))

    def is_chance_node(self):
        return not self.is_terminal() and self.current_player() < 0

    def chance_outcomes(self):
        return list(enumerate(_node(self.rules, self.path)[2]))

    def apply_action(self, action):
        self.path += (action,)
        self.earned = self.earned + _node(self.rules, self.path)[1]

    def is_terminal(self):
        return len(self.path) == self.rules[2]

    def returns(self):
        return self.earned


@functools.cache
def _node(rules, path):
    """Who moves, what arriving pays, and the odds of each branch."""
    seed, players, _, chance, is_zero_sum = rules
    rng = np.random.default_rng([seed, len(path), *path])
    mover, pay = (
        -1 if path and rng.random() < chance else int(rng.integers(players)),
        rng.normal(size=players),
    )
    return mover, pay - is_zero_sum * pay.mean(), rng.dirichlet([3] * rng.integers(2, 4))


def exact_gains(state):
    """What each player has yet to win, if each does what is best for them; and the mover's by action."""
    if state.is_terminal():
        return np.zeros(len(state.returns())), None
    gains = []
    for action in state.legal_actions():
        (child := state.clone()).apply_action(action)
        gains.append(np.subtract(child.returns(), state.returns()) + exact_gains(child)[0])
    if state.is_chance_node():
        return np.array([odds for _, odds in state.chance_outcomes()]) @ gains, None
    own = np.array(gains)[:, state.current_player()]
    return np.mean(gains, 0, where=(own == own.max())[:, None]), own


class Pile(muzero.Game):
    """Players take one to three stones in turn. Whoever takes the last wins a point from each of the rest."""

    num_actions = 3

    def __init__(self, stones=10, players=3):
        self.size, self.left, self.players, self.turn = stones, stones, players, 0

    def __str__(self):
        return f"{self.left} left"

    def action_to_string(self, action):
        return f"take {action + 1}"

    def observation(self):
        return np.arange(self.size + 1) == self.left

    def current_player(self):
        return self.turn % self.players

    def legal_actions(self):
        return list(range(min(3, self.left)))

    def apply_action(self, action):
        self.left, self.turn = self.left - action - 1, self.turn + 1

    def is_terminal(self):
        return not self.left

    def returns(self):
        return self.is_terminal() * (
            self.players * (np.arange(self.players) == (self.turn - 1) % self.players) - 1
        )


class Duel(Pile):
    def __init__(self, stones=10):
        super().__init__(stones, 2)


def modulo_four(state):
    """Perfect at a Duel."""
    return max(state.left % 4 - 1, 0)


def meddler(state):
    action = modulo_four(state)
    state.apply_action(action)
    return action


def cheat(state):
    return 7


class Trust(muzero.Game):
    """The first player keeps 1 each, or hands on. The second then takes `temptation`, or gives 3 each."""

    num_actions = 2

    def __init__(self, temptation=2):
        self.moves, self.temptation = (), temptation

    def observation(self):
        return [len(self.moves)]

    def current_player(self):
        return len(self.moves) % 2

    def legal_actions(self):
        return [0, 1]

    def apply_action(self, action):
        self.moves += (action,)

    def is_terminal(self):
        return self.moves not in [(), (1,)]

    def returns(self):
        return {(0,): [1, 1], (1, 0): [0, self.temptation], (1, 1): [3, 3]}.get(self.moves, [0, 0])


class Pawns(muzero.Game):
    """Pawns step forward on 5x6, which is shown from the mover's side. The first to arrive wins."""

    num_actions = 60
    turn = staticmethod(np.flipud)

    def __init__(self, by_plane=False):
        self.board, self.player, self.by_plane = np.zeros((5, 6), int), 0, by_plane
        self.board[0], self.board[-1] = 1, -1

    def observation(self):
        return np.stack([self.board == 1, self.board == -1], -1)

    def current_player(self):
        return self.player

    def legal_actions(self):
        cells = np.flatnonzero(self.board == 1)
        return [30 * kind + cell if self.by_plane else 2 * cell + kind for cell in cells for kind in (0, 1)]

    def apply_action(self, action):
        cell, kind = divmod(action, 30)[::-1] if self.by_plane else divmod(action, 2)
        row, column = divmod(cell, 6)
        self.board[row, column], self.board[row + 1, (column + kind) % 6] = 0, 1
        self.board, self.player = -self.turn(self.board), 1 - self.player

    def is_terminal(self):
        return (self.board[0] == -1).any() or not (self.board == 1).any()

    def returns(self):
        return self.is_terminal() * np.roll([-1, 1], self.player)


class FacingPawns(Pawns):
    turn = staticmethod(np.flip)
