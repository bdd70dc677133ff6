"""A run's best weights so far, and what can truly be said of their score."""

import logging
from typing import Any

from muzero.config import Config
from muzero.envs.bots import short_name
from muzero.ops.intervals import mean_of_scores
from muzero.records import Best, Match, Rating, Score, State, Weights
from muzero.runs.checkpoints import Saved

_log = logging.getLogger(__name__)


def best_state(best: Best) -> State:
    """As best.json's file holds it."""
    evaluation = {
        "training_step": best.weights.training_step,
        "trial": best.trial,
        "worst_case": best.worst_case,
        "fresh_scores": {name: score.as_dict() for name, score in (best.scores or {}).items()},
        "league": best.league,
        "rating": best.rating,
    }
    return {"evaluation": evaluation, "learner": {"model": best.weights.arrays}}


def restored_best(saved: Saved | None, config: Config) -> Best | None:
    """None also if it was measured in another way, since such scores do not compare."""
    if not saved:
        return None
    if saved.spec.num_players > 1 and _opponents(saved.config) != _opponents(config):
        _log.warning("The opponents have changed, so the rating and the choice of best weights begin anew.")
        return None
    evaluation = saved.state["evaluation"]
    scores = {name: Score(**fields) for name, fields in evaluation["fresh_scores"].items()}
    weights = Weights(evaluation["training_step"], saved.state["learner"]["model"])
    league = tuple(map(Match._make, evaluation.get("league", ())))
    rating = Rating._make(evaluation["rating"]) if evaluation.get("rating") else None
    return Best(weights, evaluation["trial"], evaluation["worst_case"], scores or None, league, rating)


def _opponents(config: Config) -> set[str]:
    return set(map(short_name, config.evaluation.opponents))


def summary_fields(best: Best | None, why_unscored: str) -> dict[str, Any]:
    if not (best and best.scores):
        return {"best_return": None, "best_scores": None, "why_no_score": why_unscored}
    mean, interval = mean_of_scores(best.scores.values())
    return {
        "best_return": mean,
        "best_interval": interval,
        "best_scores": {name: score.as_dict() for name, score in best.scores.items()},
        "best_elo": best.rating._asdict() if best.rating else None,
    }
