"""Scores a policy on fresh episodes.

Each function is a generator that yields after every batch of moves, so that its caller can stop
or save meanwhile, and returns the Score. It yields the number of episodes that are over.
"""

import dataclasses
import math
import statistics
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from muzero.agents.baseline import Baseline
from muzero.agents.protocol import Policy
from muzero.envs.batch import EnvBatch, Episode
from muzero.envs.bots import Bot
from muzero.jobs import pulse
from muzero.ops.intervals import mean_interval
from muzero.ops.sampling import draw_seed
from muzero.records import Score, Work


@dataclasses.dataclass
class Patience:
    """How long episodes are played for, where the env has no limit of its own.

    Episodes that reach `steps` wait, while one of them, the scout, plays on. If it ends, so may they, and
    `steps` grows. If it will not end, they are cut. That costs one endless episode, and not a hundred.
    """

    steps: int = 1000
    has_given_up: bool = False  # no scout is sent until `renew`
    reach: float = math.inf  # of a scout, if that is less than the env's adapter allows
    of_bots: dict[str, Patience] = dataclasses.field(default_factory=dict)  # who never change, so scout once

    def ended(self, length: int) -> None:
        self.steps = max(self.steps, 2 * length)

    def renew(self, reach: float = math.inf) -> None:
        """Other weights may end what earlier ones did not."""
        self.has_given_up, self.reach = False, reach


def play_episodes(
    policy: Policy, envs: EnvBatch, seeds: Sequence[int], patience: Patience | None = None
) -> Work[Score]:
    """An episode for each seed. Every episode that starts is counted, so short ones are not favoured."""
    patience = patience or Patience()
    patience.steps = max(patience.steps, (envs.spec.max_episode_steps or 0) + 1)
    due, spare_tries, errors = list(enumerate(seeds))[::-1], len(seeds) + 10, 0
    playing: dict[int, int] = {}  # the episode's number, by env
    waiting: dict[int, Episode] = {}  # as they stood when they ran out of patience
    finished: dict[int, Episode] = {}
    while due or playing:
        if idle := [env for env in range(envs.count) if env not in playing][: len(due)]:
            numbers, chosen = zip(*(due.pop() for _ in idle))
            playing |= zip(idle, numbers)
            for env in idle:
                envs.abandon(env)
            envs.reset(envs.first_streams(np.array(idle)), chosen)
        pulse.beat()
        active = [env for env in playing if env not in waiting] or [next(iter(waiting))]
        streams = envs.acting(np.array(active))
        result = policy.decide(envs.positions(streams))
        _, ended, episodes = envs.step(streams, result.action, result.memory)
        if len(ended) > len(episodes):  # a new life, or an agent that has joined
            envs.reset(np.setdiff1d(ended, envs.first_streams(np.array([each.env for each in episodes]))))
        for episode in episodes:
            number, before_scouting = playing.pop(episode.env), waiting.pop(episode.env, None)
            errors += episode.broken
            if episode.broken and errors <= spare_tries:  # a seed that always fails is not tried again
                due.append((number, draw_seed(np.random.default_rng([seeds[number], errors]))))
            elif before_scouting and episode.cut:
                finished[number], patience.has_given_up = before_scouting, True
            else:
                finished[number] = episode
                if not episode.cut:
                    patience.ended(episode.length)
                    waiting = {env: each for env, each in waiting.items() if each.length >= patience.steps}
        for env in np.flatnonzero(envs.lengths == patience.steps).tolist():
            if env in playing:
                waiting[env] = envs.so_far(env)
        if waiting and envs.lengths[next(iter(waiting))] >= patience.reach:
            patience.has_given_up = True
        while waiting and patience.has_given_up:
            env, episode = waiting.popitem()
            finished[playing.pop(env)] = episode
        yield len(finished)
    episodes = [finished[number] for number in range(len(seeds))]
    length = statistics.fmean(episode.length for episode in episodes)
    return episodes_score(
        [each.score for each in episodes], length, sum(each.cut for each in episodes), errors
    )


def episodes_score(returns: Sequence[float], mean_length: float, cut: int, errors: int) -> Score:
    low, high = mean_interval(returns)
    mean = statistics.fmean(returns)
    return Score(len(returns), mean, low, high, mean_length, cut=cut, errors=errors, returns=tuple(returns))


def pooled(scores: Sequence[Score]) -> Score:
    """One score from several of the same policy."""
    returns = [each for score in scores for each in score.returns]

    def mean(numbers: Iterable[float]) -> float:
        return statistics.fmean(numbers, [score.episodes for score in scores])

    counts = sum(score.cut for score in scores), sum(score.errors for score in scores)
    whole = episodes_score(returns, mean(score.mean_length for score in scores), *counts)
    baselines = [score.baselines or {} for score in scores]
    means = {name: mean(each[name] for each in baselines) for name in baselines[0]}
    cuts = sum((Counter(score.baselines_cut) for score in scores), Counter[str]())
    return dataclasses.replace(whole, baselines=means or None, baselines_cut=dict(cuts) or None)


def play_beside_baselines(
    policy: Policy,
    envs: EnvBatch,
    seeds: Sequence[int],
    bots: Sequence[str],
    patience: Patience | None = None,
) -> Work[Score]:
    """Each of the user's bots then plays the same seeds."""
    patience, means, cuts = patience or Patience(), {}, dict[str, int]()
    score = yield from play_episodes(policy, envs, seeds, patience)
    for reference in bots:
        bot, own = Bot(reference), patience.of_bots.setdefault(reference, Patience())
        own.steps = max(own.steps, patience.steps)
        baseline = yield from play_episodes(Baseline(bot, envs), envs, seeds, own)
        means[bot.name] = baseline.mean_return
        cuts |= {bot.name: baseline.cut} if baseline.cut else {}
    return dataclasses.replace(score, baselines=means or None, baselines_cut=cuts or None)
