"""Confidence in a mean."""

import math
import statistics
from collections.abc import Collection, Sequence

from muzero.records import Score

Z_95 = 1.959964


def mean_interval(samples: Sequence[float]) -> tuple[float, float] | tuple[None, None]:
    """Student's 95% interval. One sample has none."""
    freedom = len(samples) - 1
    if freedom < 1:
        return None, None
    # The quantile's series in 1 / freedom is within 1% from 3 degrees of freedom on.
    series = Z_95 + 2.37227 / freedom + 2.82250 / freedom**2 + 2.55585 / freedom**3
    quantile = {1: 12.706, 2: 4.303}.get(freedom, series)
    margin = quantile * statistics.stdev(samples) / math.sqrt(len(samples))
    return statistics.fmean(samples) - margin, statistics.fmean(samples) + margin


def share_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval, which stays wide when every game ends alike."""
    prior = Z_95**2 / count
    centre = (share + prior / 2) / (1 + prior)
    margin = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return max(centre - margin, 0.0), min(centre + margin, 1.0)  # rounding may overshoot


def is_clearly_higher(one: Sequence[float], other: Sequence[float]) -> bool:
    """Whether one's interval begins where the other's ends, or later."""
    low, high = mean_interval(one)[0], mean_interval(other)[1]
    return low is not None and high is not None and low >= high


def winsorised_mean(samples: Sequence[float], share: float) -> float:
    """The mean, once about this share of the samples at each end is moved in to the next one."""
    ranked, moved = sorted(samples), min(math.ceil(share * len(samples)), (len(samples) - 1) // 3)
    return statistics.fmean(min(max(sample, ranked[moved]), ranked[-1 - moved]) for sample in ranked)


def mean_of_scores(scores: Collection[Score]) -> tuple[float, list[float] | None]:
    """Over several opponents. Its interval is the mean of theirs, which errs on the wide side."""
    bounds = [(score.low, score.high) for score in scores if score.low is not None]
    interval = list(map(statistics.fmean, zip(*bounds))) if len(bounds) == len(scores) else None
    return statistics.fmean(score.mean_return for score in scores), interval
