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
from muzero.envs.game_survey import Survey, sums_to, survey
from muzero.envs.observations import Encoder
from muzero.errors import InputError, InterfaceError
from muzero.ops.sampling import seeded_globals
from muzero.records import Array, EnvSpec

MAX_PLAYERS = 64
_CHANCE_EDGES = 64  # that search gives a chance node; from more outcomes it draws this many


class UserGameEnv(GameEnv):
    def __init__(self, first: Game, new_state: Callable[[], Game], settings: EnvSettings) -> None:
        self._new_state, self._first = new_state, first
        has_chance = type(first).is_chance_node is not Game.is_chance_node
        settle_chance(first, np.random.default_rng(0))
        self._players = len(np.atleast_1d(np.asarray(first.returns())))
        if not 1 <= self._players <= MAX_PLAYERS:
            raise InputError(f"It has {self._players} players, but may have from 1 to {MAX_PLAYERS}.")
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
            payoffs=settings.payoffs or "general-sum",  # until the survey
        )

    @functools.cached_property
    def survey(self) -> Survey:
        declared, is_hidden = self._first.perfect_information, self.settings.hidden_information
        return survey(self, not is_hidden if declared is None and is_hidden is not None else declared)

    @property
    def why_unplannable(self) -> str | None:
        return self.survey.why_unplannable

    @property
    def can_copy(self) -> bool:
        return self.survey.can_copy

    @property
    def hides_information(self) -> bool:
        return self.survey.has_hidden_information

    @property
    def has_luck(self) -> bool:
        return self.survey.has_random_start or not self.survey.is_repeatable or super().has_luck

    def surveyed_spec(self) -> EnvSpec:
        """This also settles the settings that the survey decides."""
        payoffs, most = self.settings.payoffs or self.survey.payoffs, self._first.max_return
        is_hidden = self.survey.has_hidden_information
        self.settings = self.settings.model_copy(update={"payoffs": payoffs, "hidden_information": is_hidden})
        spec = dataclasses.replace(self.spec, payoffs=payoffs, has_hidden_information=is_hidden)
        low, high = self.survey.outcome_range or (None, None)
        if most:
            low, high = -most if self._players == 2 and not spec.seats else low, most
        return dataclasses.replace(
            spec, return_bounds=self.bounds([self.survey.largest_return]), sure_bounds=(low, high)
        )

    def bounds(self, returns: Sequence[float]) -> tuple[float, float]:
        most = max(float(self._first.max_return or 0), *map(abs, returns)) or 1.0
        return -most, most

    def new_state(self, seed: int | None = None) -> Game:
        if seed is None:
            return self._new_state()
        with seeded_globals(seed):  # a constructor may deal cards
            return self._new_state()

    def sight(self, state: Game, player: int) -> bytes:
        return self.encode(state.observation()).tobytes()

    def decoded(self, sights: Sequence[bytes], players: Sequence[int]) -> Array:
        return np.frombuffer(bytearray().join(sights), self.spec.dtype).reshape(-1, *self.spec.shape)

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
        if self._players == 2 and self.spec.payoffs == "zero-sum" and not sums_to(0, returns):
            raise InterfaceError(
                f"the returns {returns} do not sum to zero. If they need not, pass --env.payoffs general-sum"
            )
        return returns


def _channels_by_cells(shape: tuple[int, ...], symmetries: Sequence[Symmetry]) -> str | None:
    """A symmetry lists the board's cells, which may tell its sides from its channels."""
    cells = len(symmetries[0][0]) if symmetries and len(shape) == 3 else 0
    fitting = [
        each for each in ("first", "last") if cells and math.prod(layout.grid_shape(shape, each)[:2]) == cells
    ]
    return fitting[0] if len(fitting) == 1 else None
