"""Plays episodes, and searches stored positions again."""

import functools
import time
from typing import NamedTuple

import numpy as np

from muzero.agents import make_policy
from muzero.agents.muzero.acting import SearchPolicy
from muzero.agents.protocol import Policy
from muzero.config import Config
from muzero.envs.batch import Arrivals
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.jobs import pulse
from muzero.jobs.stopwatch import Stopwatch
from muzero.ops import schedules
from muzero.ops.actions import entropy
from muzero.ops.exploration import EzGreedy, PinkNoise
from muzero.ops.histograms import histograms
from muzero.ops.sampling import Stream, make_rng
from muzero.ops.seats import own
from muzero.records import Array, Delivery, Job, Reanalysis, Report, Rows, SearchResult, Segment, Weights
from muzero.search import Exploration
from muzero.workers.reward_bonus import RewardBonus


class _Stretch(NamedTuple):
    """A job that is under way."""

    job: Job
    report: Report
    started: float
    steps_before: int


class SelfPlay:
    def __init__(
        self, config: Config, source: EnvSource, actor: int, generation: int, device: str = "cpu"
    ) -> None:
        self._config, self.actor, self._generation, self._device = config, actor, generation, device
        self._rng = make_rng(config.seed, Stream.SELF_PLAY, actor, generation)
        self._all = np.arange(config.envs_of(actor))
        self._envs = make_batch(
            source, len(self._all), self._rng, f"actor {actor}", in_processes=config.self_play.env_processes
        )
        self._rows: list[Rows] = []
        numbers = actor + config.self_play_workers * self._envs.streams_of(self._all)
        self._ez_greedy = EzGreedy(config.self_play, self._envs.spec, numbers, self._rng)
        deviation = config.self_play.control_noise
        self._noise = PinkNoise(deviation, self._envs.spec, len(numbers), self._rng) if deviation else None
        self._watch = Stopwatch(config.profile)
        self._watch.attach(self._envs, step="env", reset="env")
        self._watch.attach(self, _play="other", _segment="other", load="weights")
        self._bonus = (
            RewardBonus(name, self._envs.spec.parts) if (name := config.self_play.reward_bonus) else None
        )
        self._policy: Policy | None = None
        self._stretch: _Stretch | None = None
        self._serial = 0
        self.weights_step = -1

    @property
    def steps_under_way(self) -> int:
        stretch = self._stretch
        return self._envs.steps - stretch.steps_before if stretch else 0

    def load(self, weights: Weights | None) -> None:
        if weights is None:
            return
        if self._policy:
            self._policy.load(weights)
        else:
            self._policy = make_policy(
                self._config, self._envs.spec, weights, device=self._device, watch=self._watch
            )
        self.weights_step = weights.training_step

    def work(self, job: Job) -> tuple[Delivery, Report]:
        """Every step played is in the delivery: an actor never holds any back."""
        report = Report("self_play", self.actor)
        if job.is_logged:
            started, reanalysis = time.perf_counter(), self._reanalyse(job)
            report.add(steps=job.steps, busy=time.perf_counter() - started, **self._watch.read())
            return Delivery(None, reanalysis, job.steps), report
        self._stretch = _Stretch(job, report, time.perf_counter(), self._envs.steps)
        return self._delivery(self._stretch, self._play(job, report))

    def salvage(self) -> tuple[Delivery, Report] | None:
        """What was played of a job that was halted. This actor can then do no more."""
        return self._delivery(self._stretch, None) if self._stretch and self._rows else None

    def close(self) -> None:
        self._envs.close()

    def _play(self, job: Job, report: Report) -> Reanalysis | None:
        assert self._policy
        if not self._serial:
            self._rows.append(self._first_rows(self._envs.begin()))
        temperature, reanalysis = self._temperature(), functools.cache(lambda: self._reanalyse(job))
        self._envs.while_waiting(reanalysis)
        for played in range(0, job.steps, len(self._all)):
            pulse.beat()
            self._step(self._policy, self._envs.acting(self._all[: job.steps - played]), temperature, report)
        return reanalysis()

    def _reanalyse(self, job: Job) -> Reanalysis | None:
        if not job.reanalysis:
            return None
        assert isinstance(self._policy, SearchPolicy)
        return self._policy.reanalyse(job.reanalysis, Exploration(self._rng))

    def _delivery(self, stretch: _Stretch, reanalysis: Reanalysis | None) -> tuple[Delivery, Report]:
        report, steps, self._stretch = stretch.report, self.steps_under_way, None
        segment = self._segment(stretch)
        report.errors = self._envs.faults.take()
        report.add(steps=steps, busy=time.perf_counter() - stretch.started, **self._watch.read())
        return Delivery(segment, reanalysis, steps), report

    def _segment(self, stretch: _Stretch) -> Segment:
        rows, self._rows = Rows(*map(np.concatenate, zip(*self._rows))), []
        self._serial += 1
        if (moves := ~rows.first).any():
            stretch.report.add(
                root_value=own(rows.value)[moves].mean(),
                policy_entropy=entropy(self._envs.spec, rows.policy[moves]).mean(),
                temperature=self._temperature(),
                policy_lag=max(0, stretch.job.training_step - self.weights_step),
            )
            if self._config.debug:
                stretch.report.histograms = histograms("self_play", {"actions": rows.action[moves]})
        return Segment(self.actor, self._generation, self._serial - 1, rows)

    def _temperature(self) -> float:
        settings = self._config.self_play
        if settings.actor_temperatures:
            return settings.actor_temperatures[self.actor]
        start, end = settings.temperature, settings.final_temperature
        return schedules.linear(start, end, settings.temperature_steps, self.weights_step)

    def _step(self, policy: Policy, envs: Array, temperature: float, report: Report) -> None:
        positions = self._envs.positions(envs)
        result = policy.decide(positions, Exploration(self._rng, temperature))
        if self._noise:
            self._noise.add(envs, result.action, self.weights_step)
        at_random = self._ez_greedy.override(envs, result.action, positions.legal)
        arrivals, ended, episodes = self._envs.step(envs, result.action, result.memory)
        if len(arrivals.stream) < len(envs):
            kept = np.isin(envs, arrivals.stream)
            result, at_random = (
                SearchResult._make(None if column is None else column[kept] for column in result),
                at_random[kept],
            )
        rows = self._as_rows(arrivals, result, at_random, first=False)
        if self._bonus and len(rows.stream):
            newest = positions.observation[np.isin(envs, rows.stream)][..., -rows.observation.shape[-1] :]
            bonus = self._bonus(newest, rows.action, rows.observation)
            rows = rows._replace(reward=rows.reward + bonus)
            report.add(reward_bonus=bonus.mean())
        self._rows.append(rows)
        for episode in episodes:
            self._ez_greedy.note_return(episode.score)
            # The user's own limit is part of the task. Any other cut would pass a part off as a whole.
            if episode.broken or (episode.cut and not self._config.env.max_episode_steps):
                continue
            score = episode.score
            report.add(**{"return": score, "length": episode.length}, **episode.statistics)
            if self._envs.spec.num_players == 2 and not self._envs.spec.seats:
                report.add(first_player_wins=score > 0, draws=score == 0, first_player_losses=score < 0)
        if len(ended):
            first_rows = self._first_rows(self._envs.reset(ended))
            self._ez_greedy.end(first_rows.stream)
            self._rows.append(first_rows)

    def _first_rows(self, arrivals: Arrivals) -> Rows:
        count, spec = len(arrivals.stream), self._envs.spec
        blank = np.zeros((count, spec.policy_size), np.float32)
        no_search = SearchResult(
            np.zeros((count, *spec.action_shape), spec.action_dtype),
            blank,
            np.zeros((count, *spec.value_shape), np.float32),
            blank,
        )
        return self._as_rows(arrivals, no_search, np.zeros(count, bool), first=True)

    def _as_rows(self, arrivals: Arrivals, result: SearchResult, at_random: Array, first: bool) -> Rows:
        limit = self._config.env.reward_clip or np.inf
        blank = np.zeros((len(arrivals.stream), self._config.model.memory_size), np.float32)
        return Rows(
            stream=arrivals.stream,
            first=np.full(len(arrivals.stream), first),
            action=result.action,
            at_random=at_random,
            reward=arrivals.reward.clip(-limit, limit).astype(np.float32),
            policy=result.policy,
            value=result.value,
            observation=arrivals.observation,
            legal=arrivals.legal,
            player=arrivals.player,
            terminal=arrivals.terminal,
            seed=arrivals.seed,
            memory=blank if result.memory is None else result.memory,
        )
