"""Running means and variances that outliers and missing-value marks do not move.

Arrays are float64, [N samples, F features] or [F].
"""

import itertools
from typing import NamedTuple

import numpy as np

from muzero.records import Array

_TRIMMED = 0.05  # of the samples, at each end
_MARKS = 2  # distinct values at each end that may be marks, such as -9999, however often they come
_GAP = 100  # times the majority's own extent
_MOST_SORTED = 256
_REACH = 5  # in widths of the core: 16 deviations of a normal distribution
_SURPRISE = 10  # how far one batch's width is believed to differ from the typical one
_YOUNG = 100  # batches, during which a feature's moments may still start again
_DROWNED = 3  # widths of a cell, by which its channel's centre or spread may be off
_RUINED = 30  # a deviation of this many widths comes from an outlier


class Moments(NamedTuple):
    mean: Array
    variance: Array
    log_width: Array  # the running mean of the log of the core's width
    batches: Array  # those in which the feature took more than one value

    @property
    def width(self) -> Array:
        """Infinite for a feature that has never varied."""
        return np.where(self.batches > 0, np.exp(self.log_width), np.inf)


def core_of(values: Array) -> tuple[Array, Array, Array]:
    """The middle and the width of the range where each feature's ordinary values lie, and whether it takes
    so few values that they may all be marks.

    The width is 0 only if the feature is constant.
    """
    middle, width = values[0].copy(), np.zeros(values.shape[1])
    varies = (values != values[0]).any(0)
    ranked = np.sort(_without_far_clusters(values.T[varies]), -1)
    trim, rows = int(_TRIMMED * len(values)), np.arange(len(ranked))
    is_sparse = ranked[:, trim] == ranked[:, -1 - trim]
    lows = [np.where(is_sparse, ranked[:, 0], ranked[:, trim])]
    highs = [np.where(is_sparse, ranked[:, -1], ranked[:, -1 - trim])]

    def above(value: Array) -> Array:
        return ranked[rows, np.minimum((ranked <= value[:, None]).sum(1), len(values) - 1)]

    def below(value: Array) -> Array:
        return ranked[rows, np.maximum((ranked < value[:, None]).sum(1) - 1, 0)]

    for _ in range(_MARKS):
        lows, highs = [*lows, above(lows[-1])], [*highs, below(highs[-1])]
    lows, highs = [*lows, below(lows[0])], [*highs, above(highs[0])]  # a rare signal, which was trimmed
    low, high = np.array(list(itertools.product(lows, highs))).swapaxes(0, 1)
    narrowest = np.where(high > low, high - low, np.inf).argmin(0)
    low, high = low[narrowest, rows], high[narrowest, rows]
    middle[varies], width[varies] = ranked[:, len(values) // 2].clip(low, high), high - low
    are_few = np.ones(len(width), bool)
    are_few[varies] = (ranked[:, 1:] != ranked[:, :-1]).sum(1) <= 2 * _MARKS
    return middle, width, are_few


def _without_far_clusters(by_feature: Array) -> Array:
    """[F, N]. Values that a wide, empty gap parts from the majority become the median."""
    half = by_feature.shape[1] // 2
    median = np.sort(by_feature, -1)[:, half, None]
    distances = np.abs(by_feature - median)
    outer = np.sort(distances, -1)[:, half:]
    is_gap = (outer[:, :-1] > 0) & (outer[:, 1:] > _GAP * outer[:, :-1])
    edge = np.where(is_gap, outer[:, :-1], np.inf).min(1, initial=np.inf, keepdims=True)
    return np.where(distances > edge, median, by_feature)


def updated(moments: Moments, values: Array, rate: float) -> Moments:
    """Move the moments by `rate` towards those of the batch's ordinary values."""
    # An odd stride, since successive samples come from each of the envs in turn.
    values = values[:: -(-len(values) // _MOST_SORTED) | 1].astype(np.float64).clip(-1e37, 1e37)
    middle, width, are_few = core_of(values)
    varies = width > 0
    batches = moments.batches + varies
    change = np.log(np.where(varies, width, 1)) - moments.log_width
    # A batch that misses a rare signal shows only the gap to a mark, so among few values the narrow counts.
    weight = np.where(are_few & (batches > 1), np.where(change < 0, _SURPRISE, 1 / _SURPRISE), 1)
    log_width = moments.log_width + varies * change * np.minimum(weight / batches.clip(1, _YOUNG), 1)
    typical = Moments(moments.mean, moments.variance, log_width, batches).width

    # Where the batch does not show what is ordinary, the running moments must.
    is_telling = varies & ~(are_few & (width > _SURPRISE * typical))
    middle = np.where(is_telling, middle, moments.mean)
    reach = _REACH * np.where(
        is_telling, np.maximum(width, typical / _SURPRISE), typical + np.sqrt(moments.variance)
    )
    ordinary = np.abs(values - middle) <= reach
    count = ordinary.sum(0).clip(1)
    origin = values[ordinary.argmax(0), np.arange(len(count))]  # differences keep an offset's last digits
    offset = ((values - origin) * ordinary).sum(0) / count
    variance = (((values - origin - offset) * ordinary) ** 2).sum(0) / count

    # An outlier in a feature's first batches has nothing to be compared with.
    is_far = np.maximum(np.sqrt(moments.variance), np.abs(middle - moments.mean)) > _RUINED * typical
    is_ruined = is_telling & (batches < _YOUNG) & is_far
    rates = np.where(is_ruined, 1.0, rate * ordinary.any(0))
    mean = origin + offset
    shift = mean - moments.mean
    variance = (1 - rates) * moments.variance + rates * (variance + (1 - rates) * shift**2)
    return Moments(np.where(rates == 1, mean, moments.mean + rates * shift), variance, log_width, batches)


def shared_by_channel(moments: Moments, channels: int) -> tuple[Array, Array]:
    """A centre and a spread for each cell of a grid: its channel's, unless those would drown the cell.

    Convolutions want all cells alike, and so they are in planes of flags. A table's columns are not.
    """
    means, variances, widths = (each.reshape(-1, channels) for each in (*moments[:2], moments.width))
    spread = np.sqrt(variances.mean(0) + means.var(0))
    is_drowned = (spread > _DROWNED * widths) | (np.abs(means - means.mean(0)) > _DROWNED * widths)
    centres, spreads = np.where(is_drowned, [means, np.sqrt(variances)], [[means.mean(0)], [spread]])
    return centres.ravel(), spreads.ravel()
