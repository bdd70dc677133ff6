"""Starting a larger model from a smaller one's weights."""

import numpy as np
import pytest
import torch

import muzero
from muzero.agents.growth import grown
from muzero.agents.models import make_model
from tests import games
from tests.helpers import setup_of


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        (games.Pawns, {}),
        (games.Pile, {}),
        ("connect4", {"algorithm": "alphazero"}),
        ("pendulum", {}),
        ("cartpole", {"model.value_prefix": 2, "env.stacked_actions": 2}),
        ("cartpole", {"algorithm": "ppo"}),
    ],
)
def test_the_larger_model_begins_as_the_same_function(name, settings):
    small, spec, _ = setup_of(name, **settings)
    sizes = small.model
    more = {name: getattr(sizes, name) + 1 for name in ("torso_blocks", "dynamics_blocks")}
    more |= {"latent": 2 * sizes.latent, "hidden": sizes.hidden * 3 // 2}
    large = small.model_copy(update={"model": sizes.model_copy(update=more)})
    old, new = (make_model(config, spec).requires_grad_(False) for config in (small, large))
    for parameter in old.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    new.load_arrays(grown(old.arrays(), small, large, spec))
    observation, past = torch.randn(5, *old.input_shape), torch.zeros(5, small.env.stacked_actions).long()
    (state, expected), (wide_state, found) = (model.initial(observation, past) for model in (old, new))
    assert expected.std(0).max() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    if small.searches:
        action = old.any_action().repeat(5, 1)
        found, expected = new.recurrent(wide_state, action)[1], old.recurrent(state, action)[1]
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.slow
def test_init_from_grows_and_plays_as_well_at_once(tictactoe, tmp_path):
    settings = {"init_from": tictactoe, "num_actors": 0, "max_env_steps": 1}
    muzero.train(
        run_dir=tmp_path / "large", model={"latent": 128, "hidden": 160, "torso_blocks": 3}, **settings
    )
    old, new = muzero.load(tictactoe), muzero.load(tmp_path / "large")
    assert sum(map(np.size, new.weights.arrays.values())) > 2 * sum(map(np.size, old.weights.arrays.values()))
    before, after = (
        muzero.evaluate(run, 200, mode="policy").mean_return for run in (tictactoe, tmp_path / "large")
    )
    assert after > before - 0.1 > 0.3
    with pytest.raises(muzero.InputError, match=r"do not fit: model\.latent is 8, and was 96"):
        muzero.train(run_dir=tmp_path / "small", model={"latent": 8}, **settings)


@pytest.mark.parametrize(
    ("name", "size", "expected"),
    [
        ("cartpole", "small", (64, 128, 0, 0)),
        ("cartpole", "large", (256, 512, 6, 6)),
        ("connect4", "medium", (64, 128, 6, 3)),
        ("connect4", "paper", (256, 256, 16, 16)),
    ],
)
def test_one_setting_picks_the_size(name, size, expected):
    model = setup_of(name, model={"size": size}).config.model
    assert (model.latent, model.hidden, model.torso_blocks, model.dynamics_blocks) == expected


@pytest.mark.slow
def test_and_grows_a_run_to_it(tictactoe, tmp_path):
    settings = {"num_actors": 0, "max_env_steps": 1, "evaluation": {"opponents": ["random"], "episodes": 2}}
    muzero.train(init_from=tictactoe, run_dir=tmp_path, model={"size": "medium"}, **settings)
    old, new = (muzero.load(run) for run in (tictactoe, tmp_path))
    assert new.config.model.latent == 2 * old.config.model.latent
    priors = [agent.analyse(agent.env.new_state()).prior for agent in (old, new)]
    assert np.ptp(priors[0]) > 0.01
    np.testing.assert_allclose(*priors, atol=1e-4)
