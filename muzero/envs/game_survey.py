"""What random play shows of a user's game: how long it lasts, what it pays, and whether it hides anything.

Search by the rules copies the whole state. So it would read a face-down card, or the next roll of a
generator that the state holds. To find such state, twins of a position that differ in one event are
played on with the same moves. If a player cannot tell them apart and they then go different ways, the
observation hides something that matters.
"""

import contextlib
import io
import itertools
import pickle
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple
from unittest import mock

import numpy as np

from muzero.envs.game_env import GameEnv, after, chance_outcomes
from muzero.errors import InterfaceError
from muzero.records import Array

_GAMES, _MOVES, _LONGEST_GAME = 200, 3000, 10_000
_STARTS, _PAIRS = 200, 40
_FORKS = 600
_ATTEMPTS = 4
_WORDS = 624  # in a Mersenne Twister's state
_SECONDS = 2.0  # for each part, if the game's code is slow
_CHANCE, _OVER = -1, -2
_DRAWS_AT_RANDOM = "apply_action() draws at random. Declare that with is_chance_node() and chance_outcomes()"


class Survey(NamedTuple):
    longest_game: int  # of those that ended; 0 if none did
    largest_return: float
    has_random_start: bool
    why_unplannable: str | None
    can_copy: bool
    is_repeatable: bool  # the same moves lead a copy to the same positions
    has_hidden_information: bool
    payoffs: Literal["zero-sum", "constant-sum", "general-sum"]
    outcome_range: tuple[float, float] | None  # a loss and a win, if every game ended in those or in a draw


def sums_to(total: float, returns: Sequence[float]) -> bool:
    return abs(sum(returns) - total) <= 1e-4 * max(map(abs, returns)) + 1e-12


class _Look(NamedTuple):
    """All that can be seen of a state."""

    player: int  # or _CHANCE or _OVER
    moves: tuple[Any, ...]
    sight: Any  # the observation, or the odds


def survey(game: GameEnv, perfect_information: bool | None) -> Survey:
    """Raises InterfaceError for a game that breaks its interface in random play.

    A rare error in the game's code costs one attempt. The moves are seeded, so a bug comes back each time.
    """
    for _ in range(_ATTEMPTS - 1):
        try:
            return _survey_once(game, perfect_information)
        except InterfaceError:
            raise
        except Exception:
            continue
    return _survey_once(game, perfect_information)


def _survey_once(game: GameEnv, perfect_information: bool | None) -> Survey:
    player = _Player(game)
    player.require_separate_games()
    longest, largest, moves = 0, 0.0, 0
    endings = []
    for _ in _timed(range(_GAMES)):
        state, length = player.play(game.new_state(), _LONGEST_GAME)
        longest = max(longest, length * bool(state.is_terminal()))
        endings += [game.returns(state)] * bool(state.is_terminal())
        largest, moves = max(largest, *map(abs, game.returns(state))), moves + length
        if moves > _MOVES:
            break
    player.length = max(player.length, 2 * longest)
    starts = [game.new_state() for _ in _timed(range(_STARTS))]
    is_random = len(set(map(player.look, starts))) > 1
    reason = player.why_copies_differ(max(longest, 10))
    can_copy, has_secrets = reason in (None, _DRAWS_AT_RANDOM), perfect_information is False
    is_repeatable = not reason
    if has_secrets:
        reason = "it says that it has hidden information"
    elif reason:  # twins would go different ways anyhow, so only what the starts hold can tell
        prints = {(player.look(state), _fingerprint(state)) for state in starts}
        has_secrets = not perfect_information and len(prints) > len({look for look, _ in prints})
    elif not perfect_information and player.finds_hidden_state(starts, max(longest, 10)):
        has_secrets = True
        reason = (
            "it has hidden information: positions with the same observation() may differ. If every "
            "player does know the whole position, set `perfect_information = True` on the class, or pass "
            "--env.hidden-information false"
        )
    payoffs: Any = "zero-sum"
    if not player.is_zero_sum:
        is_constant = endings and all(sums_to(sum(endings[0]), each) for each in endings)
        payoffs = "constant-sum" if is_constant else "general-sum"
    outcomes = sorted({each for returns in endings for each in returns})
    has_winners = game.spec.num_players > 1 and payoffs != "general-sum" and 2 <= len(outcomes) <= 3
    outcome_range = (outcomes[0], outcomes[-1]) if has_winners and not player.pays_early else None
    return Survey(
        longest, largest, is_random, reason, can_copy, is_repeatable, has_secrets, payoffs, outcome_range
    )


class _Player:
    def __init__(self, game: GameEnv) -> None:
        self._game, self._rng = game, np.random.default_rng(0)
        self.length = 100  # for which twins are played on
        self.is_zero_sum, self.pays_early = True, False  # in all positions so far

    def look(self, state: Any) -> _Look:
        if state.is_terminal():
            return _Look(_OVER, (), None)
        if state.is_chance_node():
            outcomes, odds = chance_outcomes(state)
            return _Look(_CHANCE, outcomes, odds)
        player, moves = self._game.player(state), tuple(sorted(self._game.legal_actions(state)))
        return _Look(player, moves, self._game.sight(state, player))

    def play(self, state: Any, most: int) -> tuple[Any, int]:
        for length in _timed(range(most)):
            returns = self._game.returns(state)
            self.is_zero_sum &= sums_to(0, returns)
            self.pays_early |= any(returns) and not state.is_terminal()
            if not (moves := self.look(state).moves):
                return state, length
            state.apply_action(self._any_of(moves))
        return state, most

    def require_separate_games(self) -> None:
        state, other = self._game.new_state(), self._game.new_state()
        before = self.look(state)
        is_noisy = any(self.look(state) != before for _ in range(20))
        self.play(other, 1)
        if not is_noisy and self.look(state) != before:
            raise InterfaceError("a move in one game changes another: create all state in __init__")

    def why_copies_differ(self, length: int) -> str | None:
        for _ in _timed(range(_PAIRS)):
            state = self.play(self._game.new_state(), int(self._rng.integers(length)))[0]
            try:
                twin, before = state.clone(), self.look(state)
            except Exception as error:
                return f"clone() raised {type(error).__name__}: {error}"
            if self.look(twin) != before:
                return "a clone() has another observation() than its original"
            self.play(state.clone(), 3)
            if self.look(state) != before:
                return "a move in a clone() changes the original"
            if self._fool(state, twin, set()):
                return _DRAWS_AT_RANDOM
        return None

    def finds_hidden_state(self, starts: list[Any], length: int) -> bool:
        alike: dict[_Look, list[Any]] = {}
        for state in starts:
            alike.setdefault(self.look(state), []).append(state)
        pairs = [pair for group in alike.values() for pair in itertools.pairwise(group)][:_PAIRS]
        if any(self._fool(one.clone(), other.clone(), set()) for one, other in _timed(pairs)):
            return True
        is_random = len(alike) > 1 or len(set(map(_fingerprint, starts))) > 1
        if is_random and self._deal_hides(have_met=len(pairs) == _PAIRS):
            return True
        for _ in _timed(range(_FORKS)):
            # Early moves are favoured, since that is when cards are dealt.
            state = self.play(self._game.new_state(), int(length * self._rng.random() ** 2))[0]
            player, moves, _ = self.look(state)
            if len(moves) > 1:
                one, other = (after(state, moves[index]) for index in self._rng.permutation(len(moves))[:2])
                if self._fool(one, other, {player} - {_CHANCE}):
                    return True
        return False

    def _deal_hides(self, have_met: bool) -> bool:
        """Starts may be too varied to meet twice, so twins are made by changing one of the deal's draws."""
        for _ in _timed(range(_STARTS)):
            words = self._rng.integers(1 << 32, size=_WORDS, dtype=np.uint32)
            changed = words.copy()
            changed[int(_WORDS ** self._rng.random()) - 1] = self._rng.integers(1 << 32)  # early ones most
            one, again, other = (_dealt(self._game, each) for each in (words, words, changed))
            if self.look(one) != self.look(again):  # it draws from elsewhere, and cannot be cleared so
                return not have_met
            if self.look(one) == self.look(other):
                # A secret may matter too rarely for random play to show, as a code that must be guessed does.
                is_secret = _fingerprint(one) == _fingerprint(again) != _fingerprint(other)
                if (is_secret and self.look(one).player >= 0) or self._fool(one, other, set()):
                    return True
        return False

    def _fool(self, one: Any, other: Any, knowing: set[int]) -> bool:
        """Whether a player takes the twins for the same, and they then differ. Plays them on, in place."""
        gap: Any = None  # between their returns, once a player has been fooled
        for _ in range(self.length):
            ours, theirs = self.look(one), self.look(other)
            gap_now = np.subtract(self._game.returns(one), self._game.returns(other))
            if gap is not None and (ours != theirs or not np.allclose(gap, gap_now, 1e-6, 1e-12)):
                return True
            if ours.player >= 0 and ours != theirs:
                knowing = knowing | {ours.player}
            elif ours.player >= 0 and ours.player not in knowing and gap is None:
                gap = gap_now
            are_same = ours.moves == theirs.moves
            moves = ours.moves if are_same else tuple(filter(set(theirs.moves).__contains__, ours.moves))
            if ours.player != theirs.player or not moves or len(knowing) == self._game.spec.num_players:
                return False
            move = self._any_of(moves)
            one.apply_action(move)
            other.apply_action(move)
        return False

    def _any_of(self, moves: Any) -> Any:
        return moves[self._rng.integers(len(moves))]


def _dealt(game: GameEnv, words: Array) -> Any:
    """A start whose random draws are decided by these words, one each, as a Mersenne Twister's are."""

    def default_rng(seed: Any = None) -> np.random.Generator:
        twister = np.random.MT19937(0)
        twister.state = {"bit_generator": "MT19937", "state": {"key": words, "pos": 0}}
        return np.random.Generator(twister) if seed is None else real_default_rng(seed)

    real_default_rng = np.random.default_rng
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        restore.enter_context(mock.patch.object(np.random, "default_rng", default_rng))
        random.setstate((3, (*words.tolist(), 0), None))
        np.random.set_state(("MT19937", words, 0, 0, 0.0))
        return game.new_state()


class _Fingerprinter(pickle.Pickler):
    def persistent_id(self, value: Any) -> str | None:
        """Generators matter only if they are drawn from, and observations round a float's last digits off."""
        if isinstance(value, random.Random | np.random.Generator | np.random.RandomState):
            return "generator"
        is_float = isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f")
        return " ".join(f"{each:.3g}" for each in np.ravel(value)) if is_float else None


def _fingerprint(state: Any) -> bytes | None:
    with contextlib.suppress(Exception):  # not everything can be pickled
        _Fingerprinter(file := io.BytesIO()).dump(vars(state))
        return file.getvalue()
    return None


def _timed(items: Any) -> Iterator[Any]:
    """The first item, and then those that there is time for."""
    deadline = time.monotonic() + _SECONDS
    for item in items:
        yield item
        if time.monotonic() > deadline:
            return
