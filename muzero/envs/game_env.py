"""What OpenSpiel's games and subclasses of Game have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs import protocol
from muzero.envs.game import Symmetry
from muzero.envs.protocol import Step, View
from muzero.errors import InputError, InterfaceError
from muzero.records import Array, EnvSpec, Line, Positions


class GameEnv(ABC):
    spec: EnvSpec
    settings: EnvSettings
    _rng: np.random.Generator | None

    @abstractmethod
    def new_state(self) -> Any: ...

    @abstractmethod
    def boards(self, states: Sequence[Any], players: Sequence[int]) -> Array: ...

    @property
    @abstractmethod
    def why_unplannable(self) -> str | None:
        """Why search may not copy this game's states and play on in them, if it may not."""

    def require_plannable(self, planner: str) -> None:
        if reason := self.why_unplannable:
            raise InputError(
                f"{planner} plans with the rules, so it cannot play '{self.spec.name}': {reason}."
            )

    def bounds(self, returns: Sequence[float]) -> tuple[float, float]:
        """The least and the most that a player can win, given that these returns were seen."""
        assert self.spec.return_bounds
        return self.spec.return_bounds

    def player(self, state: Any) -> int:
        return state.current_player()

    def legal_actions(self, state: Any) -> list[int]:
        return state.legal_actions()

    def returns(self, state: Any) -> list[float]:
        return state.returns()

    def board(self, state: Any, player: int) -> Array:
        return self.boards([state], [player])[0]

    def positions(self, states: Sequence[Any]) -> Positions:
        """Of states that each call for a move."""
        legal = np.zeros((len(states), self.spec.num_actions), bool)
        allowed = list(map(self.legal_actions, states))
        legal[np.repeat(np.arange(len(states)), list(map(len, allowed))), list(chain(*allowed))] = True
        boards = self.boards(states, list(map(self.player, states)))
        return Positions(boards, np.zeros((len(states), 0), np.int64), legal, states)

    def text(self, state: Any) -> str:
        if type(state).__str__ is not object.__str__:
            return str(state).rstrip()
        return np.array2string(self.board(state, 0).squeeze(), max_line_width=100, precision=2)

    def move_text(self, state: Any, action: int) -> str:
        return state.action_to_string(action) if hasattr(state, "action_to_string") else str(action)

    def follow(self, line: Line) -> Any:
        self.reset(line.seed)
        for action in line.actions:
            self.state.apply_action(action)
            self._settle()
        return self.state

    def reset(self, seed: int) -> View:
        self._seed, self._rng = seed, None
        self.state, self._steps = self.new_state(), 0
        self._settle()
        view = self.view(self.state, {})
        if self.state.is_terminal():  # at the deal: one idle move then collects the returns
            return view._replace(legal=np.arange(self.spec.num_actions) == 0)
        return view

    def step(self, action: int) -> Step:
        state = self.state
        mover = 0 if state.is_terminal() else self.player(state)
        before = self.returns(state)[mover] if self._steps else 0.0  # what the deal paid counts too
        if not state.is_terminal():
            state.apply_action(action)
            self._settle()
        self._steps += 1
        over = bool(state.is_terminal())
        cut = not over and self._steps == (self.spec.max_episode_steps or protocol.ENDLESS_STEPS)
        return Step(self.view(state, {}), self.returns(state)[mover] - before, over, cut, cut)

    def view(self, observation: Any, info: dict[str, Any]) -> View:
        legal = np.zeros(self.spec.num_actions, bool)
        if observation.is_terminal():
            return View(self.board(observation, 0), legal)
        if observation.is_chance_node():
            raise InterfaceError("chance is to move here, and not a player")
        player = self.player(observation)
        legal[self.legal_actions(observation)] = True
        return View(self.board(observation, player), legal, player)

    def native(self, action: int) -> int:
        return action

    def close(self) -> None:
        return

    def _settle(self) -> None:
        if self.state.is_chance_node():  # most games never need the generator
            self._rng = self._rng or np.random.default_rng(self._seed)
            settle_chance(self.state, self._rng)


def after(state: Any, action: Any) -> Any:
    child = state.clone()
    child.apply_action(action)
    return child


def chance_outcomes(state: Any) -> tuple[tuple[Any, ...], tuple[float, ...]]:
    """The outcomes that can happen, and their probabilities."""
    try:
        listed = [(outcome, float(chance)) for outcome, chance in state.chance_outcomes()]
    except TypeError, ValueError:
        raise InterfaceError("chance_outcomes() must list (outcome, probability) pairs") from None
    if not (abs(sum(chance for _, chance in listed) - 1) < 1e-3 and all(chance >= 0 for _, chance in listed)):
        raise InterfaceError(f"the probabilities of chance_outcomes() must sum to 1, unlike in {listed[:8]}")
    outcomes, chances = zip(*(pair for pair in listed if pair[1]))
    return outcomes, chances


def settle_chance(state: Any, rng: np.random.Generator) -> None:
    for _ in range(protocol.ENDLESS_STEPS):
        if not state.is_chance_node() or state.is_terminal():
            return
        outcomes, chances = chance_outcomes(state)
        running = np.cumsum(chances)
        state.apply_action(outcomes[np.searchsorted(running, rng.random() * running[-1], "right")])
    raise InterfaceError("is_chance_node() stays true for ever")


def with_identity(symmetries: Sequence[Symmetry], shape: tuple[int, ...], num_actions: int) -> Any:
    """Symmetries as EnvSpec holds them. A vector is turned element by element."""
    cells = shape[0] * shape[1] if len(shape) == 3 else shape[0]
    listed = [(tuple(map(int, places)), tuple(map(int, actions))) for places, actions in symmetries]
    identity = (tuple(range(cells)), tuple(range(num_actions)))
    if any((tuple(sorted(places)), tuple(sorted(actions))) != identity for places, actions in listed):
        raise InputError(
            f"Each symmetry must be a permutation of {cells} cells and one of {num_actions} actions."
        )
    return tuple(dict.fromkeys([identity, *listed])) if listed else ()
