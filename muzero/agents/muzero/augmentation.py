"""Random shifts and brightness for photographs (Kostrikov et al. 2020)."""

import torch
from torch import Tensor

from muzero.records import Array


def draw_augmentation(count: int, max_shift: int = 4) -> Array:
    """For each sample, a shift in rows and in columns, and a gain."""
    shifts = torch.randint(-max_shift, max_shift + 1, (count, 2))
    return torch.cat([shifts, 1 + 0.05 * torch.randn(count, 1).clamp(-2, 2)], 1).numpy()


def augmented(images: Tensor, draws: Tensor) -> Tensor:
    """Shift each of [T, B, height, width, channels] by a few pixels and scale its brightness.

    A sample's steps change alike, so that the model can still predict one from the last.
    """
    _, count, height, width, _ = images.shape
    shifts, gains = draws[:, :2].long(), draws[:, 2, None, None, None]
    rows = (torch.arange(height, device=images.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=images.device) + shifts[:, 1:]).clamp(0, width - 1)
    samples = torch.arange(count, device=images.device)[:, None, None]
    return images[:, samples, rows[:, :, None], columns[:, None]] * gains
