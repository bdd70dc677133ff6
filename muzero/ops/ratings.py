"""Elo ratings from games between pairs of players."""

import math
from collections.abc import Sequence

import numpy as np

from muzero.ops.intervals import Z_95
from muzero.records import Array

_ELO = 400 / math.log(10)  # for each unit of log-odds


def elo_and_covariance(points: Array, virtual_draws: float = 1.0) -> tuple[Array, Array]:
    """The likeliest ratings, the first at 0, where player i took points[i, j] from player j.

    Each pair that met also gets `virtual_draws`, so that a clean sweep has a finite rating. The fit is by
    Newton's method, and the covariance is from Fisher's information.
    """
    points = points + virtual_draws / 2 * (points + points.T > 0)
    games, ratings = points + points.T, np.zeros(len(points))
    covariance = np.zeros_like(games, float)
    for _ in range(1000):
        expected = (1 + np.tanh((ratings[:, None] - ratings) / 2)) / 2
        weights = games * expected * (1 - expected)
        covariance[1:, 1:] = np.linalg.inv((np.diag(weights.sum(1)) - weights)[1:, 1:])
        step = covariance @ (points - games * expected).sum(1)
        # A full step may overshoot where it moves two players who have met far apart.
        ratings += step / max(1.0, np.abs(step[:, None] - step)[games > 0].max(initial=0))
        if np.abs(step).max() < 1e-8:
            break
    return _ELO * ratings, _ELO**2 * covariance


def margins(covariance: Array) -> Array:
    """Half of a 95% interval for each player's lead over the mean of the others.

    One for the lead over the first player would be wide for all alike, once they never lose to it.
    """
    count = len(covariance)
    leads = (count * np.eye(count) - 1) / max(count - 1, 1)
    return Z_95 * np.sqrt((leads @ covariance @ leads).diagonal())


def match_points(returns: Sequence[float], rivals_returns: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Points won and lost: one for a win, and half each for a draw.

    Where stakes differ, as in poker, a game counts by how far a player is ahead of the others' mean. A few
    large pots say less than as many even games, so there are then fewer points in all.
    """
    leads = np.subtract(returns, np.mean(rivals_returns, 1))
    stakes = np.abs(leads[np.abs(leads) > 1e-9 * np.abs(returns).max()])
    draws = len(leads) - len(stakes)
    scale = stakes.sum() / np.square(stakes).sum() if len(stakes) else 0.0
    won, lost = (float(scale * side.clip(min=0).sum() + draws / 2) for side in (leads, -leads))
    return won, lost
