"""AlphaZero's transitions: the game's own, with its legal moves, its ends and its chance events."""

from typing import Any

import numpy as np

from muzero.agents.muzero.evaluations import Evaluations
from muzero.config import Config
from muzero.envs.game_env import GameEnv, chance_outcomes, settle_chance
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array, Line, Positions, SearchResult
from muzero.search import Exploration
from muzero.search.tree import CEILING, FLOOR, IS_CHANCE

# The state, or None once the game is over; whose value the node holds, which at a chance node is the last to
# move; the returns so far; and at a chance node, the outcome that each edge stands for.
type _Node = tuple[Any, int, Any, Any]


class Simulator:
    def __init__(self, game: GameEnv, model: Any, config: Config) -> None:
        self._game, self._discount, self._proves = game, config.learner.discount, config.search.proofs
        self.evaluations = Evaluations(game, model, config.search.reuse)
        self._model, self._actions, self._seats = model, game.spec.num_actions, game.spec.seats
        self.width = max(self._actions, game.spec.chance_outcomes)
        self._marks = LOGITS + self.width + 3 * self._seats  # where tree.py's last columns begin
        self._least, self._most = game.sure_bounds
        self._rng = np.random.default_rng(0)
        self._start = self._rng.bit_generator.state

    def root(self, positions: Positions, explore: Exploration | None) -> tuple[Array, Array]:
        assert positions.states is not None
        game = self._game
        states = [game.follow(each) if isinstance(each, Line) else each for each in positions.states]
        roots: list[_Node] = [
            (None, 0, game.returns(state), None)
            if state.is_terminal()
            else (state, game.player(state), game.returns(state), None)
            for state in states
        ]
        self._nodes = {0: roots}
        self._explore, self._rng.bit_generator.state = explore, self._start
        outputs = self._blank(roots)
        outputs[:, LOGITS : LOGITS + self.width] = 0
        self._fill(outputs, slice(None), self._model.initial(positions))
        return outputs, np.pad(positions.legal, [(0, 0), (0, self.width - self._actions)])

    def expand(self, parents: Array, edges: Array, node: int) -> Array:
        returns_of, player_of, earlier = self._game.returns, self._game.player, self._nodes
        origins = [earlier[parent][row] for row, parent in enumerate(parents.tolist())]
        nodes, deciding, leaves, players, guessed = list(origins), [], [], [], []
        for row, edge in enumerate(edges.tolist()):
            state, mover, _, outcomes = origins[row]
            if edge < 0 or state is None:
                continue
            state = state.clone()
            state.apply_action(edge if outcomes is None else outcomes[edge])
            if state.is_terminal():
                nodes[row] = None, mover, returns_of(state), None
            elif state.is_chance_node():
                nodes[row] = state, mover, returns_of(state), None
                guessed.append(row)
            else:
                player = player_of(state)
                nodes[row] = state, player, returns_of(state), None
                deciding.append(row)
                leaves.append(state)
                players.append(player)
        earlier[node], outputs = nodes, self._blank(nodes)
        if not self._proves:  # an ended game keeps one edge, which leads to its end again
            outputs[:, LOGITS] = 0
        if deciding:
            self._fill(outputs, deciding, self.evaluations.of(leaves, players))
        discounts = np.zeros(len(nodes))
        discounts[deciding], discounts[guessed] = self._discount, 1
        rewards, turns = self._moves(origins, nodes, discounts)
        self._write(outputs, slice(None), REWARD, rewards)
        self._write(outputs, slice(None), DISCOUNT, turns)
        if guessed:
            self._fill_chance_nodes(outputs, nodes, guessed)
        return outputs

    def in_actions(self, result: SearchResult) -> SearchResult:
        return result._replace(
            policy=result.policy[:, : self._actions], visits=result.visits[:, : self._actions]
        )

    def _blank(self, nodes: list[_Node]) -> Array:
        """Outputs for nodes with no action."""
        outputs = np.zeros((len(nodes), self._marks + 3), np.float32)
        outputs[:, LOGITS : LOGITS + self.width] = -np.inf
        earned = np.array([returns[player] for _, player, returns, _ in nodes])
        # Random play may have missed a larger win.
        if (ended := earned[[state is None for state, *_ in nodes]]).size:
            self._least, self._most = min(self._least, ended.min()), max(self._most, ended.max())
        outputs[:, self._marks + FLOOR] = self._least - earned
        outputs[:, self._marks + CEILING] = self._most - earned
        return outputs

    def _fill(self, outputs: Array, rows: Any, predicted: Array) -> None:
        logits = slice(LOGITS, LOGITS + self._actions)
        outputs[rows, logits] = predicted[:, logits]
        self._write(outputs, rows, VALUE, self._values(predicted))

    def _values(self, predicted: Array) -> Array:
        """[B, seats or 1]"""
        return predicted[:, -self._seats :] if self._seats else predicted[:, VALUE, None]

    def _write(self, outputs: Array, rows: Any, field: int, numbers: Array) -> None:
        outputs[rows, field] = numbers[:, 0]
        if self._seats:
            first = LOGITS + self.width + field * self._seats
            outputs[rows, first : first + self._seats] = numbers

    def _moves(self, origins: list[_Node], nodes: list[_Node], discounts: Array) -> tuple[Array, Array]:
        """The rewards and the discounts from the ones to the others, each [B, seats or 1]."""
        gain = self._game.gain
        rewards = np.array([gain(old[2], new[2], old[1]) for old, new in zip(origins, nodes)])
        shifts = np.array([new[1] - old[1] for old, new in zip(origins, nodes)])[:, None]
        turns = shifts % self._seats == np.arange(self._seats) if self._seats else np.where(shifts, -1, 1)
        return rewards.reshape(len(nodes), -1), discounts[:, None] * turns

    def _fill_chance_nodes(self, outputs: Array, nodes: list[_Node], rows: list[int]) -> None:
        """The network knows only positions that call for a move, so one outcome gives the first value."""
        game, rng, settled = self._game, self._explore.rng if self._explore else self._rng, list[_Node]()
        outputs[rows, LOGITS], outputs[rows, self._marks + IS_CHANCE] = -np.inf, 1
        for row in rows:
            state, mover, returns, _ = nodes[row]
            outcomes, chances = chance_outcomes(state)
            if len(outcomes) > self.width:  # a fair sample stands for them all
                drawn = rng.choice(len(outcomes), self.width, p=np.divide(chances, sum(chances)))
                outcomes, chances = tuple(outcomes[index] for index in drawn), (1.0,) * self.width
            nodes[row] = state, mover, returns, outcomes
            outputs[row, LOGITS : LOGITS + len(chances)] = np.log(chances)
            state = state.clone()
            settle_chance(state, rng)
            settled.append(
                (state, mover if state.is_terminal() else game.player(state), game.returns(state), None)
            )
        goes_on = np.array([not state.is_terminal() for state, *_ in settled])
        values, turns = self._moves([nodes[row] for row in rows], settled, self._discount * goes_on)
        if leaves := [node[:2] for node, is_open in zip(settled, goes_on) if is_open]:
            later = self._values(self.evaluations.of(*zip(*leaves)))
            for shift, discounts in enumerate(turns[goes_on].T):
                values[goes_on] += discounts[:, None] * np.roll(later, shift, 1)
        self._write(outputs, rows, VALUE, values)
