"""A user's bot as a policy for one player."""

from typing import Any

import numpy as np

from muzero.envs.batch import EnvBatch
from muzero.envs.bots import Bot
from muzero.envs.game_env import GameEnv
from muzero.envs.opponents import bot_player
from muzero.records import Positions, SearchResult, Weights
from muzero.search import Exploration


class Baseline:
    """The bot is shown what the user's own env gave, and answers as that env takes it."""

    def __init__(self, bot: Bot, envs: EnvBatch) -> None:
        self._bot, self._envs = bot, envs
        envs.keep_observations()

    def load(self, weights: Weights) -> None:
        return

    def decide(self, positions: Positions, explore: Exploration | None = None) -> SearchResult:
        actions = np.array(list(map(self._action, self._envs.waiting, positions.legal)))
        nothing = np.zeros((len(actions), 0), np.float32)
        return SearchResult(actions, nothing, nothing, nothing)

    def _action(self, env: Any, legal: Any) -> Any:
        if isinstance(first := self._envs.first, GameEnv):  # which the deal may have ended
            return 0 if env.state.is_terminal() else bot_player(self._bot, first)([env.state])[0]
        native = self._bot(env.shown)
        try:
            action = env.decode.inverse(native)
        except TypeError, ValueError:
            raise self._bot.refusal(native, f"not in {env.decode.space}") from None
        if not (env.spec.action_shape or legal[action]):
            raise self._bot.refusal(native, "masked")
        return action
