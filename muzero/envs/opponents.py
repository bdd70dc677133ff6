"""Fixed opponents for games."""

import contextlib
import math
import operator
import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from muzero.config.settings import is_bot
from muzero.envs.bots import Bot
from muzero.envs.game_env import GameEnv, after, chance_outcomes, settle_chance
from muzero.envs.open_spiel_env import OpenSpielEnv
from muzero.envs.user_game import UserGameEnv
from muzero.errors import InputError, import_extra, suggest
from muzero.jobs import pulse
from muzero.ops.sampling import draw_seed
from muzero.records import Array

Player = Callable[[Sequence[Any]], Sequence[int]]  # an action for each state

EVERY_LINE = "every-line"
MAX_SOLVED_POSITIONS = 50_000
MAX_ROLLOUTS = 1_000_000
_EXPLORATION = 2.0  # as in OpenSpiel's own examples, whose returns are -1 and 1
_TRIED_POSITIONS = 8
_ROLLOUT_SLACK = 5  # times the longest random game


def is_fixed(name: str) -> bool:
    return name.lower() in ("random", "perfect", EVERY_LINE) or name.lower().startswith("mcts:")


def make_opponent(name: str, env: GameEnv, rng: np.random.Generator) -> Player:
    if is_bot(name):
        return bot_player(Bot(name), env)
    name = name.lower()
    if name == "random":
        return lambda states: [int(rng.choice(env.legal_actions(state))) for state in states]
    if name in ("perfect", EVERY_LINE):  # only a game that can be solved has few enough lines
        env.require_plannable(f"The opponent {name}")
        solver = _Solver(env)
        return lambda states: [int(rng.choice(solver.best_actions(state))) for state in states]
    if (match := re.fullmatch(r"mcts:([0-9]{1,7})", name)) and 2 <= int(match[1]) <= MAX_ROLLOUTS:
        env.require_plannable(f"The opponent {name}")
        move = _mcts_move(env, int(match[1]), draw_seed(rng))

        def choose(states: Sequence[Any]) -> list[int]:
            actions = []
            for state in states:
                pulse.beat()
                actions.append(move(state))
            return actions

        return choose
    raise InputError(
        f"Unknown opponent '{name}'.{suggest(name, ['random', 'perfect', EVERY_LINE, 'mcts:100'])} Choose "
        f"random, perfect, {EVERY_LINE}, mcts:N with N from 2 to {MAX_ROLLOUTS:,}, or your own file.py:bot."
    )


def bot_player(bot: Bot, env: GameEnv) -> Player:
    def move(state: Any) -> int:
        given = bot(env.for_user(state))
        with contextlib.suppress(TypeError):
            if (action := operator.index(given) - env.native(0)) in env.legal_actions(state):
                return action
        raise bot.refusal(given, f"not among the legal actions {env.legal_actions(state)}")

    return lambda states: list(map(move, states))


def repeats_itself(name: str, env: GameEnv) -> bool:
    """Whether all games against this opponent would be the same few, and so count as more than they are."""
    if not is_bot(name) or env.has_luck:
        return False
    player, rng, state = bot_player(Bot(name), env), np.random.default_rng(0), env.new_state()
    for _ in range(_TRIED_POSITIONS):
        if state.is_terminal():
            break
        if len(set(player([state] * 4))) > 1:
            return False
        state.apply_action(int(rng.choice(env.legal_actions(state))))
    return True


def _mcts_move(env: GameEnv, simulations: int, seed: int) -> Callable[[Any], int]:
    pyspiel = import_extra("pyspiel", "games")
    if isinstance(env, OpenSpielEnv):
        evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        solve = env.game.get_type().chance_mode == pyspiel.GameType.ChanceMode.DETERMINISTIC
        return pyspiel.MCTSBot(env.game, evaluator, _EXPLORATION, simulations, 1000, solve, seed, False).step
    from open_spiel.python.algorithms import mcts

    assert isinstance(env, UserGameEnv)
    most, kinds = env.bounds([env.survey.largest_return])[1], pyspiel.GameType
    kind = SimpleNamespace(reward_model=kinds.RewardModel.TERMINAL, dynamics=kinds.Dynamics.SEQUENTIAL)
    game = SimpleNamespace(get_type=lambda: kind, max_utility=lambda: most)
    rng = np.random.default_rng(seed)

    def roll_out(position: _BotsState) -> list[float]:
        pulse.beat()
        state = position.state.clone()
        for _ in range(_ROLLOUT_SLACK * env.survey.longest_game):  # a game may never end
            settle_chance(state, rng)
            if state.is_terminal():
                break
            actions = env.legal_actions(state)
            state.apply_action(actions[rng.integers(len(actions))])
        return env.returns(state)

    rollouts = SimpleNamespace(evaluate=roll_out, prior=_BotsState.edges)
    bot = mcts.MCTSBot(
        game, _EXPLORATION * most, simulations, rollouts, random_state=np.random.RandomState(seed)
    )
    return lambda state: bot.mcts_search(_BotsState(env, state)).best_child().action


class _BotsState:
    """A user's state, as OpenSpiel's MCTS expects one: chance is player -1, and its outcomes count from 0."""

    def __init__(self, env: GameEnv, state: Any) -> None:
        self._env, self.state = env, state
        self.is_terminal = state.is_terminal

    def clone(self) -> _BotsState:
        return _BotsState(self._env, self.state.clone())

    def is_chance_node(self) -> bool:
        return self.state.is_chance_node()

    def current_player(self) -> int:
        return -1 if self.is_chance_node() else self._env.player(self.state)

    def chance_outcomes(self) -> list[tuple[int, float]]:
        chances = chance_outcomes(self.state)[1]
        return list(enumerate(np.divide(chances, sum(chances))))

    def edges(self) -> list[tuple[int, float]]:
        if self.is_chance_node():
            return self.chance_outcomes()
        return [(action, 1.0) for action in self._env.legal_actions(self.state)]  # UCT reads no prior

    def apply_action(self, edge: int) -> None:
        self.state.apply_action(chance_outcomes(self.state)[0][edge] if self.is_chance_node() else edge)

    def returns(self) -> list[float]:
        return self._env.returns(self.state)


class _Solver:
    """Each player's best over the whole game; among equals, any. Positions that look alike count as one."""

    def __init__(self, env: GameEnv) -> None:
        self._env = env
        self._gains: dict[tuple[int, bytes], Array] = {}  # what each player has yet to win
        try:
            self._values(env.new_state())
        except RecursionError:
            raise InputError(f"'{env.spec.name}' cannot be solved: its games are too long.") from None

    def best_actions(self, state: Any) -> list[int]:
        return list(self._best(state))

    def _best(self, state: Any) -> dict[int, Array]:
        player = self._env.player(state)
        values = {action: self._values(after(state, action)) for action in self._env.legal_actions(state)}
        most = max(each[player] for each in values.values())
        return {
            action: each for action, each in values.items() if math.isclose(each[player], most, abs_tol=1e-12)
        }

    def _values(self, state: Any) -> Array:
        name, returns = self._env.spec.name, np.array(self._env.returns(state))
        if state.is_terminal():
            return returns
        if state.is_chance_node():
            raise InputError(f"'{name}' cannot be solved: it has chance events. Try mcts:N.")
        player = self._env.player(state)
        key = (player, self._env.sight(state, player))
        if key not in self._gains:
            if len(self._gains) >= MAX_SOLVED_POSITIONS:
                raise InputError(
                    f"'{name}' cannot be solved: over {MAX_SOLVED_POSITIONS:,} positions. Try mcts:N."
                )
            best = self._best(state).values()
            self._gains[key] = sum(best) / len(best) - returns
        return returns + self._gains[key]
