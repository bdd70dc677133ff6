"""Each fast path gives torch's numbers, or steps aside."""

import copy
import importlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn
from torch.nn import functional

from muzero import accel
from muzero.accel import guards, lowering, taping
from muzero.accel.compiled import CompiledStep
from muzero.agents import make_trainer
from muzero.agents.inference import Inference
from muzero.agents.models import make_plan
from muzero.agents.muzero import gradient_step
from muzero.agents.muzero.dynamics import Dynamics
from tests.helpers import played_batches, toy

WIDTH = 12


class Layer(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts, self.gain = (
            function,
            nn.ModuleList(parts),
            nn.Parameter(torch.randn(WIDTH)),
        )

    def forward(self, x):
        return self.function(x, self.gain, *self.parts)


def read_again(x, _, relu):
    return relu(x) + x


def add_in_place(x, _):
    kept = x
    x += 1
    return x * kept


def linear():
    return nn.Linear(WIDTH, WIDTH)


def lstm(x, _, cell):
    hidden, memory = cell(x, (x * 0.5, torch.tanh(x)))
    return hidden + memory


FAST = {
    **{
        kind.__name__: kind for kind in (nn.ReLU, nn.GELU, nn.SiLU, nn.Mish, nn.Tanh, nn.Sigmoid, nn.Identity)
    },
    "tanh GELU": lambda: nn.GELU("tanh"),
    "ELU": lambda: nn.ELU(0.7),
    "LeakyReLU": lambda: nn.LeakyReLU(0.2),
    "Linear": linear,
    "no bias": lambda: nn.Linear(WIDTH, WIDTH, bias=False),
    "LayerNorm": lambda: nn.LayerNorm(WIDTH),
    "two-axis LayerNorm": lambda: nn.Sequential(nn.Unflatten(1, (3, 4)), nn.LayerNorm((3, 4)), nn.Flatten()),
    "f + 1.0": lambda: Layer(lambda x, _: x + 1.0),
    "f + f": lambda: Layer(lambda x, _: x + x),
    "f * 0.5": lambda: Layer(lambda x, _: x * 0.5),
    "2 - f / 3": lambda: Layer(lambda x, _: 2 - x / 3),
    "weights": lambda: Layer(lambda x, gain: x * gain - gain),
    "gate": lambda: Layer(lambda x, _, layer: x * layer(x).sigmoid(), linear()),
    "functions": lambda: Layer(lambda x, _: functional.gelu(x) + functional.silu(-x) + functional.relu(x)),
    "concatenation": lambda: Layer(
        lambda x, _, layer: layer(torch.cat([x, x.tanh()], -1)), nn.Linear(24, WIDTH)
    ),
    "halves": lambda: Layer(lambda x, _: torch.cat([x.chunk(2, 1)[1], x[:, :6]], 1)),
    "a view": lambda: Layer(
        lambda x, _, layer: layer(x.view(x.shape[0], 3, 4)).reshape(-1, WIDTH), nn.Linear(4, 4)
    ),
    "a ReLU beside its input": lambda: Layer(
        lambda x, _, layer: read_again(layer(x), _, torch.relu), linear()
    ),
    "GRUCell": lambda: Layer(lambda x, _, cell: cell(x, cell(x)), nn.GRUCell(WIDTH, WIDTH)),
    "LSTMCell": lambda: Layer(lstm, nn.LSTMCell(WIDTH, WIDTH, bias=False)),
}
SLOW = {
    "across the batch": lambda: Layer(lambda x, _: x - x.mean(0)),
    "the batch's size": lambda: Layer(lambda x, _: x / x.shape[0]),
    "a branch": lambda: Layer(lambda x, _: x if x.sum() > 0 else -x),
    "a rare choice": lambda: Layer(lambda x, _: -x if random.random() < 0.01 else x),
    "a draw": lambda: Layer(lambda x, _: x + random.random()),
    "in place": lambda: Layer(lambda x, _: add_in_place(x + 0, _)),
    "an in-place ReLU": lambda: Layer(lambda x, _, relu: read_again(x + 0, _, relu), nn.ReLU(inplace=True)),
    "a subclass": lambda: type("Doubled", (nn.Linear,), {"forward": lambda s, x: 2 * x @ s.weight})(
        WIDTH, WIDTH
    ),
    "a hook": lambda: (layer := linear(), layer.register_forward_hook(lambda *each: each[2] + 1))[0],
    "Softmax": lambda: nn.Softmax(-1),
}


class Stack(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers, self.head = nn.Sequential(*layers), nn.Linear(WIDTH, 3)

    def step(self, source, actions):
        state = self.layers(source)
        return state, self.head(state)


@torch.no_grad()
def is_fast_and_equal(names):
    """False if it is refused. The weights and the inputs are not those that it was checked on."""
    model, none = (
        Stack([(FAST | SLOW)[name]() for name in names]).eval(),
        torch.zeros(50, 0, dtype=torch.int64),
    )
    try:
        program = accel.fast_inference(model, "step", torch.randn(7, WIDTH), none[:7])
    except accel.RefusedError:
        return False
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    arrays, source = (
        {name: each.numpy() for name, each in model.state_dict().items()},
        3 * torch.randn(50, WIDTH),
    )
    step, found = CompiledStep(program, arrays), [np.zeros((50, size), np.float32) for size in (WIDTH, 3)]
    step.load(arrays)
    step(source[None].numpy(), np.zeros(50, np.int64), none.numpy(), *found)
    for ours, torchs in zip(found, model.step(source, none)):
        assert_allclose(ours, torchs, rtol=1e-3, atol=3e-4, err_msg=str(names))
    return True


@pytest.mark.parametrize("name", FAST | SLOW)
def test_usual_layers_stay_fast_and_others_are_refused(name):
    torch.manual_seed(0)
    assert is_fast_and_equal([name]) == (name in FAST)


def test_random_modules_equal_torch_or_are_refused():
    rng = random.Random(0)
    torch.manual_seed(0)
    for _ in range(80):
        names = [rng.choice(list(SLOW if rng.random() < 0.08 else FAST)) for _ in range(rng.randint(2, 5))]
        assert is_fast_and_equal(names) or not FAST.keys() >= set(names), names


class Schedule:
    step = 0


def accumulated(x, _):
    total = torch.tensor(0.0)
    for row in x[:2]:
        total += row.square().mean()
    return total


def counting(x, state):
    state.calls = getattr(state, "calls", 0) + 1
    return x.square().mean() * (state.calls > 9)


def moving_average(x, state):
    state.average = 0.9 * getattr(state, "average", torch.zeros(())) + 0.1 * x.mean().detach()
    return (x - state.average).square().mean()


def assigning(x, state):
    state.count.data = state.count.data + 1
    return x.square().mean() * (state.count > 9)


TAPED = {
    "square": lambda x, _: x.square().mean(),
    "+=": accumulated,
    "where": lambda x, _: torch.where(x > 0, x, 0.1 * x).mean() / x.detach().abs().max(),
    "noise": lambda x, _: (x + 0.1 * torch.randn_like(x)).tanh().mean(),
    "classes": lambda x, _: functional.cross_entropy(x, x.detach().argmin(1)),
    "a reduced loss": lambda x, _: functional.mse_loss(x, x.detach().flip(0)),
    "dropout": lambda x, _: functional.dropout(x).square().mean(),
    "indexing": lambda x, _: x[torch.arange(4), x[:4].argmax(1)].sum(),
}
UNTAPED = {
    "warm-up": lambda x, state: x.square().mean() * min(1, max(0, state.step - 9) / 5),
    "a class's attribute": lambda x, _: x.square().mean() * (Schedule.step > 9),
    "item": lambda x, _: (x / x.max().item()).mean(),
    "any": lambda x, _: x.mean() if (x > 2.5).any() else x.square().mean(),
    "mask": lambda x, _: x[x > 0].mean(),
    "tolist": lambda x, _: x.mean() * x.tolist()[0][0],
    "a list of tensors": lambda x, _: x.mean() * torch.tensor([x[0, 0].detach(), x[1, 1].detach()]).sum(),
    "resizing": lambda x, _: x.mean() * (x.detach() + 1).resize_(1000).fill_(2).mean(),
    "a slope of zero": lambda x, _: (x.sgn() * x).mean(),
    "a counter": counting,
    "a rebound tensor": moving_average,
    "assigned data": assigning,
    "a log": lambda x, state: state.log.append(1) or x.mean() * len(state.log),
    "an iterator": lambda x, state: x.square().mean() * (next(state.ticks) > 9),
    "Python's random": lambda x, _: x.square().mean() * (random.random() < 0.1),
    "numpy's random": lambda x, state: x.square().mean() * (state.rng.random() < 0.1),
}


def descend(names, fast, updates=16):
    """The weights and losses after some updates, and any refusals."""
    torch.manual_seed(0)
    random.seed(0)
    model, state, refusals, losses = nn.Sequential(linear(), nn.ReLU(), linear()), Schedule(), [], []
    state.log, state.ticks, state.rng = [], itertools.count(), np.random.default_rng(0)
    state.count = torch.zeros(())
    terms, parameters = [(TAPED | UNTAPED)[name] for name in names], list(model.parameters())

    def step(inputs):
        outputs = model(inputs)
        loss = sum(term(outputs, state) for term in terms)
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            torch._foreach_add_(parameters, gradients, alpha=-0.02)
        return {"loss": loss.detach()}

    run = accel.fast_step(step, parameters, refusals.append) if fast else step
    for update, inputs in enumerate(4 * torch.randn(updates, 8, WIDTH)):
        Schedule.step = update
        losses.append(run(inputs)["loss"].item())
    return nn.utils.parameters_to_vector(parameters).detach(), losses, refusals


def refusals_of_an_equal_descent(names):
    (weights, losses, refusals), expected = descend(names, True), descend(names, False)
    assert_allclose(losses, expected[1], rtol=1e-3, atol=1e-4, err_msg=str(names))
    assert_allclose(weights, expected[0], atol=1e-4, err_msg=str(names))
    return refusals


@pytest.mark.parametrize("name", TAPED | UNTAPED)
def test_a_loss_is_taped_only_if_that_gives_torchs_numbers(name):
    assert len(refusals_of_an_equal_descent([name])) == (name in UNTAPED)


def test_random_losses_equal_torch_or_are_refused():
    rng = random.Random(0)
    for _ in range(15):
        names = rng.sample(list(TAPED), 2) + rng.sample(list(UNTAPED), rng.randint(0, 1))
        assert len(refusals_of_an_equal_descent(names)) == len(names) - 2


def test_an_import_on_first_use_is_not_taken_for_the_functions_own_code(tmp_path, monkeypatch):
    def afterwards():
        pass

    (tmp_path / "late.py").write_text("count = sum(each for each in range(3))")
    monkeypatch.syspath_prepend(tmp_path)
    trace = guards.Trace()
    with guards.tracing(trace):
        importlib.import_module("late")
        afterwards()
    assert list(trace.code) == [afterwards.__code__]


def test_the_tape_is_checked_again_as_the_run_goes_on(monkeypatch):
    monkeypatch.setattr(taping, "CHECK_INTERVAL", 10)
    scale, refusals = torch.ones(3), []
    fast = accel.fast_step(lambda x: {"y": x * scale}, [], refusals.append)
    for call in range(1, 16):
        if call == 6:
            fast._tape.clear()  # a fault that no guard sees
        result = fast(torch.full([3], 1.0 + (call > 5)))["y"]
    assert result.tolist() == [2] * 3 and refusals == ["its tape gave another y than torch"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cartpole", {}),
        ("tictactoe", {}),
        ("pendulum", {"algorithm": "stochastic-muzero", "learner.unroll": 1}),
        (toy("Dials"), {"model.latent_norm": "min-max", "learner.dynamics_gradient_scale": 0.5}),
        ("cartpole", {"model.torso": toy("torso")}),
    ],
)
def test_our_own_models_are_fast_and_equal_plain_torch(name, settings):
    (config, spec, _), batches = played_batches(name, 6, **settings, **{"learner.batch_size": 32})
    trainers, losses = [], []
    for each in (config, config.model_copy(update={"accelerate": False})):
        trainers.append(make_trainer(each, spec, np.random.default_rng(0)))
        losses.append([metrics["loss"] for _, metrics in trainers[-1].update(batches)])
    assert_allclose(*losses, rtol=2e-3)
    fast, plain = (each.weights().plan for each in trainers)
    assert (
        not trainers[0].notices and fast.initial and fast.recurrent and not (plain.initial or plain.recurrent)
    )


@pytest.mark.parametrize("accelerate", [True, False])
def test_weights_may_be_frozen_or_assigned_to_midway(accelerate):
    (config, spec, _), batches = played_batches(
        "cartpole", 10, accelerate=accelerate, **{"learner.batch_size": 8}
    )
    trainer = make_trainer(config, spec, np.random.default_rng(0))
    trainer.update(batches[:5])
    frozen, assigned = trainer.model.dynamics.state.weight, trainer.model.dynamics.change.weight
    frozen.requires_grad_(False)
    assigned.data = assigned.data.clamp(-0.01, 0.01)
    before = frozen.clone()
    trainer.update(batches[5:])
    assert torch.equal(frozen, before) and 0.012 < assigned.abs().max() < 0.03


def test_a_loss_that_is_patched_in_runs_on_every_update(monkeypatch):
    calls, original = [], gradient_step.unrolled_loss
    monkeypatch.setattr(gradient_step, "unrolled_loss", lambda *each: calls.append(1) or original(*each))
    (config, spec, _), batches = played_batches("cartpole", 9, **{"learner.batch_size": 8})
    trainer = make_trainer(config, spec, np.random.default_rng(0))
    trainer.update(batches)
    assert len(calls) == 9 and "plain torch, since it depends on `calls`" in trainer.notices[0]


def test_an_edit_to_the_dynamics_reaches_training_and_search(monkeypatch):
    (config, spec, _), batches = played_batches("cartpole", 1, **{"learner.batch_size": 8})

    def trained():
        trainer = make_trainer(config, spec, np.random.default_rng(0))
        return trainer, trainer.update(copy.deepcopy(batches))[0][1]["consistency_loss"]

    before, original = trained()[1], Dynamics.forward
    monkeypatch.setattr(Dynamics, "forward", lambda *each: (original(*each)[0] + 5.0, original(*each)[1]))
    trainer, after = trained()
    inference = Inference(config, spec, trainer.weights(), 1)
    inference._states = np.zeros((2, 1, config.model.latent), np.float32)
    inference._outputs = np.zeros((1, make_plan(config, spec).outputs), np.float32)
    inference.expand(np.zeros(1, np.int64), np.zeros(1, np.int64), 1)
    assert after > before + 10 and inference._states[1].mean() == pytest.approx(5, abs=1e-3)


def test_other_threads_run_torch_as_usual_while_a_model_is_traced(monkeypatch):
    theirs, x, found = nn.Sequential(linear(), nn.LayerNorm(WIDTH)), torch.randn(3, WIDTH), []
    is_leaf = lowering._Tracer.is_leaf_module

    def interrupted(*arguments):
        with ThreadPoolExecutor(1) as pool:
            found.append(pool.submit(theirs, x).result())
        return is_leaf(*arguments)

    monkeypatch.setattr(lowering._Tracer, "is_leaf_module", interrupted)
    assert is_fast_and_equal([next(iter(FAST))])
    assert found and all(torch.equal(each, theirs(x)) for each in found)
