import numpy as np
import pytest
import torch
from torch import nn

from muzero import accel
from muzero.accel.compiled import CompiledStep
from muzero.networks.scaling import SubtractBackground
from muzero.networks.vision import Keypoints, make_reader


def test_keypoints_give_each_channels_place_and_height():
    grid = torch.zeros(1, 4, 8, 3)
    grid[0, 0, 7, 0] = 500  # which exp alone could not hold
    grid[0, 3, 0, 1] = grid[0, 3, 4, 1] = 50
    rows, columns, heights = Keypoints(4, 8)(grid).view(3, 3).tolist()
    assert rows == pytest.approx([-1.5, 1.5, 0], abs=1e-5)
    assert columns == pytest.approx([1.75, -0.75, 0], abs=1e-5)
    assert heights == pytest.approx([0.3 * (500 - np.log(32)), 0.3 * (50 - np.log(16)), 0], abs=1e-4)


def test_keypoints_have_the_gradient_of_their_values():
    grids = torch.randn(2, 3, 4, 2, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    assert torch.autograd.gradcheck(Keypoints(3, 4).double(), grids.requires_grad_())


class Pointing(nn.Module):
    def __init__(self, height, width):
        super().__init__()
        self.keypoints = Keypoints(height, width)

    def initial(self, grids, actions):
        return (points := self.keypoints(grids)), points


@pytest.mark.parametrize("shape", [(1, 9, 1), (7, 3, 5), (10, 10, 32), (21, 21, 16)])
@pytest.mark.parametrize("scale", [0.1, 5, 300])
def test_search_finds_the_keypoints_that_torch_does(shape, scale):
    grids = scale * torch.randn(50, *shape, generator=torch.Generator().manual_seed(0))
    model, actions = Pointing(*shape[:2]), torch.zeros(len(grids), 0, dtype=torch.int64)
    step = CompiledStep(accel.fast_inference(model, "initial", grids[:4], actions[:4]), {})
    expected = model.double().keypoints(grids.double()).numpy()
    found = np.empty((2, *expected.shape), np.float32)
    step(grids.view(1, len(grids), -1).numpy(), np.zeros(len(grids)), actions.numpy(), *found)
    assert found[0] == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    "sides", [(1, 9), (5, 5), (10, 10), (11, 20), (3, 200), (63, 70), (67, 86), (84, 84)]
)
def test_the_summary_reads_every_cell_from_a_small_grid(sides):
    reader, size = make_reader((*sides, 2), 16)
    for parameter in reader.parameters():
        nn.init.constant_(parameter, 0.1)
    grids = torch.ones(1, *sides, 2, requires_grad=True)
    features = reader(grids)
    assert features.shape == (1, size) and reader.summary[-1].in_features <= 64 * 32
    assert torch.autograd.grad(features[:, -16:].sum(), grids)[0].min() > 0


@pytest.mark.parametrize(("filters", "generalises"), [(16, True), (0, False)])
def test_what_is_learned_in_some_rows_holds_in_the_others(filters, generalises):
    """Is the ball to the left of the paddle? In training it is never in an odd row."""
    torch.manual_seed(0)

    def scenes(first_row):
        row, ball, paddle = torch.cartesian_prod(torch.arange(first_row, 9, 2), *[torch.arange(10)] * 2).T
        grids, each = torch.zeros(len(row), 10, 10, 2), torch.arange(len(row))
        grids[each, row, ball, 0] = grids[each, 9, paddle, 1] = 10
        return grids[ball != paddle], (ball < paddle)[ball != paddle].float()

    reader, size = make_reader((10, 10, 2), filters)
    model = nn.Sequential(reader, nn.Linear(size, 1), nn.Flatten(0))
    optimizer, (grids, labels) = torch.optim.Adam(model.parameters(), 0.01), scenes(0)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(grids), labels).backward()
        optimizer.step()
    grids, labels = scenes(1)
    assert (((model(grids) > 0) == labels).float().mean() > 0.93) == generalises


@pytest.mark.parametrize("shape", [(20, 20, 1), (400, 1), (400,)])
def test_what_is_seldom_in_a_cell_stands_out_more_than_what_often_is(shape):
    frames = torch.full((100, 400), 80.0)
    frames[::2, 0] = frames[0, 5] = 200
    scaling = SubtractBackground(shape, None, torch.float32)
    scaling.observe(frames.view(-1, *shape), 1.0)
    scaled = scaling(frames[0].view(shape)).flatten()
    shared = 2**-0.5 if len(shape) == 1 else 1  # each of a vector's numbers is a channel
    assert scaled[[0, 5]].tolist() == pytest.approx([shared, shared * 99**0.5], rel=0.04)
    assert scaled.count_nonzero() == 2
