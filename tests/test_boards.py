"""Where actions act on a board, and how it turns."""

import numpy as np
import pyspiel
import pytest
import torch

from muzero.agents.models import make_plan
from muzero.envs.game_env import settle_chance
from muzero.networks.boards import make_board_policy, make_board_turn
from tests import games
from tests.helpers import setup_of

RANDOM = {"evaluation.opponents": ["random"]}


@pytest.mark.parametrize(
    ("name", "kwargs", "layout", "turn"),
    [
        (games.Pawns, {}, "cells", "upside-down"),
        (games.FacingPawns, {"by_plane": True}, "planes", "half-turn"),
        ("openspiel:connect_four", {}, "columns", None),
        ("openspiel:othello", {}, "cells", None),
        ("openspiel:breakthrough", {}, "cells", None),
    ],
)
def test_random_play_finds_the_geometry_and_search_runs_it_fast(name, kwargs, layout, turn):
    config, spec, source = setup_of(name, env={"kwargs": kwargs}, **RANDOM)
    assert (config.model.action_layout, config.model.board_turn) == (layout, turn)
    assert any("--model.action-layout" in line for line in source.inferred)
    assert not make_plan(config, spec).refusals  # which checks it against torch


def test_actions_that_only_number_as_many_as_the_cells_are_not_taken_for_them():
    order = np.random.default_rng(0).permutation(60).tolist()

    class Shuffled(games.Pawns):
        def legal_actions(self):
            return [order[action] for action in super().legal_actions()]

        def apply_action(self, action):
            super().apply_action(order.index(action))

    assert setup_of(Shuffled, **RANDOM).config.model.action_layout is None


@pytest.mark.parametrize(
    ("layout", "actions", "arranged"),
    [
        ("cells", 25, lambda x: torch.cat([x.flatten(1), torch.zeros(2, 1)], 1)),
        ("planes", 24, lambda x: x.permute(0, 3, 1, 2).flatten(1)),
        ("columns", 4, lambda x: x.sum(1)[..., 0]),
        ("rows", 3, lambda x: x.sum(2)[..., 0]),
    ],
)
def test_each_logit_is_read_at_its_own_cells(layout, actions, arranged):
    head, latent = make_board_policy(layout, actions, (3, 4, 5)), torch.randn(2, 3, 4, 5)
    torch.nn.init.normal_(head[0].weight)
    torch.testing.assert_close(head(latent), arranged(head[0](latent)))


def test_a_board_turns_as_named():
    latent = torch.randn(2, 3, 3, 5)
    turned = {"upside-down": latent.flip(1), "mirrored": latent.flip(2), "half-turn": latent.flip(1, 2)}
    for name, expected in (turned | {"transposed": latent.transpose(1, 2)}).items():
        assert torch.equal(make_board_turn(name, (3, 3, 5))[1](latent), expected)


@pytest.mark.parametrize("name", ["chess", "backgammon", "mancala", "2048", "blackjack", "pig(players=3)"])
def test_the_quick_observation_is_open_spiels_own(name):
    game, rng = (
        setup_of(
            f"openspiel:{name}",
            **{"evaluation.opponents": ["random"] * (pyspiel.load_game(name).num_players() > 1)},
        ).source.make(),
        np.random.default_rng(0),
    )
    state = game.new_state()
    for _ in range(12):
        settle_chance(state, rng)
        if not state.is_terminal():
            assert (
                game.sight(state, state.current_player()) == np.float32(state.observation_tensor()).tobytes()
            )
            state.apply_action(rng.choice(state.legal_actions()))
