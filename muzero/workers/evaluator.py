"""Measures the newest weights, chooses the best, and scores those on episodes that chose nothing.

The highest of many noisy scores is mostly luck. So the episodes that decide which weights are best are never
the ones that are reported for them.
"""

import functools
import math
import statistics
import time
from collections.abc import Generator
from typing import Any

import numpy as np

from muzero.agents import make_final_policy
from muzero.agents.protocol import Policy
from muzero.config import Config
from muzero.envs.batch import EnvBatch
from muzero.envs.bots import short_name
from muzero.envs.faults import Faults
from muzero.envs.game_env import GameEnv
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.jobs.stopwatch import Stopwatch
from muzero.ops.intervals import is_clearly_higher, winsorised_mean
from muzero.ops.sampling import Stream, draw_seed, make_rng
from muzero.records import (
    Best,
    EnvSpec,
    Evaluation,
    EvaluationTask,
    Match,
    Report,
    Score,
    Scores,
    Verdict,
    Weights,
    Work,
)
from muzero.workers import league, matches, scoring
from muzero.workers.rating import Rater

Finding = Evaluation | Verdict | Report
_ENOUGH_TO_CHOOSE = 40  # episodes; among this many, a few lucky ones decide little
_LUCKY, _UNUSUAL = 0.05, 0.2  # shares of episodes at each end
_LAST_PLAY_OFF, _PLAY_OFF_ROUNDS = 50, 4
_KEPT_RETURNS = 200
_FIRST_CONFIRMATION = 16  # episodes, after which a hopeless confirmation is given up


class Evaluator:
    def __init__(self, config: Config, spec: EnvSpec, source: EnvSource, generation: int) -> None:
        self._config, self._settings, self._spec, self._source = config, config.evaluation, spec, source
        self._rng = make_rng(config.seed, Stream.EVALUATOR, generation)
        self._envs: EnvBatch | None = None
        self._game: GameEnv | None = None
        self._faults, self._patience = Faults.for_a_run(config.evaluation_envs), scoring.Patience()
        self._spent_on_play_offs = 0.0
        self._scouted_at = 0  # env steps
        self._rater = Rater()
        self._seconds = 0.0  # of work since the last Verdict
        self._watch = Stopwatch(config.profile)
        self._watch.attach(self, _work_for="env")

    def begin(self, weights: Weights, task: EvaluationTask) -> None:
        self._work = self._evaluate(weights, task)

    def advance(self, seconds: float) -> list[Finding]:
        """Work for about this long. The evaluation is over once a Verdict says so."""
        started = time.perf_counter()
        findings = self._work_for(seconds)
        self._seconds += time.perf_counter() - started
        if findings and isinstance(findings[0], Verdict):
            findings, self._seconds = [findings[0]._replace(seconds=self._seconds)], 0.0
        report = Report("evaluation", errors=self._faults.take())
        report.add(**self._watch.read())
        return [report, *findings]

    def close(self) -> None:
        if self._envs:
            self._envs.close()

    def _work_for(self, seconds: float) -> list[Finding]:
        deadline = time.perf_counter() + seconds
        for progress in self._work:
            if isinstance(progress, Evaluation | Verdict):
                return [progress]
            if time.perf_counter() > deadline:
                break
        return []

    def _evaluate(self, weights: Weights, task: EvaluationTask) -> Generator[Any]:
        settings, policy = self._settings, self._policy_of(weights)
        if (
            self._patience.has_given_up and task.env_steps >= 2 * self._scouted_at
        ):  # at a cost that the run dwarfs
            self._patience.renew(reach=task.env_steps)
        is_scouting = not self._patience.has_given_up
        has_full_scout = is_scouting and self._patience.reach == math.inf
        self._scouted_at = task.env_steps if is_scouting else self._scouted_at
        routine = yield from self._scores(policy, settings.episodes)
        confirming = self._reaches_target(routine)
        evaluation = Evaluation(weights, routine, confirming)
        holder = task.best and task.best._replace(weights=task.best.weights._replace(plan=weights.plan))
        if self._spec.is_contest:
            evaluation, played = yield from self._rated(evaluation, policy, holder)
        yield evaluation
        confirmation, solved = (yield from self._confirm(policy)) if confirming else (None, False)

        best = newest = Best(weights, _returns_of(routine), _worst_case_of(routine))
        if self._spec.is_contest:
            best = _higher_rated(newest, None if solved else holder, played)
        elif holder and not solved:
            best = yield from self._better_of(newest, holder, task, self._cost_of(routine))
        if best.scores and not (task.is_last or solved):
            yield Verdict(best, confirmation)
            return
        if task.is_last or solved:  # the choice is kept, even if time runs out before its score
            yield Verdict(best, confirmation, solved, is_over=False)
            if not (has_full_scout and best.weights is weights):
                self._patience.renew()
            confirmation = None

        policy = policy if best.weights is weights else self._policy_of(best.weights)
        affordable = int(task.env_steps / 2 / self._cost_of(routine)) * task.is_last
        more = (
            settings.confirm_episodes if solved else min(affordable, settings.confirm_episodes)
        ) - settings.episodes
        best = best._replace(scores=(yield from self._scores(policy, settings.episodes)))
        if more > 0:
            yield Verdict(best, None, solved, is_over=False)
            best = best._replace(scores=(yield from self._extended(best.scores, policy, more)))
        yield Verdict(best, confirmation, solved)

    def _rated(
        self, evaluation: Evaluation, policy: Policy, holder: Best | None
    ) -> Work[tuple[Evaluation, tuple[Match, ...]]]:
        """With all the run's matches."""
        play = functools.partial(self._match, policy)
        evaluation, played, scores = yield from self._rater.rate(evaluation, holder, play)
        cost = 2 * self._cost_of(evaluation.scores) * self._settings.episodes / self._spec.num_players
        cost += sum(self._cost_of({"": score}) * score.episodes for score in scores)
        return evaluation._replace(cost=cost), played

    def _match(self, policy: Policy, rival: Weights | None) -> Work[Score]:
        """With no `rival`, against random play."""
        assert self._game
        game, players, settings = self._game, self._spec.num_players, self._settings
        ours, count = matches.as_player(policy, game), players * -(-settings.episodes // players)
        if not rival:
            return matches.play_fixed(
                policy, game, league.ANCHOR, count, self._rng, self._patience, self._faults
            )
        theirs = matches.as_player(self._policy_of(rival), game)
        opening = 0 if settings.temperature else matches.opening_moves(game)
        return matches.play_match(ours, theirs, game, count, self._rng, opening, self._patience, self._faults)

    def _confirm(self, policy: Policy) -> Work[tuple[Scores, bool]]:
        """A bare mean would be passed by luck sooner or later, since many are tried."""
        scores, played, wanted = None, 0, self._settings.confirm_episodes
        while not scores or (played < wanted and self._reaches_target(scores)):
            count = min(max(_FIRST_CONFIRMATION, self._config.evaluation_envs, played), wanted - played)
            scores, played = (yield from self._extended(scores, policy, count)), played + count
        target = self._config.target_return or 0.0
        return scores, played == wanted and all(score.assured >= target for score in scores.values())

    def _better_of(self, newest: Best, holder: Best, task: EvaluationTask, cost: float) -> Work[Best]:
        """Where it is close, both play the same seeds, on which their luck is much the same."""
        if newest.worst_case is not None and holder.worst_case is not None:
            return _safer(newest, holder)
        if newest.weights.training_step == holder.weights.training_step:
            return holder
        leads = [
            winsorised_mean(newest.trial, share) - winsorised_mean(holder.trial, share)
            for share in (0, _UNUSUAL)
        ]
        if min(leads) >= 0 and is_clearly_higher(newest.trial, holder.trial):
            return newest
        if not (seems_better := max(leads) >= 0) and is_clearly_higher(holder.trial, newest.trial):
            return holder
        # Play-offs may take as many steps as self-play has, and the last one half as many again.
        steps = task.env_steps / 2 if task.is_last else task.env_steps - self._spent_on_play_offs
        count = min(_LAST_PLAY_OFF if task.is_last else 2 * self._settings.episodes, int(steps / cost / 2))
        is_wanted = task.is_last or (seems_better and len(newest.trial) < _ENOUGH_TO_CHOOSE)
        if not is_wanted or count < min(self._settings.episodes, _LAST_PLAY_OFF):
            return newest if seems_better else holder
        ours, theirs = yield from self._play_off(newest, holder, count, cost)
        if winsorised_mean(np.subtract(ours, theirs).tolist(), _LUCKY) >= 0:
            return newest._replace(trial=ours)
        return holder._replace(trial=[*holder.trial, *theirs][-_KEPT_RETURNS:])

    def _play_off(self, one: Best, other: Best, count: int, cost: float) -> Work[list[list[float]]]:
        """The returns of each. It goes on while the most extreme episodes would decide it."""
        policies = self._policy_of(one.weights), self._policy_of(other.weights)
        returns: list[list[float]] = [[], []]
        for _ in range(_PLAY_OFF_ROUNDS):
            self._spent_on_play_offs += 2 * count * cost
            seed = draw_seed(self._rng)
            for policy, own in zip(policies, returns):
                own += _returns_of((yield from self._scores(policy, count, seed)))
            leads = np.subtract(returns[0], returns[1]).tolist()
            if winsorised_mean(leads, _LUCKY) * winsorised_mean(leads, _UNUSUAL) >= 0:
                break
        return returns

    def _policy_of(self, weights: Weights) -> Policy:
        return make_final_policy(self._config, self._spec, weights, self._rng, self._watch)

    def _reaches_target(self, scores: Scores) -> bool:
        target = self._config.target_return
        return target is not None and all(score.typical >= target for score in scores.values())

    def _cost_of(self, scores: Scores) -> float:
        """Of one more episode against each opponent, in steps of self-play."""
        deeper = (self._settings.simulations or 0) / self._config.search.simulations
        return max(sum(score.mean_length for score in scores.values()), 1) * max(deeper, 1)

    def _extended(self, scores: Scores | None, policy: Policy, episodes: int) -> Work[Scores]:
        more = yield from self._scores(policy, episodes)
        if not scores:
            return more
        if self._game:
            return {name: matches.pooled_games([scores[name], more[name]], self._game) for name in more}
        return {"": scoring.pooled([scores[""], more[""]])}

    def _scores(self, policy: Policy, episodes: int, seed: int | None = None) -> Work[Scores]:
        rng = self._rng if seed is None else np.random.default_rng(seed)
        if self._spec.num_players == 1:
            width, in_processes = self._config.evaluation_envs, self._config.self_play.env_processes
            self._envs = self._envs or make_batch(
                self._source, width, self._rng, "evaluation", self._faults, in_processes
            )
            seeds = [draw_seed(rng) for _ in range(episodes)]
            bots = self._settings.opponents if seed is None else ()  # a play-off has no use for them
            return {
                "": (
                    yield from scoring.play_beside_baselines(policy, self._envs, seeds, bots, self._patience)
                )
            }
        game, scores = self._game or self._source.make_with_retries(), {}
        assert isinstance(game, GameEnv)
        self._game = game
        for name in self._settings.opponents:
            scores[short_name(name)] = yield from matches.play_fixed(
                policy, game, name, episodes, rng, self._patience, self._faults
            )
        return scores


def _higher_rated(newest: Best, holder: Best | None, played: tuple[Match, ...]) -> Best:
    """Training mostly helps, so the newest weights take over unless the holder is clearly ahead."""
    standings, best = league.Standings(played), newest
    if holder and newest.worst_case is not None and holder.worst_case is not None:
        best = _safer(newest, holder)
    elif holder:
        names = league.player_name(holder.step), league.player_name(newest.step)
        best = holder if holder.step == newest.step or standings.is_ahead(*names) else newest
    name = league.player_name(best.step)
    return best._replace(league=played, rating=standings.rating(name) if name in standings else None)


def _safer(one: Best, other: Best) -> Best:
    """By every line of play, which leaves nothing to estimate."""
    return max(one, other, key=lambda each: (each.worst_case, statistics.fmean(each.trial)))


def _returns_of(scores: Scores) -> list[float]:
    """Every line of play counts as one return, since the number of lines depends on the weights."""
    by_opponent = [
        score.returns if score.worst_case is None else [score.mean_return] for score in scores.values()
    ]
    return [each for returns in by_opponent for each in returns]


def _worst_case_of(scores: Scores) -> float | None:
    return min((score.worst_case for score in scores.values() if score.worst_case is not None), default=None)
