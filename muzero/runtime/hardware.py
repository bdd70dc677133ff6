"""Defaults that follow from the cores that a new run has.

Two actors keep up with a learner. More cannot make updates come sooner, so they make each one teach more,
in the ways that benchmarks/spare.py found to pay.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from muzero.config import Config
from muzero.records import EnvSpec

_OTHER_CORES = 3  # the learner's two, and one for replay, evaluation and the driver
_USUAL_ACTORS, _MOST_WORK = 2, 4
_MOST_IDLE_ACTORS, _MOST_ACTORS = 8, 16  # beyond the need, for a costly env or a learner on a GPU
_OF_STEPS = {"max_env_steps", "self_play.envs", "learner.steps_per_update", "replay.capacity"}


class Choice(NamedTuple):
    values: dict[str, Any]
    reasons: list[tuple[str, str]]  # a setting, and words


def for_cores(config: Config, spec: EnvSpec, cores: int, given: Collection[str]) -> Choice:
    """`config` is as it would be on two cores. The `given` settings stay as they are."""
    plays_more = spec.num_players > 1 and _OF_STEPS.isdisjoint(given)
    reanalyses = config.algorithm == "muzero" and not config.search.candidates
    reanalyses = reanalyses and "self_play.reanalyse" not in given
    # Where information is hidden, the policy must stay the mean of all past searches. A deeper search of the
    # user's own, or envs that wait, leave no time to spare. Actors on GPUs are not limited by cores.
    play = config.self_play
    is_taken = "search.simulations" in given or play.env_processes or play.gpus or play.device_ids
    can_spend = (
        config.searches and (plays_more or reanalyses) and not (spec.has_hidden_information or is_taken)
    )
    actors = min(max(cores - _OTHER_CORES, _USUAL_ACTORS), _MOST_ACTORS if can_spend else _MOST_IDLE_ACTORS)
    if "num_actors" in given:
        actors = config.num_actors
    values: dict[str, Any] = {"num_actors": actors}
    reasons = [("num_actors", f"The run has {cores} core{'s' * (cores != 1)}, and so {actors} actors")]
    times = min(min(actors, cores - _OTHER_CORES) // _USUAL_ACTORS, _MOST_WORK)
    if times < 2 or not can_spend:
        return Choice(values, reasons)
    if plays_more:
        values["self_play.envs"] = times * config.self_play.envs
        values["learner.steps_per_update"] = times * config.learner.steps_per_update
        values["max_env_steps"] = config.max_env_steps and times * config.max_env_steps
        reasons.append(
            ("learner.steps_per_update", f"Spare cores play {times} times the games for each update")
        )
    else:
        values["self_play.reanalyse"] = rate = times * (1 + config.self_play.reanalyse) - 1
        reasons.append(
            ("self_play.reanalyse", f"Spare cores search {rate:g} stored positions again for each step")
        )
    return Choice(values, reasons)
