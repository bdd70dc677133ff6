"""Elo ratings from games between pairs of players."""

import numpy as np

from muzero.records import Array


def elo(points: Array, virtual_draws: float = 1.0) -> Array:
    """The likeliest ratings, the first at 0, where player i took points[i, j] from player j.

    Each pair that met also gets `virtual_draws`, so that a clean sweep has a finite rating.
    """
    points = points + virtual_draws / 2 * (points + points.T > 0)
    games, strengths = points + points.T, np.ones(len(points))
    for _ in range(10_000):  # Zermelo's iteration
        before = strengths
        strengths = points.sum(1) / (games / (strengths[:, None] + strengths)).sum(1)
        strengths /= strengths[0]
        if np.allclose(strengths, before, rtol=1e-8, atol=0):
            break
    return 400 * np.log10(strengths)
