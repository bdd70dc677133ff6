"""Turn-based games: OpenSpiel's, and subclasses of Game."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.game import Game, Symmetry
from muzero.envs.protocol import DEFAULT_STEP_CAP, Step, View
from muzero.errors import InputError
from muzero.records import Array, EnvSpec, Line, Positions


class GameEnv(ABC):
    spec: EnvSpec
    _rng: np.random.Generator | None

    @abstractmethod
    def new_state(self) -> Any: ...

    @abstractmethod
    def boards(self, states: Sequence[Any], players: Sequence[int]) -> Array: ...

    def board(self, state: Any, player: int) -> Array:
        return self.boards([state], [player])[0]

    def positions(self, states: Sequence[Any]) -> Positions:
        """Of states that each call for a move."""
        legal = np.zeros((len(states), self.spec.num_actions), bool)
        allowed = [list(state.legal_actions()) for state in states]
        legal[np.repeat(np.arange(len(states)), list(map(len, allowed))), list(chain(*allowed))] = True
        boards = self.boards(states, [state.current_player() for state in states])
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
        return self.view(self.state, {})

    def step(self, action: int) -> Step:
        state = self.state
        mover = state.current_player()
        before = state.returns()[mover]
        state.apply_action(action)
        self._settle()
        self._steps += 1
        returns = state.returns()
        if len(returns) == 2 and abs(returns[0] + returns[1]) > 1e-6:
            raise ValueError(f"the returns {list(returns)} do not sum to zero")
        truncated = self._steps == self.spec.max_episode_steps
        return Step(self.view(state, {}), returns[mover] - before, state.is_terminal(), truncated)

    def view(self, observation: Any, info: dict[str, Any]) -> View:
        legal = np.zeros(self.spec.num_actions, bool)
        if observation.is_terminal():
            return View(self.board(observation, 0), legal)
        player = observation.current_player()
        if player not in range(self.spec.num_players):
            raise ValueError(f"the player to move must be 0 or 1, not {player}")
        legal[list(observation.legal_actions())] = True
        return View(self.board(observation, player), legal, player)

    def native(self, action: int) -> int:
        return action

    def close(self) -> None:
        return

    def _settle(self) -> None:
        if self.state.is_chance_node():  # most games never need the generator
            self._rng = self._rng or np.random.default_rng(self._seed)
            settle_chance(self.state, self._rng)


def settle_chance(state: Any, rng: np.random.Generator) -> None:
    while state.is_chance_node():
        outcomes, chances = zip(*state.chance_outcomes())
        running = np.cumsum(chances)
        state.apply_action(outcomes[np.searchsorted(running, rng.random() * running[-1], "right")])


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


class UserGameEnv(GameEnv):
    def __init__(self, first: Game, new_state: Callable[[], Game], settings: EnvSettings) -> None:
        self._new_state = new_state
        shape = np.shape(first.observation())
        self._shape = (*shape, 1) if len(shape) == 2 else shape
        if len(self._shape) not in (1, 3):
            raise InputError(f"observation() must be a vector or [height, width, channels], not {shape}.")
        self.spec = EnvSpec(
            name=settings.id,
            kind="board" if len(self._shape) == 3 else "vector",
            shape=self._shape,
            dtype="float32",
            num_actions=int(first.num_actions),
            num_players=2,
            max_episode_steps=settings.max_episode_steps or DEFAULT_STEP_CAP,
            return_bounds=(-float(first.max_return), float(first.max_return)),
            symmetries=with_identity(first.symmetries(), self._shape, first.num_actions),
        )

    def new_state(self) -> Game:
        return self._new_state()

    def boards(self, states: Sequence[Game], players: Sequence[int]) -> Array:
        return np.array([state.observation() for state in states], np.float32).reshape(
            len(states), *self._shape
        )
