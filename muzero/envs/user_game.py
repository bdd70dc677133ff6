"""Subclasses of Game. Nothing that their code gives is used unchecked."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from muzero.config.settings import EnvSettings
from muzero.envs import layout
from muzero.envs.game import Game, Symmetry
from muzero.envs.game_env import GameEnv, settle_chance, with_identity
from muzero.envs.game_survey import Survey, survey
from muzero.envs.observations import Encoder
from muzero.errors import InputError, InterfaceError
from muzero.records import Array, EnvSpec

_CHANCE_EDGES = 64  # that search gives a chance node; from more outcomes it draws this many


class UserGameEnv(GameEnv):
    def __init__(self, first: Game, new_state: Callable[[], Game], settings: EnvSettings) -> None:
        self._new_state, self._first = new_state, first
        has_chance = type(first).is_chance_node is not Game.is_chance_node
        settle_chance(first, np.random.default_rng(0))
        self._players = len(np.atleast_1d(np.asarray(first.returns())))
        if not 1 <= self._players <= 2:
            raise InputError(f"It has {self._players} players, and at most two are supported.")
        sample, symmetries = np.atleast_1d(first.observation()), list(first.symmetries())
        if sample.ndim > 3:
            raise InputError(f"observation() must be a vector or a board of 2 or 3 axes, not {sample.shape}.")
        space = spaces.Box(-1, 1, sample.shape, np.float32)  # whose bounds only say that float32 will do
        open_ = {
            "observation_kind": settings.observation_kind or ("vector" if sample.ndim == 1 else "board"),
            "channels": settings.channels or _channels_by_cells(sample.shape, symmetries),
        }
        self.settings = layout.settled(settings.model_copy(update=open_), space, sample, is_atari=False)
        self.encode = Encoder(space, self.settings)
        actions, most = operator.index(first.num_actions), float(first.max_return or 1)
        self.spec = EnvSpec(
            name=settings.id,
            kind=self.encode.kind,
            shape=self.encode.shape,
            dtype=self.encode.dtype,
            num_actions=actions,
            num_players=self._players,
            max_episode_steps=settings.max_episode_steps,
            return_bounds=(-most, most),
            symmetries=with_identity(symmetries, self.encode.shape, actions),
            chance_outcomes=_CHANCE_EDGES * has_chance,
        )

    @functools.cached_property
    def survey(self) -> Survey:
        return survey(self, self._first.perfect_information)

    @property
    def why_unplannable(self) -> str | None:
        return self.survey.why_unplannable

    def surveyed_spec(self) -> EnvSpec:
        return dataclasses.replace(self.spec, return_bounds=self.bounds([self.survey.largest_return]))

    def bounds(self, returns: Sequence[float]) -> tuple[float, float]:
        most = max(float(self._first.max_return or 0), *map(abs, returns)) or 1.0
        return -most, most

    def new_state(self) -> Game:
        return self._new_state()

    def boards(self, states: Sequence[Game], players: Sequence[int]) -> Array:
        return np.array([self.encode(state.observation()) for state in states])

    def player(self, state: Game) -> int:
        player = state.current_player()
        if player not in range(self._players):
            raise InterfaceError(
                f"current_player() gave {player!r}, but returns() has {self._players} for players from 0"
            )
        return int(player)

    def legal_actions(self, state: Game) -> list[int]:
        given = list(state.legal_actions())
        try:
            actions = list(map(operator.index, given))
        except TypeError:
            actions = []
        are_distinct = len(set(actions)) == len(given) > 0 and not isinstance(given[0], bool)
        if are_distinct and 0 <= min(actions) <= max(actions) < self.spec.num_actions:
            return actions
        if not given:
            raise InterfaceError("legal_actions() is empty, though is_terminal() is false")
        is_mask = len(given) == self.spec.num_actions and all(each in (0, 1) for each in given)
        raise InterfaceError(
            f"legal_actions() must list distinct whole numbers from 0 to {self.spec.num_actions - 1}, "
            f"but gave {np.array2string(np.array(given), threshold=12)}"
            + ", which looks like a mask: return numpy.flatnonzero(mask)"
            * is_mask
        )

    def returns(self, state: Game) -> list[float]:
        given: Any = state.returns()
        try:
            returns = list(map(float, given if isinstance(given, list | tuple) else np.ravel(given)))
        except TypeError, ValueError:
            returns = []
        if len(returns) != self._players or not all(map(math.isfinite, returns)):
            raise InterfaceError(f"returns() must give {self._players} finite numbers, not {given!r}")
        if self._players == 2 and not math.isclose(returns[0], -returns[1], rel_tol=1e-4, abs_tol=1e-12):
            raise InterfaceError(f"the returns {returns} do not sum to zero")
        return returns


def _channels_by_cells(shape: tuple[int, ...], symmetries: Sequence[Symmetry]) -> str | None:
    """A symmetry lists the board's cells, which may tell its sides from its channels."""
    cells = len(symmetries[0][0]) if symmetries and len(shape) == 3 else 0
    fitting = [
        each for each in ("first", "last") if cells and math.prod(layout.grid_shape(shape, each)[:2]) == cells
    ]
    return fitting[0] if len(fitting) == 1 else None
