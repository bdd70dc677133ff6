"""Scores a policy on fresh episodes, or against an opponent.

Each function is a generator that yields after every batch of moves, so that its caller can stop
or save meanwhile, and returns the Score. It yields the number of episodes that are over.
"""

import contextlib
import dataclasses
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

from muzero.agents.protocol import Policy
from muzero.envs.game_env import GameEnv, settle_chance
from muzero.envs.opponents import EVERY_LINE, Player, after, make_opponent
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.errors import InputError
from muzero.ops.intervals import mean_interval, share_interval
from muzero.records import Score, Work

_MAX_ENVS = 100
_MAX_GAMES = 24
_MAX_OPEN_LINES = 200_000


def play_episodes(policy: Policy, source: EnvSource, count: int, rng: np.random.Generator) -> Work[Score]:
    active = np.arange(min(count, _MAX_ENVS))
    with contextlib.closing(make_batch(source, len(active), rng, "evaluation")) as envs:
        envs.begin()
        # Every episode that starts is counted, so short ones are not favoured.
        started, finished = len(active), []
        while len(active):
            streams = envs.acting(active)
            result = policy.decide(envs.positions(streams))
            _, ended, episodes = envs.step(streams, result.action, result.memory)
            if len(ended):
                finished += episodes
                spare = [episode.env for episode in episodes][count - started :]
                started += len(episodes) - len(spare)
                active, ended = (
                    np.setdiff1d(active, spare),
                    np.setdiff1d(ended, envs.streams_of(np.array(spare, int))),
                )
                if len(ended):
                    envs.reset(ended)
            yield len(finished)
    scores = [episode.score for episode in finished]
    length = statistics.fmean(episode.length for episode in finished)
    low, high = mean_interval(scores)
    return Score(count, statistics.fmean(scores), low, high, length)


def as_player(policy: Policy, game: GameEnv) -> Player:
    def choose(states: Sequence[Any]) -> Sequence[int]:
        return policy.decide(game.positions(states)).action.tolist()

    return choose


def play_fixed(
    policy: Policy, game: GameEnv, opponent: str, count: int, rng: np.random.Generator
) -> Work[Score]:
    if opponent == EVERY_LINE:
        return play_every_line(as_player(policy, game), game)
    return play_match(as_player(policy, game), make_opponent(opponent, game, rng), game, count, rng)


def play_match(
    agent: Player, opponent: Player, game: GameEnv, count: int, rng: np.random.Generator, opening: int = 0
) -> Work[Score]:
    """Seats alternate. The first `opening` moves are random, for players that would repeat one game."""
    at_random = make_opponent("random", game, rng)
    outcomes, lengths = [], []
    for first in range(0, count, _MAX_GAMES):
        playing = [(number % 2, game.new_state()) for number in range(first, min(first + _MAX_GAMES, count))]
        move = 0
        while playing:
            for _, state in playing:
                settle_chance(state, rng)
            over = [state.is_terminal() or move == game.spec.max_episode_steps for _, state in playing]
            outcomes += [state.returns()[seat] for (seat, state), done in zip(playing, over) if done]
            lengths += [move] * sum(over)
            playing = [table for table, done in zip(playing, over) if not done]
            ours = [state for seat, state in playing if state.current_player() == seat]
            theirs = [state for seat, state in playing if state.current_player() != seat]
            for player, states in [(agent, ours), (opponent, theirs)]:
                if states:
                    for state, action in zip(states, (at_random if move < opening else player)(states)):
                        state.apply_action(action)
                    yield len(outcomes)
            move += 1
    return _game_score(outcomes, lengths, game)


def play_every_line(agent: Player, game: GameEnv) -> Work[Score]:
    """Try every reply to every move of the agent, from both seats."""
    outcomes, lengths = [], []
    for seat in (0, 1):
        lines, move = [game.new_state()], 0
        while lines:
            if len(lines) > _MAX_OPEN_LINES:
                raise InputError(
                    f"'{game.spec.name}' has too many lines of play to try them all. Try perfect."
                )
            ended = [state.returns()[seat] for state in lines if state.is_terminal()]
            outcomes += ended
            lengths += [move] * len(ended)
            lines = [state for state in lines if not state.is_terminal()]
            ours = [state for state in lines if state.current_player() == seat]
            theirs = [state for state in lines if state.current_player() != seat]
            lines = [after(state, action) for state, action in zip(ours, agent(ours) if ours else [])]
            lines += [after(state, action) for state in theirs for action in state.legal_actions()]
            move += 1
            yield len(outcomes)
    score = _game_score(outcomes, lengths, game)
    return dataclasses.replace(score, low=score.mean_return, high=score.mean_return, worst_case=min(outcomes))


def _game_score(outcomes: list[float], lengths: list[int], game: GameEnv) -> Score:
    assert game.spec.return_bounds
    worst, best = game.spec.return_bounds
    mean, count = statistics.fmean(outcomes), len(outcomes)
    share = min(max((mean - worst) / (best - worst), 0.0), 1.0)
    low, high = (worst + bound * (best - worst) for bound in share_interval(share, count))
    wins, losses = sum(outcome > 0 for outcome in outcomes), sum(outcome < 0 for outcome in outcomes)
    return Score(count, mean, low, high, statistics.fmean(lengths), wins, count - wins - losses, losses)
