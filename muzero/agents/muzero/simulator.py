"""AlphaZero's transitions: the game's own, with its legal moves, its ends and its chance events."""

from typing import Any, NamedTuple

import numpy as np

from muzero.envs.game_env import GameEnv, after, chance_outcomes, settle_chance
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array, Line, Positions, SearchResult
from muzero.search import Exploration


class _Node(NamedTuple):
    state: Any  # None once the game is over
    player: int  # whose value the node holds: at a chance node, the last to move
    returns: Any
    outcomes: Any = None  # at a chance node, the one that each edge stands for


class Simulator:
    def __init__(self, game: GameEnv, model: Any, discount: float) -> None:
        self._game, self._model, self._discount = game, model, discount
        self._actions = game.spec.num_actions
        self.width = max(self._actions, game.spec.chance_outcomes)
        self._rng = np.random.default_rng(0)
        self._start = self._rng.bit_generator.state

    def root(self, positions: Positions, explore: Exploration | None) -> tuple[Array, Array]:
        assert positions.states is not None
        game = self._game
        states = [self._game.follow(each) if isinstance(each, Line) else each for each in positions.states]
        self._nodes = [
            [
                _Node(None, 0, None)
                if state.is_terminal()
                else _Node(state, game.player(state), game.returns(state))
            ]
            for state in states
        ]
        self._explore, self._rng.bit_generator.state = explore, self._start
        spare = [(0, 0), (0, self.width - self._actions)]
        return np.pad(self._model.initial(positions), spare), np.pad(positions.legal, spare)

    def expand(self, parents: Array, edges: Array, node: int) -> Array:
        outputs = np.zeros((len(parents), LOGITS + self.width + 1), np.float32)
        outputs[:, LOGITS + 1 : -1] = -np.inf  # an ended game keeps one edge, which leads to its end again
        rows, leaves, guessed, rewards, discounts = [], [], [], [], []
        for row, (nodes, parent, edge) in enumerate(zip(self._nodes, parents.tolist(), edges.tolist())):
            state, mover, before, outcomes = nodes[parent]
            if state is None:
                nodes.append(nodes[parent])
                rewards.append(0.0)
                discounts.append(0.0)
                continue
            state = after(state, edge if outcomes is None else outcomes[edge])
            returns = self._game.returns(state)
            rewards.append(returns[mover] - before[mover])
            if state.is_terminal():
                nodes.append(_Node(None, mover, returns))
                discounts.append(0.0)
            elif state.is_chance_node():
                nodes.append(_Node(state, mover, returns))
                discounts.append(1.0)
                guessed.append(row)
            else:
                player = self._game.player(state)
                nodes.append(_Node(state, player, returns))
                discounts.append(self._discount if player == mover else -self._discount)
                rows.append(row)
                leaves.append(state)
        outputs[:, REWARD], outputs[:, DISCOUNT] = rewards, discounts
        if rows:
            predicted, legal = self._predict(leaves)
            outputs[rows, VALUE] = predicted[:, VALUE]
            outputs[rows, LOGITS : LOGITS + self._actions] = np.where(legal, predicted[:, LOGITS:], -np.inf)
        if guessed:
            self._fill_chance_nodes(outputs, guessed)
        return outputs

    def in_actions(self, result: SearchResult) -> SearchResult:
        return result._replace(
            policy=result.policy[:, : self._actions], visits=result.visits[:, : self._actions]
        )

    def _fill_chance_nodes(self, outputs: Array, rows: list[int]) -> None:
        """The network knows only positions that call for a move, so one outcome gives the first value."""
        open_rows, leaves, discounts = [], [], []
        rng = self._explore.rng if self._explore else self._rng
        outputs[rows, LOGITS], outputs[rows, -1] = -np.inf, 1
        for row in rows:
            state, mover, before, _ = node = self._nodes[row][-1]
            outcomes, chances = chance_outcomes(state)
            if len(outcomes) > self.width:  # a fair sample stands for them all
                drawn = rng.choice(len(outcomes), self.width, p=np.divide(chances, sum(chances)))
                outcomes, chances = tuple(outcomes[index] for index in drawn), (1.0,) * self.width
            self._nodes[row][-1] = node._replace(outcomes=outcomes)
            outputs[row, LOGITS : LOGITS + len(chances)] = np.log(chances)
            state = state.clone()
            settle_chance(state, rng)
            outputs[row, VALUE] = self._game.returns(state)[mover] - before[mover]
            if not state.is_terminal():
                open_rows.append(row)
                leaves.append(state)
                discounts.append(self._discount if self._game.player(state) == mover else -self._discount)
        if leaves:
            outputs[open_rows, VALUE] += discounts * self._predict(leaves)[0][:, VALUE]

    def _predict(self, states: list[Any]) -> tuple[Array, Array]:
        positions = self._game.positions(states)
        return self._model.initial(positions), positions.legal
