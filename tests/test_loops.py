"""The loops that stand in for torch's operations on a tape, against torch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.nn import functional

from muzero.accel.guards import Trace
from muzero.accel.recording import Recorder
from muzero.accel.stretch import Stretch

aten = torch.ops.aten


def slope(function):
    def gradient(x, y, _):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(function(x), x, y)[0]

    return gradient


def normalised(x, *weights):
    return functional.layer_norm(x, x.shape[-1:], *weights, eps=0.1)


def row(x):
    return x[(0,) * (x.ndim - 1)]


def copied(x, y, z):
    torch._foreach_copy_([x, y], [z, row(z)])
    return x + 2 * y


def padded(x, y, _):
    x = x.detach().requires_grad_()
    return torch.autograd.grad(x[..., ::2], x, y[..., ::2])[0]


LOOPED = {
    "add": lambda x, y, z: torch.add(x, row(y), alpha=-0.3) + 2 + z[..., :1],
    "subtract": lambda x, y, z: 1 - torch.sub(-x, y, alpha=2) - torch.rsub(z, 3, alpha=0.5),
    "multiply": lambda x, y, z: x * y * 3 * (z > 0),
    "divide": lambda x, y, z: x / (y * y + 1) / 3 + (z * z + 1).reciprocal(),
    "three operands": lambda x, y, z: x.addcmul(y, z, value=-2).addcdiv(y, z * z + 1, value=0.5),
    "in place": lambda x, y, z: x.mul_(x).add_(y).addcmul_(x, z, value=2).lerp_(z, 0.1).relu_(),
    "lerp": lambda x, y, z: x.lerp(y, z).lerp(z, 0.9),
    "where": lambda x, y, z: torch.where(x > 0, y, z),
    "clamp": lambda x, y, z: x.clamp(-0.5, 0.2) + y.clamp(min=0.1) + z.clamp(max=0),
    "powers": lambda x, y, _: x.square().sqrt() + y.pow(1),
    "sum": lambda x, y, z: x.sum() + y.sum(0, keepdim=True) + z.sum(-1)[..., None],
    "mean": lambda x, y, z: x.mean() + y.mean((0, -1) if y.ndim > 1 else 0).sum() + z.mean(0),
    "norm": lambda x, y, _: x.norm() + torch.linalg.vector_norm(y, dim=-1),
    "layer norm": lambda x, y, z: normalised(x) + normalised(y, row(x)) + normalised(z, row(x), row(y)),
    "layer norm's slope": slope(normalised),
    "cat": lambda x, y, _: torch.cat([x, y[..., :1], x.clone()], -1),
    "stack": lambda x, y, z: torch.stack([x, y, z], -1) + torch.stack([x, y, z]).movedim(0, -1),
    "constants": lambda x, y, _: torch.ones_like(x).add_(y) + x.new_zeros(1).add_(1),
    "copies": copied,
    "a slice's slope": padded,
    "relu": lambda x, *_: x.relu(),
    "relu's slope": slope(torch.relu),
    "elu": lambda x, y, z: functional.elu(x) + 1e8 * functional.elu(1e-8 * y) + 20 * functional.elu(z / 20),
    "the slopes of gates": lambda x, y, z: aten.sigmoid_backward(x, y) + aten.tanh_backward(x, z),
    "elu's slope": slope(lambda x: functional.elu(x, 0.7)),
}
NEAR_MISSES = {
    "integers": lambda x, y, _: x * y.long() + (y.long() + 2**40 + 1).remainder(2),
    "doubles": lambda x, *_: (x.double() + 1e9) - 1e9,
    "other powers": lambda x, y, _: x.pow(3) + y.norm(1),
    "selu": lambda x, y, z: functional.selu(x) + slope(functional.selu)(y, z, None),
    "elu in place": slope(lambda x: functional.elu(x * 1, inplace=True)),
    "rounded division": lambda x, *_: x.div(0.3, rounding_mode="floor"),
    "an output that is given": lambda x, y, z: torch.add(x, y, out=z),
    "four axes": lambda x, y, _: x[..., None] * y[:, :1, :, None] + x[:, :, :1, None] * torch.ones(4, 1, 2),
    "a negated view": lambda x, *_: torch.fft.rfft(x).conj().imag * 2,
    "copies that are returned": lambda x, y, _: aten._foreach_copy([x], [y])[0] + 2 * x,
    "a bound that is NaN": lambda x, *_: x.clamp(min=np.nan),
    "a product that counts for nothing": lambda x, y, _: x[0].addmm(y[0] / 0, x[0, :3], alpha=0),
    "unaligned memory": lambda x, *_: (
        x + torch.frombuffer(bytearray(b"?" * 12 + b"@"), dtype=x.dtype, offset=1)
    ),
    "nothing": lambda x, y, _: torch.cat([x[:0], y]) + x[:0].sum(),
    "flags": lambda x, y, _: (x > 0).sum() + ((x > 0) + (y > 0)) * x + (y > 0).sum(dtype=torch.float32),
}


def scattered(shape, rng):
    """Its axes lie in memory in any order, perhaps with gaps."""
    order, gap = rng.permutation(len(shape)), int(rng.integers(1, 3))
    whole = torch.zeros([gap * shape[axis] + 1 for axis in order])
    return whole[(slice(1, None, gap),) * len(shape)].permute(np.argsort(order).tolist())


def compare(function, shape, rng, special=None):
    """Return the tape, once it has given torch's result on inputs that it was not recorded with."""
    inputs = [scattered(shape, rng) for _ in range(3)]
    with Recorder(Trace()) as recording:
        result = function(*inputs)
    assert not recording.fault
    fresh = torch.from_numpy(rng.standard_normal((3, *shape), np.float32))
    if special is not None:
        fresh.view(3, -1)[rng.integers(3), 0] = special
    with torch.no_grad():
        torch._foreach_copy_(inputs, list(fresh))
        for kernel in recording.tape:
            kernel()
    assert_allclose(result, function(*fresh), rtol=1e-4, atol=1e-4, err_msg=str(shape))
    return recording.tape


@pytest.mark.parametrize("name", LOOPED)
def test_loops_give_torchs_numbers_for_any_shape_and_layout(name):
    rng = np.random.default_rng(0)
    for shape in [(1,), (2500,), (40, 3), (3, 1, 20), *rng.integers(1, 30, (3, 3)).tolist()]:
        compare(LOOPED[name], shape, rng)
    tape = compare(LOOPED[name], (20, 30), rng)
    assert sum(not isinstance(each, Stretch) for each in tape) <= (name in ("multiply", "where"))  # a `>`


@pytest.mark.parametrize(
    "name", sorted(LOOPED.keys() - {"elu's slope"})
)  # where torch's own two paths differ
def test_loops_hide_no_nan(name):
    rng = np.random.default_rng(0)
    for _ in range(5):
        compare(LOOPED[name], (4, 20), rng, np.nan)


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_what_loops_cannot_do_is_left_to_torch(name):
    tape = compare(NEAR_MISSES[name], (5, 4, 3), np.random.default_rng(0))
    assert not all(isinstance(each, Stretch) for each in tape)


def test_a_long_sum_loses_no_more_than_torchs():
    x = torch.full([1 << 20], 0.1)
    with Recorder(Trace()):
        whole, columns = x.sum(), x.view(-1, 64).sum(0)
    assert_allclose([whole, 64 * columns[0]], x.double().sum(), rtol=2e-4)
