"""AlphaZero's transitions: the game's own, with its legal moves, its ends and its chance events."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from muzero.agents.muzero.evaluations import Evaluations
from muzero.config import Config
from muzero.envs.game_env import GameEnv, chance_outcomes, settle_chance
from muzero.ops.seats import by_seat
from muzero.records import DISCOUNT, LOGITS, REWARD, VALUE, Array, EnvSpec, Line, Positions, SearchResult
from muzero.search import Exploration
from muzero.search.tree import CEILING, FLOOR, IS_CHANCE


class Simulator:
    """A node's value is for its owner: the player to move or, at chance and at an end, the last who did."""

    def __init__(self, game: GameEnv, model: Any, config: Config, spec: EnvSpec, simulations: int) -> None:
        self._game, self._discount, self._proves = game, config.learner.discount, config.search.proofs
        self.evaluations, self._nodes = Evaluations(game, model, config.search.reuse), simulations + 1
        self._model, self._actions, self._seats = model, game.spec.num_actions, game.spec.seats
        self.width = max(self._actions, game.spec.chance_outcomes)
        self._marks = LOGITS + self.width + 3 * self._seats  # where tree.py's last columns begin
        least, most = game.spec.sure_bounds or spec.sure_bounds or (None, None)
        self._least, self._most = -np.inf if least is None else least, np.inf if most is None else most
        self._rng = np.random.default_rng(0)
        self._start = self._rng.bit_generator.state

    def root(self, positions: Positions, explore: Exploration | None) -> tuple[Array, Array]:
        assert positions.states is not None
        game, self._trees = self._game, np.arange(len(positions.legal))
        states = [game.follow(each) if isinstance(each, Line) else each for each in positions.states]
        self._states: dict[int, list[Any]] = {0: [None if state.is_terminal() else state for state in states]}
        self._outcomes: dict[tuple[int, int], Sequence[Any]] = {}  # that a chance node's edges stand for
        self._owners = np.zeros((self._nodes, len(states)), np.int64)
        self._returns = np.zeros((self._nodes, len(states), game.spec.num_players))
        self._owners[0] = [0 if state is None else game.player(state) for state in self._states[0]]
        self._returns[0] = list(map(game.returns, states))
        self._explore, self._rng.bit_generator.state = explore, self._start
        outputs = self._blank(0)
        outputs[:, LOGITS : LOGITS + self.width] = 0
        self._fill(outputs, self._trees, self._model.initial(positions))
        return outputs, np.pad(positions.legal, [(0, 0), (0, self.width - self._actions)])

    def expand(self, parents: Array, edges: Array, node: int) -> Array:
        game, earlier, outcomes = self._game, self._states, self._outcomes
        states = earlier[node] = [None] * len(parents)
        deciding, guessed, ended, leaves, others = [], [], [], [], list[Any]()
        for tree, parent, edge in zip(range(len(parents)), parents.tolist(), edges.tolist()):
            if edge < 0 or (state := earlier[parent][tree]) is None:
                continue
            state = state.clone()
            state.apply_action(
                outcomes[parent, tree][edge] if outcomes and (parent, tree) in outcomes else edge
            )
            if state.is_terminal():
                ended.append(tree)
                others.append((tree, state))
            elif state.is_chance_node():
                guessed.append(tree)
                others.append((tree, state))
                states[tree] = state
            else:
                deciding.append(tree)
                leaves.append(state)
                states[tree] = state
        movers, before = self._owners[parents, self._trees], self._returns[parents, self._trees]
        owners, returns, discounts = self._owners[node], self._returns[node], np.zeros(len(parents))
        owners[:], returns[:], rows = movers, before, np.array(deciding, np.int64)
        for tree, state in others:
            returns[tree] = game.returns(state)
        if ended:  # random play may have missed a larger win
            self._least, self._most = (
                min(self._least, returns[ended].min()),
                max(self._most, returns[ended].max()),
            )
        if leaves:
            owners[rows] = players = list(map(game.player, leaves))
            returns[rows], discounts[rows] = list(map(game.returns, leaves)), self._discount
        outputs = self._blank(node)
        if not self._proves:  # an ended game keeps one edge, which leads to its end again
            outputs[:, LOGITS] = 0
        if leaves:
            self._fill(outputs, rows, self.evaluations.of(leaves, players))
        if guessed:
            discounts[guessed] = 1
            self._fill_chance_nodes(outputs, node, guessed)
        self._write(outputs, slice(None), REWARD, self._rewards(returns - before, movers))
        self._write(outputs, slice(None), DISCOUNT, discounts[:, None] * self._turns(owners - movers))
        return outputs

    def in_actions(self, result: SearchResult) -> SearchResult:
        return result._replace(
            policy=result.policy[:, : self._actions], visits=result.visits[:, : self._actions]
        )

    def _blank(self, node: int) -> Array:
        """The outputs of a node with no action."""
        outputs = np.zeros((len(self._trees), self._marks + 3), np.float32)
        outputs[:, LOGITS : LOGITS + self.width] = -np.inf
        earned = self._returns[node, self._trees, self._owners[node]]
        outputs[:, self._marks + FLOOR] = self._least - earned
        outputs[:, self._marks + CEILING] = self._most - earned
        return outputs

    def _fill(self, outputs: Array, rows: Array, predicted: Array) -> None:
        logits = slice(LOGITS, LOGITS + self._actions)
        outputs[rows, logits] = predicted[:, logits]
        self._write(outputs, rows, VALUE, self._values(predicted))

    def _write(self, outputs: Array, rows: Any, field: int, numbers: Array) -> None:
        """`numbers` are [B, seats or 1], as each of the next three gives them."""
        outputs[rows, field] = numbers[:, 0]
        if self._seats:
            by_seat(outputs, self.width, self._seats)[rows, field] = numbers

    def _values(self, predicted: Array) -> Array:
        if self._seats:
            return by_seat(predicted, self._actions, self._seats)[:, VALUE]
        return predicted[:, VALUE, None]

    def _rewards(self, gains: Array, movers: Array) -> Array:
        seats = (movers[:, None] + np.arange(self._seats or 1)) % gains.shape[1]
        return gains[self._trees[: len(movers), None], seats]

    def _turns(self, shifts: Array) -> Array:
        """Discounts of 1, for a turn that moves this many seats on."""
        if self._seats:
            return shifts[:, None] % self._seats == np.arange(self._seats)
        return 1 - 2 * np.abs(shifts[:, None])

    def _fill_chance_nodes(self, outputs: Array, node: int, trees: list[int]) -> None:
        """The network knows only positions that call for a move, so one outcome gives the first value."""
        game, rng, settled = self._game, self._explore.rng if self._explore else self._rng, []
        outputs[trees, LOGITS], outputs[trees, self._marks + IS_CHANCE] = -np.inf, 1
        for tree in trees:
            state = self._states[node][tree]
            outcomes, chances = chance_outcomes(state)
            if len(outcomes) > self.width:  # a fair sample stands for them all
                drawn = rng.choice(len(outcomes), self.width, p=np.divide(chances, sum(chances)))
                outcomes, chances = tuple(outcomes[index] for index in drawn), (1.0,) * self.width
            self._outcomes[node, tree] = outcomes
            outputs[tree, LOGITS : LOGITS + len(chances)] = np.log(chances)
            settled.append(state.clone())
            settle_chance(settled[-1], rng)
        movers, goes_on = self._owners[node, trees], np.array([not state.is_terminal() for state in settled])
        values = self._rewards(
            np.array(list(map(game.returns, settled))) - self._returns[node, trees], movers
        )
        if leaves := [state for state, is_open in zip(settled, goes_on) if is_open]:
            players = list(map(game.player, leaves))
            later = self._discount * self._values(self.evaluations.of(leaves, players))
            for shift, discounts in enumerate(self._turns(players - movers[goes_on]).T):
                values[goes_on] += discounts[:, None] * np.roll(later, shift, 1)
        self._write(outputs, trees, VALUE, values)
