"""Measures the newest weights, and confirms when they reach the target."""

import statistics

from muzero.agents import make_final_policy
from muzero.agents.protocol import Policy
from muzero.config import Config
from muzero.envs.game_env import GameEnv
from muzero.envs.source import EnvSource
from muzero.ops.sampling import Stream, make_rng
from muzero.ops.stopwatch import Stopwatch
from muzero.ops.work import work_for
from muzero.records import EnvSpec, Evaluation, Report, Score, Weights, Work
from muzero.workers.scoring import play_episodes, play_fixed


class Evaluator:
    def __init__(self, config: Config, spec: EnvSpec, source: EnvSource, generation: int) -> None:
        self._config, self._spec, self._source = config, spec, source
        self._rng = make_rng(config.seed, Stream.EVALUATOR, generation)
        self._work: Work[Evaluation] | None = None
        self._watch = Stopwatch(config.profile)
        self._watch.attach(self, _work_for="env")

    def begin(self, weights: Weights) -> None:
        self._work = self._evaluate(weights)

    def advance(self, seconds: float) -> Evaluation | None:
        """Work for about this long. None if the evaluation is not over yet."""
        if not (evaluation := self._work_for(seconds)):
            return None
        report = Report("evaluation")
        report.add(**self._watch.read())
        return evaluation._replace(report=report)

    def _work_for(self, seconds: float) -> Evaluation | None:
        assert self._work
        return work_for(seconds, self._work)

    def _evaluate(self, weights: Weights) -> Work[Evaluation]:
        settings, target = self._config.evaluation, self._config.target_return
        policy = make_final_policy(self._config, self._spec, weights, self._rng, self._watch)
        scores = yield from self._scores(policy, settings.episodes)
        solved = False
        if target is not None and all(score.typical >= target for score in scores.values()):
            scores = yield from self._scores(policy, settings.confirm_episodes)
            # A bare mean would be passed by luck sooner or later, since many are tried.
            solved = all(score.assured >= target for score in scores.values())
        mean_return = statistics.fmean(score.mean_return for score in scores.values())
        return Evaluation(weights, mean_return, scores, solved)

    def _scores(self, policy: Policy, episodes: int) -> Work[dict[str, Score]]:
        if self._spec.num_players == 1:
            return {"": (yield from play_episodes(policy, self._source, episodes, self._rng))}
        game, scores = self._source.make(), {}
        assert isinstance(game, GameEnv)
        for opponent in self._config.evaluation.opponents:
            scores[opponent] = yield from play_fixed(policy, game, opponent, episodes, self._rng)
        return scores
