"""Plays episodes, and searches stored positions again."""

import time

import numpy as np

from muzero.agents import make_policy
from muzero.agents.protocol import Policy
from muzero.config import Config
from muzero.envs.batch import Arrivals
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.ops import schedules
from muzero.ops.actions import entropy
from muzero.ops.histograms import histograms
from muzero.ops.random_runs import RandomRuns
from muzero.ops.sampling import Stream, make_rng
from muzero.ops.stopwatch import Stopwatch
from muzero.records import Array, Delivery, Job, Reanalysis, Report, Rows, SearchResult, Segment, Weights
from muzero.search import Exploration


class SelfPlay:
    def __init__(
        self, config: Config, source: EnvSource, actor: int, generation: int, device: str = "cpu"
    ) -> None:
        self._config, self.actor, self._generation, self._device = config, actor, generation, device
        self._rng = make_rng(config.seed, Stream.SELF_PLAY, actor, generation)
        self._all = np.arange(config.envs_of(actor))
        self._envs = make_batch(source, len(self._all), self._rng, f"actor {actor}")
        self._rows = [self._first_rows(self._envs.begin())]
        numbers = actor + config.self_play_workers * self._envs.streams_of(self._all)
        self._random_runs = RandomRuns(config.self_play, self._envs.spec, numbers, self._rng)
        self._watch = Stopwatch(config.profile)
        self._watch.attach(self._envs, step="env", reset="env")
        self._watch.attach(self, _play="other", load="weights")
        self._policy: Policy | None = None
        self._serial = 0
        self.weights_step = -1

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
        started, report = time.perf_counter(), Report("self_play", self.actor)
        delivery = self._play(job, report)
        report.add(steps=job.steps, busy=time.perf_counter() - started, **self._watch.read())
        return delivery, report

    def close(self) -> None:
        self._envs.close()

    def _play(self, job: Job, report: Report) -> Delivery:
        assert self._policy
        temperature, memory = self._temperature(), self._envs.history.memory
        memory = None if memory is None else memory.copy()
        for played in range(0, job.steps, len(self._all)):
            self._step(self._policy, self._envs.acting(self._all[: job.steps - played]), temperature, report)
        rows, self._rows = Rows(*map(np.concatenate, zip(*self._rows))), []
        segment = Segment(self.actor, self._generation, self._serial, rows, memory)
        self._serial += 1
        reanalysis = None
        if job.reanalysis:
            result = self._policy.decide(job.reanalysis.positions, Exploration(self._rng))
            reanalysis = Reanalysis(job.reanalysis.ids, result.policy, result.value)
        moves = ~rows.first
        report.add(
            root_value=rows.value[moves].mean(),
            policy_entropy=entropy(self._envs.spec, rows.policy[moves]).mean(),
            temperature=temperature,
            policy_lag=max(0, job.training_step - self.weights_step),
        )
        if self._config.debug:
            report.histograms = histograms("self_play", {"actions": rows.action[moves]})
        return Delivery(segment, reanalysis, job.steps)

    def _temperature(self) -> float:
        settings = self._config.self_play
        if settings.actor_temperatures:
            return settings.actor_temperatures[self.actor]
        start, end = settings.temperature, settings.final_temperature
        return schedules.linear(start, end, settings.temperature_steps, self.weights_step)

    def _step(self, policy: Policy, envs: Array, temperature: float, report: Report) -> None:
        positions = self._envs.positions(envs)
        result = policy.decide(positions, Exploration(self._rng, temperature))
        at_random = self._random_runs.override(envs, result.action, positions.legal)
        arrivals, ended, episodes = self._envs.step(envs, result.action, result.memory)
        self._rows.append(self._as_rows(arrivals, result, at_random, first=False))
        if len(ended):
            self._random_runs.end(ended)
            self._rows.append(self._first_rows(self._envs.reset(ended)))
        for _, score, length, statistics in episodes:
            report.add(**{"return": score, "length": length}, **statistics)
            if self._envs.spec.num_players == 2:
                report.add(first_player_wins=score > 0, draws=score == 0, first_player_losses=score < 0)

    def _first_rows(self, arrivals: Arrivals) -> Rows:
        count, spec = len(arrivals.stream), self._envs.spec
        blank = np.zeros((count, spec.policy_size), np.float32)
        no_search = SearchResult(
            np.zeros((count, *spec.action_shape), spec.action_dtype), blank, blank[:, 0], blank
        )
        return self._as_rows(arrivals, no_search, np.zeros(count, bool), first=True)

    def _as_rows(self, arrivals: Arrivals, result: SearchResult, at_random: Array, first: bool) -> Rows:
        limit = self._config.env.reward_clip or np.inf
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
        )
