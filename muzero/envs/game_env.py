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
    def new_state(self, seed: int | None = None) -> Any:
        """`seed` is for a game that draws its start itself, and takes one."""

    @abstractmethod
    def sight(self, state: Any, player: int) -> bytes:
        """What the player sees, in a form that is quick to get and to compare."""

    @abstractmethod
    def decoded(self, sights: Sequence[bytes], players: Sequence[int]) -> Array:
        """The boards [B, *O] that the model reads."""

    @property
    def hides_information(self) -> bool:
        return self.spec.has_hidden_information

    @property
    def has_luck(self) -> bool:
        """Whether games differ even if the players always answer alike."""
        return bool(self.spec.chance_outcomes)

    @property
    @abstractmethod
    def why_unplannable(self) -> str | None:
        """Why search may not copy this game's states and play on in them, if it may not."""

    @property
    def can_copy(self) -> bool:
        return True

    def for_user(self, state: Any) -> Any:
        """The state as users' code takes it. What that does to it must not change the game."""
        return state.clone() if self.can_copy else state

    def from_user(self, shown: Any) -> Any:
        return shown

    def require_plannable(self, planner: str) -> None:
        if reason := self.why_unplannable:
            raise InputError(
                f"{planner} plans with the rules, so it cannot play '{self.spec.name}': {reason}."
            )

    def bounds(self, returns: Sequence[float]) -> tuple[float, float]:
        """The least and the most that a player can win, given that these returns were seen."""
        assert self.spec.return_bounds
        return self.spec.return_bounds

    @abstractmethod
    def player(self, state: Any, /) -> int: ...

    @abstractmethod
    def legal_actions(self, state: Any, /) -> list[int]: ...

    @abstractmethod
    def returns(self, state: Any, /) -> list[float]: ...

    def board(self, state: Any, player: int) -> Array:
        return self.decoded([self.sight(state, player)], [player])[0]

    def positions(self, states: Sequence[Any]) -> Positions:
        """Of states that each call for a move."""
        players = list(map(self.player, states))
        sights, allowed = list(map(self.sight, states, players)), list(map(self.legal_actions, states))
        return self.seen_positions(sights, players, allowed)._replace(states=states)

    def seen_positions(
        self, sights: Sequence[bytes], players: Sequence[int], allowed: Sequence[Sequence[int]]
    ) -> Positions:
        legal = np.zeros((len(sights), self.spec.num_actions), bool)
        legal[np.repeat(np.arange(len(sights)), list(map(len, allowed))), list(chain(*allowed))] = True
        return Positions(self.decoded(sights, players), np.zeros((len(sights), 0), np.int64), legal)

    def gain(self, before: Sequence[float], now: Sequence[float], mover: int) -> Any:
        """The reward between two lists of returns."""
        if not (seats := self.spec.seats):
            return now[mover] - before[mover]
        return [now[seat % seats] - before[seat % seats] for seat in range(mover, mover + seats)]

    def text(self, state: Any) -> str:
        """All of the state, as a spectator may see it."""
        if type(state).__str__ is not object.__str__:
            return str(state).rstrip()
        return GameEnv.private_text(self, state, 0)

    def private_text(self, state: Any, player: int) -> str:
        """What this player, who is to move, may see."""
        return np.array2string(self.board(state, player).squeeze(), max_line_width=100, precision=2)

    def move_text(self, state: Any, action: int) -> str:
        return state.action_to_string(action) if hasattr(state, "action_to_string") else str(action)

    def line_text(self, state: Any, line: Sequence[int]) -> list[str]:
        """The names of these moves, each in the position that it is made from, as far as that is known."""
        names = []
        for number, action in enumerate(line, 1):
            if state is None or state.is_terminal() or state.is_chance_node():
                state = None
                names.append(f"action {action}")
            elif action in self.legal_actions(state):
                names.append(self.move_text(state, action))
                state = after(state, action) if number < len(line) and self.can_copy else None
            else:  # as a learned model may try
                state = None
                names.append(f"illegal action {action}")
        return names

    def follow(self, line: Line) -> Any:
        self.reset(line.seed)
        for action in line.actions:
            self.state.apply_action(action)
            self._settle()
        return self.state

    def reset(self, seed: int) -> View:
        self._seed, self._rng = seed, None
        self.state, self._steps = self.new_state(seed), 0
        self._settle()
        view = self.view(self.state, {})
        if self.state.is_terminal():  # at the deal: one idle move then collects the returns
            return view._replace(legal=np.arange(self.spec.num_actions) == 0)
        return view

    def step(self, action: int) -> Step:
        state = self.state
        mover = 0 if state.is_terminal() else self.player(state)
        before = self.returns(state) if self._steps else [0.0] * self.spec.num_players  # the deal may pay
        if not state.is_terminal():
            state.apply_action(action)
            self._settle()
        self._steps += 1
        over = bool(state.is_terminal())
        cut = not over and self._steps == (self.spec.max_episode_steps or protocol.ENDLESS_STEPS)
        return Step(self.view(state, {}), self.gain(before, self.returns(state), mover), over, cut, cut)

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
