"""OpenSpiel's games."""

import contextlib
import functools
import math
import operator
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.game import Symmetry
from muzero.envs.game_env import GameEnv, with_identity
from muzero.errors import InputError, import_extra, suggest
from muzero.records import Array, EnvSpec

PREFIX = "openspiel:"
# Planes that swap when the second player is to move, so that both see the board as their own.
_SECOND_PLAYERS_PLANES = {"tic_tac_toe": [0, 2, 1], "connect_four": [1, 0, 2]}


class OpenSpielEnv(GameEnv):
    # Search calls these for every node, so no Python method stands around them.
    player = staticmethod(operator.methodcaller("current_player"))
    legal_actions = staticmethod(operator.methodcaller("legal_actions"))
    returns = staticmethod(operator.methodcaller("returns"))

    def __init__(self, settings: EnvSettings) -> None:
        self.game = game = _load(settings)
        name, players = game.get_type().short_name, game.num_players()
        kind = game.get_type()
        is_hidden = kind.information != kind.information.PERFECT_INFORMATION
        # What is hidden is inferred from all that has happened, which only the information state holds.
        self._recalls = is_hidden and players > 1 and kind.provides_information_state_tensor
        self.tensor_shape = tuple(
            game.information_state_tensor_shape() if self._recalls else game.observation_tensor_shape()
        )
        self.levels = np.array(settings.levels, np.float32)
        if settings.levels and len(self.tensor_shape) == 2:
            self.tensor_shape = (1, *self.tensor_shape)
        is_board = len(self.tensor_shape) == 3 and min(self.tensor_shape[1:]) > 1
        absolute = not game.get_parameters().get("egocentric_obs_tensor")
        self.swap = _SECOND_PLAYERS_PLANES.get(name) if absolute else None
        shape = (
            (*self.tensor_shape[1:], self.tensor_shape[0]) if is_board else (math.prod(self.tensor_shape),)
        )
        # Many games do not show whose turn it is, so a channel for each later player does.
        shape = (*shape[:-1], shape[-1] * max(len(self.levels), 1) + players - 1)
        actions = game.num_distinct_actions()
        layout: dict[str, Any] = {
            "observation_kind": "board" if is_board else "vector",
            "observation_dtype": "float32",
        }
        layout["hidden_information"] = is_hidden
        for key, own in layout.items():
            if getattr(settings, key) not in (None, own):
                raise InputError(f"env.{key} must be '{own}' for this game.")
        scaling = settings.scaling or ("plain" if is_board else "robust")  # boards are planes of flags
        sums = {kind.utility.ZERO_SUM: "zero-sum", kind.utility.CONSTANT_SUM: "constant-sum"}
        payoffs: Any = settings.payoffs or sums.get(kind.utility, "general-sum")
        self.settings = settings.model_copy(update={**layout, "scaling": scaling, "payoffs": payoffs})
        self.spec = EnvSpec(
            name=settings.id,
            kind="board" if is_board else "vector",
            shape=shape,
            dtype="float32",
            num_actions=actions,
            num_players=players,
            max_episode_steps=settings.max_episode_steps or game.max_game_length(),
            return_bounds=(game.min_utility(), game.max_utility()),
            symmetries=with_identity(_symmetries(name, shape, actions), shape, actions),
            chance_outcomes=game.max_chance_outcomes(),
            payoffs=payoffs,
            has_hidden_information=is_hidden,
            sure_bounds=(game.min_utility(), game.max_utility()),
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_observer"}

    @property
    def why_unplannable(self) -> str | None:
        return "it has hidden information" if self.spec.has_hidden_information else None

    def new_state(self, seed: int | None = None) -> Any:
        return self.game.new_initial_state()

    def private_text(self, state: Any, player: int) -> str:
        kind = self.game.get_type()
        if kind.provides_information_state_string:
            return state.information_state_string(player)
        if kind.provides_observation_string:
            return state.observation_string(player)
        return super().private_text(state, player)

    @functools.cached_property
    def _observer(self) -> Any:
        """It fills a buffer, where `observation_tensor` would make a Python list."""
        from open_spiel.python.observation import make_observation

        return make_observation(self.game)

    def sight(self, state: Any, player: int) -> bytes:
        if self._recalls:
            return np.array(state.information_state_tensor(player), np.float32).tobytes()
        self._observer.set_from(state, player)
        return self._observer.tensor.tobytes()

    def decoded(self, sights: Sequence[bytes], players: Sequence[int]) -> Array:
        tensors = np.frombuffer(bytearray().join(sights), np.float32).reshape(len(sights), -1)
        return self.encode(np, tensors, np.array(players, np.float32) if self.spec.num_players > 1 else None)

    def encode(self, xp: Any, tensors: Any, players: Any) -> Any:
        """From observation tensors [B, size]. `xp` is numpy or, for an ONNX export, torch."""
        seats = None if players is None else players.reshape(-1, *[1] * len(self.spec.shape))
        if self.spec.kind == "board":
            planes = tensors.reshape(-1, *self.tensor_shape)
            planes = xp.where(seats == 1, planes[:, self.swap], planes) if self.swap else planes
            tensors = planes.swapaxes(1, 2).swapaxes(2, 3)
        if len(self.levels):
            matches = tensors[..., None] == xp.asarray(self.levels)
            tensors = xp.asarray(matches, dtype=xp.float32).reshape(*tensors.shape[:-1], -1)
        if seats is None:
            return tensors
        flags = xp.asarray(seats == xp.arange(1, self.spec.num_players), dtype=xp.float32)
        return xp.concatenate([tensors, flags + 0 * tensors[..., :1]], -1)


def _load(settings: EnvSettings) -> Any:
    pyspiel = import_extra("pyspiel", "games")
    text = settings.id.removeprefix(PREFIX)
    name = text.partition("(")[0]
    if name not in pyspiel.registered_names():
        raise InputError(f"OpenSpiel has no game '{name}'.{suggest(name, pyspiel.registered_names())}")
    with _no_native_stderr():  # OpenSpiel prints each error before it raises it
        game = pyspiel.load_game(text, settings.kwargs) if settings.kwargs else pyspiel.load_game(text)
    kind, kinds = game.get_type(), pyspiel.GameType
    is_hidden = game.num_players() > 1 and kind.information != kinds.Information.PERFECT_INFORMATION
    has_tensor = kind.provides_observation_tensor or (is_hidden and kind.provides_information_state_tensor)
    for unsupported, reason in [
        (kind.dynamics != kinds.Dynamics.SEQUENTIAL, "its players do not take turns"),
        (kind.chance_mode == kinds.ChanceMode.SAMPLED_STOCHASTIC, "its chance events cannot be seeded"),
        (not has_tensor, "it has no observation tensor"),
    ]:
        if unsupported:
            raise InputError(f"The game is not supported: {reason}.")
    return game


@contextlib.contextmanager
def _no_native_stderr() -> Iterator[None]:
    sys.stderr.flush()
    kept, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(nowhere)


def _symmetries(name: str, shape: tuple[int, ...], num_actions: int) -> list[Symmetry]:
    if name not in ("connect_four", "tic_tac_toe", "othello", "2048") or len(shape) < 3:
        return []
    cells = np.arange(shape[0] * shape[1]).reshape(shape[:2])
    if name == "connect_four":
        return [(cells[:, ::-1].ravel().tolist(), range(num_actions)[::-1])]
    quarters = range(0, 4, 2 if name == "othello" else 1)  # a quarter turn swaps Othello's opening colours
    turned = [np.rot90(grid, turns).ravel().tolist() for grid in (cells, cells.T) for turns in quarters]
    if name == "2048":  # a move is towards an edge: up, right, down or left
        edges = [{*cells[0]}, {*cells[:, -1]}, {*cells[-1]}, {*cells[:, 0]}]
        return [
            (places, [edges.index({places[cell] for cell in edge}) for edge in edges]) for places in turned
        ]
    return [(places, [*places, *range(cells.size, num_actions)]) for places in turned]  # a pass stays a pass
