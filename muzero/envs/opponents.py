"""Fixed opponents for two-player games."""

import re
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from muzero.envs.game_env import GameEnv
from muzero.envs.open_spiel_env import OpenSpielEnv
from muzero.errors import InputError, import_extra, suggest
from muzero.ops.sampling import draw_seed

Player = Callable[[Sequence[Any]], Sequence[int]]  # an action for each state

EVERY_LINE = "every-line"
MAX_SOLVED_POSITIONS = 50_000
MAX_ROLLOUTS = 1_000_000
_EXPLORATION = 2.0  # as in OpenSpiel's own examples


def is_fixed(name: str) -> bool:
    return name in ("random", "perfect", EVERY_LINE) or name.startswith("mcts:")


def make_opponent(name: str, env: GameEnv, rng: np.random.Generator) -> Player:
    if name == "random":
        return lambda states: [int(rng.choice(state.legal_actions())) for state in states]
    if name in ("perfect", EVERY_LINE):  # only a game that can be solved has few enough lines
        solver = _Solver(env)
        return lambda states: [int(rng.choice(solver.best_actions(state))) for state in states]
    if (match := re.fullmatch(r"mcts:([0-9]{1,7})", name)) and 2 <= int(match[1]) <= MAX_ROLLOUTS:
        move = _mcts_move(env, int(match[1]), draw_seed(rng))
        return lambda states: [move(state) for state in states]
    raise InputError(
        f"Unknown opponent '{name}'.{suggest(name, ['random', 'perfect', EVERY_LINE, 'mcts:100'])} Choose "
        f"random, perfect, {EVERY_LINE}, or mcts:N with N from 2 to {MAX_ROLLOUTS:,}."
    )


def _mcts_move(env: GameEnv, simulations: int, seed: int) -> Callable[[Any], int]:
    pyspiel = import_extra("pyspiel", "games")
    if isinstance(env, OpenSpielEnv):
        evaluator = pyspiel.RandomRolloutEvaluator(1, seed)
        solve = env.game.get_type().chance_mode == pyspiel.GameType.ChanceMode.DETERMINISTIC
        return pyspiel.MCTSBot(env.game, evaluator, _EXPLORATION, simulations, 1000, solve, seed, False).step
    from open_spiel.python.algorithms import mcts

    assert env.spec.return_bounds
    best, kinds = env.spec.return_bounds[1], pyspiel.GameType
    kind = SimpleNamespace(reward_model=kinds.RewardModel.TERMINAL, dynamics=kinds.Dynamics.SEQUENTIAL)
    game = SimpleNamespace(get_type=lambda: kind, max_utility=lambda: best)
    state = np.random.RandomState(seed)
    rollouts = SimpleNamespace(
        evaluate=mcts.RandomRolloutEvaluator(1, state).evaluate,
        prior=lambda position: [(action, 1.0) for action in position.legal_actions()],  # UCT ignores it
    )
    bot = mcts.MCTSBot(game, _EXPLORATION, simulations, rollouts, random_state=state)
    return lambda position: bot.mcts_search(position).best_child().action


class _Solver:
    """Minimax over the whole game. Positions that the agent cannot tell apart count as one."""

    def __init__(self, env: GameEnv) -> None:
        self._env = env
        self._gains: dict[tuple[int, bytes], float] = {}  # what the first player has yet to win
        try:
            self._value(env.new_state())
        except RecursionError:
            raise InputError(f"'{env.spec.name}' cannot be solved: its games are too long.") from None

    def best_actions(self, state: Any) -> list[int]:
        values = self._action_values(state)
        best = min(values.values()) if state.current_player() else max(values.values())
        return [action for action, value in values.items() if abs(value - best) < 1e-9]

    def _action_values(self, state: Any) -> dict[int, float]:
        return {action: self._value(after(state, action)) for action in state.legal_actions()}

    def _value(self, state: Any) -> float:
        name = self._env.spec.name
        if state.is_terminal():
            return state.returns()[0]
        if state.is_chance_node():
            raise InputError(f"'{name}' cannot be solved: it has chance events. Try mcts:N.")
        player = state.current_player()
        key = (player, self._env.board(state, player).tobytes())
        if key not in self._gains:
            if len(self._gains) >= MAX_SOLVED_POSITIONS:
                raise InputError(
                    f"'{name}' cannot be solved: over {MAX_SOLVED_POSITIONS:,} positions. Try mcts:N."
                )
            self._gains[key] = (min if player else max)(
                self._action_values(state).values()
            ) - state.returns()[0]
        return state.returns()[0] + self._gains[key]


def after(state: Any, action: int) -> Any:
    child = state.clone()
    child.apply_action(action)
    return child
