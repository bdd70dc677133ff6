"""The matches that place a run's newest weights in its league."""

import math
from collections import deque
from collections.abc import Callable

from muzero.records import Best, Evaluation, Match, Score, Weights, Work
from muzero.workers import league

_EARLIER_WEIGHTS = 3  # evaluations back, to the second rival


class Rater:
    def __init__(self) -> None:
        self._earlier = deque[Weights](maxlen=_EARLIER_WEIGHTS)

    def rate(
        self, evaluation: Evaluation, holder: Best | None, play: Callable[[Weights | None], Work[Score]]
    ) -> Work[tuple[Evaluation, tuple[Match, ...], list[Score]]]:
        """The newest weights `play` the best so far and some from earlier; None stands for random play.

        Return the evaluation with its rating, all the run's matches, and the scores that were played here.
        """
        weights, before = evaluation.weights, holder.league if holder else ()
        name, known = league.player_name(weights.training_step), league.Standings(before)
        rivals: dict[str, Weights | None] = {}
        if not before and league.ANCHOR not in evaluation.scores:
            rivals[league.ANCHOR] = None
        for each in [*([holder.weights] if holder else []), *list(self._earlier)[:1]]:
            rivals[league.player_name(each.training_step)] = each
        rivals.pop(name, None)
        scores = {each: score for each, score in evaluation.scores.items() if score.worst_case is None}
        if holder and (best := league.player_name(holder.step)) in known:
            scores = {each: score for each, score in scores.items() if not known.outclasses(best, each)}
        for rival, theirs in rivals.items():
            scores[rival] = yield from play(theirs)
        self._earlier.append(weights)
        # A newcomer's first match is against the nearest rival that is rated already.
        order = sorted(scores, key=lambda each: -known.rating(each).elo if each in known else math.inf)
        played = (*before, *(league.as_match(name, each, scores[each]) for each in order))
        standings = league.Standings(played)
        opponents = {each: standings.rating(each).elo for each in evaluation.scores if each in standings}
        rated = evaluation._replace(rating=standings.rating(name), opponents_elo=opponents)
        return rated, played, [scores[each] for each in rivals]
