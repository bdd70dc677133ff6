import multiprocessing
import os
from itertools import compress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from muzero import accel
from muzero.agents.muzero import action_values
from muzero.agents.muzero.loss import unrolled_loss
from muzero.agents.muzero.trainer import UnrollTrainer
from muzero.config.layers import read_layer
from muzero.config.settings import LearnerSettings
from muzero.errors import DivergedError
from muzero.jobs.helper import Helper
from muzero.learning.optimizers import Optimizer, orthogonalised
from muzero.networks.distributions import Gaussian
from muzero.networks.layers import Conv
from muzero.workers.learner import Learner
from tests.helpers import ROOT, played_batches, quirk, setup_of, toy
from tests.reference_learner import PlainLearner

SMALL = {"learner.batch_size": 16}
STATE_VALUES = {"model.action_values": False}
CHANCE = {"algorithm": "stochastic-muzero", "model.chance_codes": 5}


def stirred(trainer):
    """Heads begin at zero, which would hide every gradient behind them."""
    with torch.no_grad():
        for parameter in trainer.model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    state = trainer.state_dict()
    return state | {name: trainer.model.arrays() for name in ("model", "target")} | {"optimizer": {}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cartpole", {}),
        ("cartpole", {"env.stacked_frames": 2, "env.stacked_actions": 2, "learner.value_weight": 0.3}),
        ("tictactoe", {}),
        ("connect4", {"model.latent": 8}),
        ("openspiel:mancala", {}),
        (toy("Lamp"), {"model.latent": 8, "learner.augment": False}),
        (toy("Lamp"), {"env.kwargs": {"length": 9}, "model.kind": "resnet", "model.latent": 16}),
        (toy("Lamp"), {"env.kwargs": {"length": 9}, **STATE_VALUES, "learner.encode_once": True}),
        (quirk("Cockpit"), {"env.stacked_frames": 2}),
        ("pendulum", {}),
        (toy("Aim"), {"model.min_std": 0.3}),
        ("cartpole", {**CHANCE, "learner.value_weight": 0.3, "learner.discount": 0.8}),
        ("openspiel:pig(winscore=10)", CHANCE),
        (toy("Coin"), {**CHANCE, "learner.unroll": 1, "learner.decoder_weight": 1}),
        (toy("Aim"), {**CHANCE, "learner.unroll": 1}),
        ("cartpole", STATE_VALUES),
        ("cartpole", {**CHANCE, **STATE_VALUES}),
        ("pendulum", STATE_VALUES),
        ("pendulum", {"learner.imitation": 0.5, "replay.alpha": 0.5}),
        ("pendulum", {"learner.td_steps": 3, "learner.unroll": 2}),
        ("pendulum", {"learner.td_steps": 1}),
        (toy("Dials"), {}),
        (toy("Masked"), {}),
        ("cartpole", {"model.core": "gru", "learner.batch_size": 40}),
        ("pendulum", {"model.core": "lstm", **STATE_VALUES}),
        (toy("Lamp"), {"model.core": "gru", "model.latent": 8, "learner.augment": False}),
    ],
)
def test_loss_and_gradients_are_those_of_a_plain_step(name, settings):
    (config, spec, _), (batch,) = played_batches(
        name, 1, **SMALL | settings, **{"learner.max_gradient_norm": 1e9}
    )
    trainer = UnrollTrainer(config, spec, np.random.default_rng(0))
    trainer.update([batch])
    for head in (trainer.model.value, trainer.model.reward):
        head.cover(100.0)
    state = stirred(trainer)
    state["target"]["value.expectation.bins"] *= 0.1
    trainer.load_state_dict(state)
    plain = PlainLearner(config, spec, state)
    with torch.random.fork_rng():  # so that both draw the same chance codes
        loss = plain.loss(batch)
    loss.backward()
    ((priorities, metrics),) = trainer.update([batch])
    assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
    assert_allclose(priorities.error, plain.errors, atol=1e-3)
    for name, gradient in trainer.optimizer.named_gradients().items():
        assert_allclose(gradient, plain.model.get_parameter(name).grad, atol=2e-5, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("name", ["cartpole", "pendulum"])
def test_so_they_are_with_long_returns_and_pessimism(monkeypatch, name):
    """An untrained model takes all for chance, and so would use neither."""
    turns = {name: (start, 3.0) for name, (start, _) in action_values._TURNS.items()}
    monkeypatch.setattr(action_values, "_TURNS", turns)
    for limit in ("all_chance", "fast", "jumpy"):
        monkeypatch.setattr(PlainLearner, limit, 3.0)
    test_loss_and_gradients_are_those_of_a_plain_step(name, {})


@pytest.mark.parametrize("optimizer", ["adamw", "adam", "sgd"])
def test_optimisers_agree_with_torchs(optimizer):
    settings = {"optimizer": optimizer, "batch_size": 16, "max_gradient_norm": 0.5}
    (config, spec, _), batches = played_batches(
        "cartpole", 4, learner=settings, env={"observation_range": (-2, 2)}
    )
    trainer = UnrollTrainer(config, spec, np.random.default_rng(0))
    for head in (trainer.model.value, trainer.model.reward):
        head.cover(100.0)
    state = stirred(trainer)
    state["target"]["value.expectation.bins"] *= 0.1
    trainer.load_state_dict(state)
    plain = PlainLearner(config, spec, state)
    losses = [metrics["loss"] for _, metrics in trainer.update(batches)]
    assert_allclose(losses, [plain.update(batch) for batch in batches], rtol=1e-4)
    for name, array in plain.model.arrays().items():
        assert_allclose(trainer.model.arrays()[name], array, atol=2e-4, err_msg=name)


def test_muon_agrees_with_torchs():
    torch.manual_seed(0)
    model = nn.ModuleList([nn.Linear(24, 8), nn.Linear(8, 40), Conv(3, 6), nn.Linear(5, 4)])
    hidden = [layer.weight for layer in model[:3]]
    settings = LearnerSettings(optimizer="muon", momentum=0.8, weight_decay=0.3, max_gradient_norm=1e9)
    ours, parameters = Optimizer(dict(model.named_parameters()), hidden, settings), list(model.parameters())
    # torch's Muon takes only matrices, so a convolution has a row for each output channel.
    copies = [each.detach().reshape(len(each), -1).clone().requires_grad_() for each in parameters]
    is_hidden = [any(each is weight for weight in hidden) for each in parameters]
    shared = {"lr": 0.1, "weight_decay": 0.3}
    theirs = [
        torch.optim.Muon(compress(copies, is_hidden), momentum=0.8, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW(compress(copies, np.logical_not(is_hidden)), betas=(0.8, 0.999), **shared),
    ]
    for step in range(4):
        gradients = [torch.randn(each.shape) for each in parameters]
        ours.differentiate(sum((each * gradient).sum() for each, gradient in zip(parameters, gradients)))
        ours.step(torch.tensor(ours.rates(0.1, step)))
        for copy, gradient in zip(copies, gradients):
            copy.grad = gradient.view(copy.shape)
        for optimizer in theirs:
            optimizer.step()
        for parameter, copy, muon in zip(parameters, copies, is_hidden):  # torch's Muon rounds to bfloat16
            assert_allclose(
                parameter.detach().reshape(copy.shape), copy.detach(), atol=3e-3 if muon else 1e-6
            )


@pytest.mark.parametrize("shape", [(6, 20), (20, 6), (9, 9)])
def test_newton_schulz_changes_only_the_singular_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):  # the quintic of Jordan et al. (2024)
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    assert_allclose(orthogonalised(torch.tensor(matrix)), left * values @ right, atol=1e-9)
    assert_allclose(values, 1, atol=0.35)


def test_the_gaussian_agrees_with_torchs():
    torch.manual_seed(0)
    gaussian = Gaussian(setup_of(toy("Aim")).spec, min_std=0.2)
    outputs, action = torch.randn(7, 4), torch.randn(7, 2)
    normal = torch.distributions.Normal(outputs[:, :2], 0.2 + 0.6 * outputs[:, 2:].exp())
    log_prob, entropy = gaussian.log_prob_and_entropy(outputs, None, action)
    assert_allclose(log_prob, normal.log_prob(action).sum(1), rtol=1e-5)
    assert_allclose(entropy, normal.entropy().sum(1), rtol=1e-5)
    stored = torch.cat([normal.mean, normal.variance], 1)
    assert_allclose(gaussian.log_prob(stored, action), log_prob, rtol=1e-5)


def test_the_paper_halves_the_gradient_into_the_dynamics_and_scales_latents():
    paper = read_layer(ROOT / "configs/algorithms/paper.toml").values
    (config, spec, _), (batch,) = played_batches("cartpole", 1, **paper | SMALL | {"learner.unroll": 2})
    trainer = UnrollTrainer(config, spec, np.random.default_rng(0))
    example, gradients = trainer.prepare(batch), []
    for settings in (config.learner, config.learner.model_copy(update={"dynamics_gradient_scale": 1.0})):
        latents = unrolled_loss(trainer.model, example, settings).latents
        gradients.append(torch.autograd.grad(latents[2].square().sum(), trainer.model.stem[1].weight)[0])
    assert_allclose(gradients[0], gradients[1] / 4, atol=1e-5)
    assert gradients[0].abs().max() > 0.01
    assert_allclose([latents.detach().amin(-1), latents.detach().amax(-1) - 1], 0, atol=1e-3)


def test_a_learner_that_met_a_non_finite_loss_gives_out_nothing():
    (config, spec, _), (good, bad) = played_batches("cartpole", 2, **SMALL)
    learner = Learner(config, spec)
    learner.learn([good])
    bad.policy[0, 0, 0] = np.inf
    for attempt in (lambda: learner.learn([bad, good]), learner.weights, learner.state_dict):
        with pytest.raises(DivergedError, match="not finite"):
            attempt()


def learn_as_one_of(rank, count, folder, setup, batches):
    if count > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=count)
    trainer = UnrollTrainer(setup.config, setup.spec, np.random.default_rng(0))
    results = trainer.update(batches)
    outcome = {
        "errors": results[-1][0].error,
        "metrics": list(results[-1][1].values()),
        **trainer.model.arrays(),
    }
    np.savez(folder / f"{rank} of {count}.npz", **outcome)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "own"),
    [
        (toy("Lamp"), {"env.kwargs": {"length": 9}}),
        (toy("Lamp"), {"env.kwargs": {"length": 9}, "model.core": "gru", "replay.alpha": 0.5}),
        ("pendulum", {}),
    ],
)
def test_several_learners_make_the_update_of_one(tmp_path, name, own):
    settings = {
        "learner": {"batch_size": 17, "optimizer": "sgd", "learning_rate": 0.1},
        "env.stacked_frames": 2,
        "accelerate": False,  # as several always are. A tape rounds otherwise, which can flip a ReLU
    }
    setup, batches = played_batches(name, 4, **own, **settings)
    learn_as_one_of(0, 1, tmp_path, setup, batches)
    multiprocessing.set_forkserver_preload([__name__])  # so that torch is imported once
    torch.multiprocessing.start_processes(
        learn_as_one_of, (2, tmp_path, setup, batches), 2, start_method="forkserver"
    )
    alone, first, second = (np.load(tmp_path / f"{name}.npz") for name in ("0 of 1", "0 of 2", "1 of 2"))
    assert len(batches[0].bootstrap_observation) and np.abs(alone["value.logits.weight"]).max() > 1e-3
    for name in alone:
        assert_allclose(first[name], alone[name], rtol=1e-4, atol=1e-5, err_msg=name)
        np.testing.assert_array_equal(first[name], second[name], name)


def test_a_tape_replays_any_shapes_products_and_their_gradients():
    def step(left, right, bias):
        with torch.enable_grad():
            leaves = [each.detach().requires_grad_() for each in (left, right, bias)]
            result = torch.nn.functional.linear(*leaves).tanh()
            result = torch.addmm(result, leaves[0], leaves[1].T, beta=-0.5, alpha=0.1)
            gradients = torch.autograd.grad(result.square().sum(), leaves)
        return {"all": torch.cat([each.detach().flatten() for each in (result, *gradients)])}

    for rows, depth, columns in np.random.default_rng(0).integers(1, 70, (25, 3)).tolist():
        taped = accel.fast_step(step, [], pytest.fail)
        for _ in range(4):
            inputs = torch.randn(rows, depth), 0.2 * torch.randn(columns, depth), torch.randn(columns)
            assert_allclose(taped(*inputs)["all"], step(*inputs)["all"], atol=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cartpole", {}),
        ("connect4", {"model.latent": 16, "model.torso_blocks": 1}),
        (toy("Lamp"), {"env.kwargs": {"length": 9}}),
    ],
)
def test_a_helper_thread_changes_no_number(name, settings, monkeypatch):
    (config, spec, _), batches = played_batches(
        name, 14, **settings, **SMALL, **{"learner.target_interval": 5}
    )
    states, started, start = [], [], Helper.start
    monkeypatch.setattr(Helper, "start", lambda self, work: started.append(work) or start(self, work))
    for actors in (0, 1):
        trainer = UnrollTrainer(
            config.model_copy(update={"num_actors": actors}), spec, np.random.default_rng(0)
        )
        trainer.load_state_dict(stirred(trainer))
        trainer.update(batches[:3])
        trainer.update(batches[3:])
        assert bool(started) == bool(actors) and not trainer.notices
        states.append(trainer.state_dict())
    np.testing.assert_equal(*states)


def test_what_a_helper_has_yet_to_read_is_not_overwritten():
    class Idle:
        def start(self, work):
            return work

    layer = Conv(16, 16, 3, 1, 1)

    def step(grids, slopes):
        grids = grids.clone()
        outputs = layer(grids)
        first, second = (torch.autograd.grad(outputs, layer.weight, slopes, True)[0] for _ in range(2))
        noisy, noise = first + torch.rand_like(first), torch.rand(5)
        (third,) = torch.autograd.grad(outputs, layer.weight, slopes)
        offset = grids.mean()
        shifted = third + offset
        offset.zero_()
        (fourth,) = torch.autograd.grad(layer(grids), layer.weight, slopes)
        grids.zero_()
        return {"all": torch.cat([each.flatten() for each in (noisy, noise, second, shifted, fourth)])}

    taped = accel.fast_step(step, [], pytest.fail, Idle())
    for seed in range(5):
        inputs, results = torch.randn(2, 3, 5, 5, 16) + 1, []
        for function in (taped, step):
            torch.manual_seed(seed)
            results.append(function(*inputs)["all"].clone())
        assert_allclose(*results, atol=1e-2)
