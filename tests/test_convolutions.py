"""Convolutions and their gradients in accel's kernels, against torch's in float64."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from muzero import accel
from muzero.accel import plan
from muzero.accel.compiled import CompiledStep
from muzero.accel.convolutions import convolution_kernels
from muzero.accel.stretch import shared_scratch
from muzero.networks.layers import Conv

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def random_case(seed):
    """Even seeds suit Winograd's tiles."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    size, stride, padding, inputs = 3, 1, 1, 16 * int(rng.integers(1, 4))
    if seed % 2:
        size, stride, inputs = (int(rng.integers(1, most)) for most in (6, 5, 20))
        padding = int(rng.integers(size))
    height, width = rng.integers(max(size - 2 * padding, 1), 22, 2).tolist()
    layer = Conv(inputs, 16 * int(rng.integers(1, 4)), size, stride, padding)
    return layer, torch.randn(int(rng.integers(2, 15)), height, width, inputs)


def assert_near(found, expected):
    assert_allclose(found, expected, atol=2e-5 * float(expected.abs().max()))


def by_kernel(op, *arguments):
    results = op(*arguments)
    outputs = [each.fill_(torch.nan) for each in (results if isinstance(results, tuple) else [results])]
    for piece in 2 * convolution_kernels(op, arguments, outputs, shared_scratch()):
        piece.kernel()  # nothing may be left over from the first time
    return outputs


@pytest.mark.parametrize("seed", range(40))
def test_a_tapes_convolution_and_its_gradients_equal_torchs(seed):
    layer, grids = random_case(seed)
    source, weight, bias = grids.permute(0, 3, 1, 2), layer.weight.detach(), layer.bias.detach()
    window = list(layer.stride), list(layer.padding), [1, 1], False, [0, 0], 1
    exact = [each.double().requires_grad_() for each in (source, weight, bias)]
    expected = aten.convolution(*exact, *window)
    (found,) = by_kernel(aten.convolution.default, source, weight, bias, *window)
    assert_near(found, expected.detach())

    gradient = torch.randn_like(found)
    arguments = gradient, source, weight, [len(bias)], *window, [True] * 3
    wanted = torch.autograd.grad(expected, exact, gradient.double())
    for pair in zip(by_kernel(aten.convolution_backward.default, *arguments), wanted, strict=True):
        assert_near(*pair)


@pytest.mark.parametrize(
    "options", [{"groups": 2}, {"dilation": 2}, {"stride": (1, 2)}, {"padding": (0, 1)}, {"out_channels": 8}]
)
def test_other_convolutions_are_left_to_torch(options):
    layer = nn.Conv2d(**{"in_channels": 16, "out_channels": 16, "kernel_size": 3, **options}).requires_grad_(
        False
    )
    source = torch.randn(2, 8, 8, 16).permute(0, 3, 1, 2)
    window = layer.stride, layer.padding, layer.dilation, False, [0, 0], layer.groups
    with pytest.raises(accel.RefusedError, match="torch suits"):
        by_kernel(aten.convolution.default, source, layer.weight, layer.bias, *window)


class Rectified(nn.Sequential):
    def step(self, grids, _):
        features = self[1](self[0](grids))
        return features, features.flatten(1)


@pytest.mark.parametrize("seed", range(0, 24, 2))
def test_searchs_tiles_equal_torch(seed):
    layer, grids = random_case(seed)
    model, actions = Rectified(layer, nn.ReLU()).requires_grad_(False), torch.zeros(len(grids), 0).long()
    program = accel.fast_inference(model, "step", grids, actions)
    assert [each.code for each in program.operations] == [plan.WINOGRAD]
    arrays = {name: each.numpy() for name, each in model.state_dict().items()}
    step, expected = CompiledStep(program, arrays), model.double()(grids.double()).flatten(1)
    step.load(arrays)
    found = np.empty((2, *expected.shape), np.float32)
    step(grids.view(1, len(grids), -1).numpy(), np.zeros(len(grids)), actions.numpy(), *found)
    assert_near(found[0], expected)
