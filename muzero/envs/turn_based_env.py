"""PettingZoo's turn-based (AEC) envs, each as a Game."""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from muzero.config.settings import EnvSettings
from muzero.envs.game import Game
from muzero.envs.gym_env import as_reward
from muzero.envs.protocol import View
from muzero.envs.user_game import UserGameEnv
from muzero.errors import InputError, InterfaceError
from muzero.ops.sampling import draw_seed


class _State(Game):
    def __init__(self, env: Any) -> None:
        self.env, self._agents = env, list(env.possible_agents)
        actions = env.action_space(self._agents[0])
        self.num_actions, self.first_action = int(actions.n), int(actions.start)
        self._returns, self._seen = [0.0] * len(self._agents), None

    def observation(self) -> Any:
        return numbers_of(self._observed(), self.env.observation_space(self._agents[0]))

    def current_player(self) -> int:
        return self._agents.index(self.env.agent_selection)

    def legal_actions(self) -> list[int]:
        mask = mask_of(self._observed(), self.env.infos[self.env.agent_selection])
        return list(range(self.num_actions)) if mask is None else np.flatnonzero(mask).tolist()

    def apply_action(self, action: int) -> None:
        env, self._seen = self.env, None
        env.step(self.first_action + action)
        for agent, reward in env.rewards.items():
            self._returns[self._agents.index(agent)] += as_reward(reward)
        while not self.is_terminal() and self._is_done(env.agent_selection):
            env.step(None)

    def is_terminal(self) -> bool:
        return all(map(self._is_done, self.env.agents))

    def returns(self) -> list[float]:
        return self._returns.copy()

    def clone(self) -> Self:
        """PettingZoo's own envs would be copied by calling their constructor, which forgets the position."""
        inner = self.env.unwrapped
        twin = object.__new__(type(inner))
        tables = [vars(inner).get(name) for name in ("observation_spaces", "action_spaces")]
        known = {id(each): each for each in tables if each} | {id(inner): twin}  # spaces are slow to copy
        vars(twin).update(copy.deepcopy(vars(inner), known))
        return copy.deepcopy(self, known)

    def _is_done(self, agent: Any) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]

    def _observed(self) -> Any:
        if self._seen is None:
            self._seen = copy.deepcopy(self.env.observe(self.env.agent_selection))
        return self._seen


class TurnBasedEnv(UserGameEnv):
    def __init__(self, first: Any, make: Callable[[], Any], settings: EnvSettings) -> None:
        self._make, self._seeds, agents = make, np.random.default_rng(0), first.possible_agents
        self._space = first.observation_space(agents[0])
        for agent in agents:
            actions = first.action_space(agent)
            if not isinstance(actions, spaces.Discrete):
                raise InputError(f"Its agents take turns, so their actions must be Discrete, not {actions}.")
            if (first.observation_space(agent), actions) != (self._space, first.action_space(agents[0])):
                raise InputError(
                    f"'{agent}' and '{agents[0]}' have different spaces, so cannot share a policy."
                )
        first.reset(seed=0)
        self._first_action = int(actions.start)
        super().__init__(_State(first), self.new_state, settings)

    def new_state(self, seed: int | None = None) -> Game:
        env = self._make()
        env.reset(seed=draw_seed(self._seeds) if seed is None else seed)
        return _State(env)

    def for_user(self, state: Any) -> Any:
        return super().for_user(state).env

    def from_user(self, shown: Any) -> Any:
        """The env itself, which search by the rules needs; or else None, for only an observation."""
        if isinstance(shown, _State):
            return shown
        return _State(shown) if hasattr(shown, "agent_selection") else None

    def view(self, observation: Any, info: dict[str, Any]) -> View:
        if isinstance(observation, _State):
            return super().view(observation, info)
        mask = mask_of(observation, info)
        if mask is not None and np.shape(mask) != (self.spec.num_actions,):
            raise InterfaceError(
                f"the action mask has shape {np.shape(mask)}, not ({self.spec.num_actions},)"
            )
        return View(
            self.encode(numbers_of(observation, self._space)), None if mask is None else np.array(mask, bool)
        )

    def native(self, action: int) -> int:
        return self._first_action + action


def mask_of(observation: Any, info: dict[str, Any]) -> Any:
    return observation.get("action_mask") if isinstance(observation, dict) else info.get("action_mask")


def numbers_of(observation: Any, space: Any) -> Any:
    """A board keeps its shape. Anything else is flattened."""
    if isinstance(space, spaces.Dict) and len(keys := space.keys() - {"action_mask"}) == 1:
        (key,) = keys
        return numbers_of(observation[key], space[key])
    return (
        observation
        if isinstance(space, spaces.Box | spaces.MultiBinary)
        else spaces.flatten(space, observation)
    )
