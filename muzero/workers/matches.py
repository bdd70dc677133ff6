"""Scores a player of a game against an opponent, who has all the other seats.

As in scoring.py, each function is a generator that yields the number of games that are over.
"""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from muzero.agents.protocol import Policy
from muzero.envs import protocol
from muzero.envs.batch import RAISED, described
from muzero.envs.faults import Faults
from muzero.envs.game_env import GameEnv, after, settle_chance
from muzero.envs.game_traits import find_traits
from muzero.envs.opponents import EVERY_LINE, Player, make_opponent, repeats_itself
from muzero.errors import InputError, RunError
from muzero.ops.intervals import share_interval
from muzero.ops.sampling import draw_seed
from muzero.records import Score, Work
from muzero.workers.scoring import Patience, episodes_score

_LONGEST_OPENING = 4
_MAX_GAMES = 48
_MAX_OPEN_LINES = 200_000
type _Outcome = Sequence[float]  # the returns, from the agent's seat on


def as_player(policy: Policy, game: GameEnv) -> Player:
    def choose(states: Sequence[Any]) -> Sequence[int]:
        return policy.decide(game.positions(states)).action.tolist()

    return choose


@functools.lru_cache(4)
def opening_moves(game: GameEnv) -> int:
    """Random ones, for players who would otherwise repeat one game. They leave most of it to be played."""
    return 0 if game.has_luck else min(int(find_traits(game).mean_length / 3.5), _LONGEST_OPENING)


def play_fixed(
    policy: Policy,
    game: GameEnv,
    opponent: str,
    count: int,
    rng: np.random.Generator,
    patience: Patience | None = None,
    faults: Faults | None = None,
) -> Work[Score]:
    agent, other = as_player(policy, game), make_opponent(opponent, game, rng)
    if opponent.lower() == EVERY_LINE:
        return play_every_line(agent, game)
    opening = opening_moves(game) if repeats_itself(opponent, game) else 0
    return play_match(agent, other, game, count, rng, opening, patience, faults)


@dataclasses.dataclass(eq=False)
class _Table:
    seat: int  # the agent's
    seed: int  # of its opening and its chance events
    state: Any = None
    moves: int = 0
    outcome: _Outcome | None = None  # once the game is over
    rng: Any = None


class _Match(NamedTuple):
    game: GameEnv
    players: tuple[Player, Player]  # the agent, and its opponent
    opening: int

    def advance(self, tables: list[_Table]) -> None:
        """Start the games that have not begun, and make one move in the others."""
        turns: dict[Player, list[_Table]] = {}
        for table in tables:
            if table.state is None:
                continue
            if table.moves < self.opening:
                table.state.apply_action(int(table.rng.choice(self.game.legal_actions(table.state))))
                table.moves += 1
            else:
                turns.setdefault(self.players[self.game.player(table.state) != table.seat], []).append(table)
        for player, theirs in turns.items():
            for table, action in zip(theirs, player([table.state for table in theirs])):
                table.state.apply_action(action)
                table.moves += 1
        for table in tables:
            if table.state is None:
                table.state, table.rng = self.game.new_state(table.seed), np.random.default_rng(table.seed)
            settle_chance(table.state, table.rng)
            if table.state.is_terminal():
                table.outcome = _outcome(self.game, table.state, table.seat)


def play_match(
    agent: Player,
    opponent: Player,
    game: GameEnv,
    count: int,
    rng: np.random.Generator,
    opening: int = 0,
    patience: Patience | None = None,
    faults: Faults | None = None,
) -> Work[Score]:
    """The agent takes each seat in turn. A game that is cut counts as a draw.

    The first `opening` moves are random. In a contest, they and the deals are the same in each seat, so that
    their luck cancels.
    """
    match = _Match(game, (agent, opponent), opening)
    patience, faults = patience or Patience(), faults or Faults.for_a_run(1)
    limit, errors = game.spec.max_episode_steps, 0
    players, seeds = game.spec.num_players, [draw_seed(rng) for _ in range(count)]
    tables = [
        _Table(number % players, seeds[number // players if game.spec.is_contest else number])
        for number in range(count)
    ]
    for first in range(0, count, _MAX_GAMES):
        playing, width = tables[first : first + _MAX_GAMES], _MAX_GAMES
        while playing := [table for table in playing if table.outcome is None]:
            active = [table for table in playing if table.moves < (limit or patience.steps)][:width]
            if not (active or limit or patience.has_given_up):
                active, patience.has_given_up = (
                    playing[:1],
                    playing[0].moves >= min(protocol.ENDLESS_MOVES, patience.reach),
                )
            if not active:
                break
            try:
                match.advance(active)
            except InputError, RunError:
                raise
            except RAISED as error:  # which of them it has spoilt is unknown, so fewer go on at a time
                faults.note(described(error, game.spec.name, "evaluation"), active[0].moves)
                errors, width = errors + 1, max(width // 2, 1)
                for table in active:
                    table.state, table.moves, table.outcome, table.seed = None, 0, None, draw_seed(rng)
            for table in active:
                if table.outcome is not None:
                    patience.ended(table.moves)
                    faults.clear()
            yield first + sum(table.outcome is not None for table in tables[first : first + _MAX_GAMES])
    length = statistics.fmean(
        min(table.moves, limit or patience.steps) if table.outcome is None else table.moves
        for table in tables
    )
    cut = sum(table.outcome is None for table in tables)
    is_shared = game.spec.payoffs == "constant-sum"
    draw = next((statistics.fmean(table.outcome) for table in tables if table.outcome and is_shared), 0.0)
    return _game_score([table.outcome or (draw,) * players for table in tables], length, game, cut, errors)


def play_every_line(agent: Player, game: GameEnv) -> Work[Score]:
    """Try every reply to every move of the agent, from each seat."""
    outcomes, lengths = [], []
    for seat in range(game.spec.num_players):
        lines, move = [game.new_state()], 0
        while lines:
            if len(lines) > _MAX_OPEN_LINES:
                raise InputError(
                    f"'{game.spec.name}' has too many lines of play to try them all. Try perfect."
                )
            ended = [_outcome(game, state, seat) for state in lines if state.is_terminal()]
            outcomes += ended
            lengths += [move] * len(ended)
            lines = [state for state in lines if not state.is_terminal()]
            ours = [state for state in lines if game.player(state) == seat]
            theirs = [state for state in lines if game.player(state) != seat]
            lines = [after(state, action) for state, action in zip(ours, agent(ours) if ours else [])]
            lines += [after(state, action) for state in theirs for action in game.legal_actions(state)]
            move += 1
            yield len(outcomes)
    score = _game_score(outcomes, statistics.fmean(lengths), game, 0, 0)
    return dataclasses.replace(
        score, low=score.mean_return, high=score.mean_return, worst_case=min(score.returns)
    )


def _game_score(
    outcomes: Sequence[_Outcome], mean_length: float, game: GameEnv, cut: int, errors: int
) -> Score:
    """Returns between two bounds vary no more than wins and losses do, so Wilson's interval holds."""
    returns, rivals = [each[0] for each in outcomes], tuple(tuple(each[1:]) for each in outcomes)
    worst, best = game.bounds(returns)
    score = episodes_score(returns, mean_length, cut, errors)
    share = min(max((score.mean_return - worst) / (best - worst), 0.0), 1.0)
    low, high = (worst + bound * (best - worst) for bound in share_interval(share, len(outcomes)))
    margins = [own - max(rest) for own, rest in zip(returns, rivals)]
    wins, losses = sum(margin > 0 for margin in margins), sum(margin < 0 for margin in margins)
    draws = len(outcomes) - wins - losses
    return dataclasses.replace(
        score, low=low, high=high, wins=wins, draws=draws, losses=losses, rivals_returns=rivals
    )


def pooled_games(scores: Sequence[Score], game: GameEnv) -> Score:
    """One score from several of the same players."""
    if scores[-1].worst_case is not None:  # every line was tried already
        return scores[-1]
    outcomes = [(own, *rest) for score in scores for own, rest in zip(score.returns, score.rivals_returns)]
    length = sum(score.episodes * score.mean_length for score in scores) / len(outcomes)
    return _game_score(
        outcomes, length, game, sum(each.cut for each in scores), sum(each.errors for each in scores)
    )


def _outcome(game: GameEnv, state: Any, seat: int) -> _Outcome:
    returns = game.returns(state)
    return (*returns[seat:], *returns[:seat])
