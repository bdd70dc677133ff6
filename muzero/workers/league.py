"""A run's rating. New weights play earlier ones, so it goes on rising when no fixed opponent is a match."""

import math
from collections.abc import Sequence

import numpy as np

from muzero.ops.ratings import elo_and_covariance, margins, match_points
from muzero.records import Match, Rating, Score

ANCHOR = "random"
_OUTCLASSED = 450  # Elo, at which 93% of the points are expected


def player_name(training_step: int) -> str:
    return f"update {training_step}"


def as_match(one: str, other: str, score: Score) -> Match:
    return Match(one, other, *match_points(score.returns, score.rivals_returns))


class Standings:
    def __init__(self, matches: Sequence[Match]) -> None:
        """They must link every player to the anchor."""
        self._numbers = numbers = {ANCHOR: 0}
        rows = []
        for match in matches:
            # A newcomer's first match has a draw more, so that a sweep has a finite rating. One in every
            # match would pull all the later weights back to the opponents that they always beat.
            draw = 0.5 * (match.one not in numbers or match.other not in numbers)
            one, other = (numbers.setdefault(name, len(numbers)) for name in (match.one, match.other))
            rows.append((one, other, match.won + draw, match.lost + draw))
        points = np.zeros((len(numbers), len(numbers)))
        for one, other, won, lost in rows:
            points[one, other] += won
            points[other, one] += lost
        self._elo, self._covariance = elo_and_covariance(points, 0)
        self._margins = margins(self._covariance)

    def __contains__(self, name: str) -> bool:
        return name in self._numbers

    def rating(self, name: str) -> Rating:
        elo, margin = self._elo.item(self._numbers[name]), self._margins.item(self._numbers[name])
        return Rating(elo, elo - margin, elo + margin)

    def outclasses(self, one: str, other: str) -> bool:
        """Then one sweep after another would lift the ratings, though nothing had been learned."""
        return other in self and self.rating(one).elo - self.rating(other).elo > _OUTCLASSED

    def is_ahead(self, one: str, other: str) -> bool:
        """By more than the standard error of the gap."""
        i, j, covariance = self._numbers[one], self._numbers[other], self._covariance
        variance = covariance[i, i] + covariance[j, j] - 2 * covariance[i, j]
        return bool(self._elo[i] - self._elo[j] > math.sqrt(max(variance, 0)))
