"""PettingZoo's parallel envs. Each agent's seat is adapted as a Gymnasium env of its own."""

import copy
import dataclasses
from collections import defaultdict
from typing import Any

import gymnasium

from muzero.config.settings import EnvSettings
from muzero.envs import layout
from muzero.envs.gym_env import GymEnv, as_reward
from muzero.envs.statistics import InfoStatistics
from muzero.errors import InputError, InterfaceError, suggest

PREFIX = "pettingzoo:"


class _Seat(gymnasium.Env[Any, Any]):
    """Hands on what the whole env last gave one agent."""

    outcome: tuple[Any, float, bool, bool, dict[str, Any]]

    def __init__(self, env: Any, agent: Any) -> None:
        self.metadata = getattr(env, "metadata", {})
        self.observation_space, self.action_space = env.observation_space(agent), env.action_space(agent)

    def hand(self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> None:
        """Copies, since a seat that has just joined reads them only after other envs have stepped."""
        observation, mask = copy.deepcopy((observation, info.get("action_mask")))
        self.outcome = observation, reward, terminated, truncated, {"action_mask": mask}

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.outcome[0], self.outcome[-1]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self.outcome


class TeamEnv(GymEnv):
    """As an Env it is the first agent's seat. `start` and `advance` move the env, and the seats follow."""

    def __init__(self, env: Any, settings: EnvSettings) -> None:
        self._whole, self.agents = env, list(env.possible_agents)
        self._outlets = [_Seat(env, agent) for agent in self.agents]
        if not settings.observation_dtype:  # all seats must agree on what is inferred
            sample = next(iter(env.reset(seed=0)[0].values()), None)
            settings = layout.settled(settings, self._outlets[0].observation_space, sample, is_atari=False)
        self.seats = [GymEnv(outlet, settings) for outlet in self._outlets]
        super().__init__(self._outlets[0], settings)
        names = tuple(map(str, self.agents))
        for name, seat in zip(names, self.seats):
            if seat.spec != self.spec:
                raise InputError(
                    f"'{name}' and '{names[0]}' have different spaces, so cannot share a policy."
                )
        for name in set(settings.trained_agents) - set(names):
            raise InputError(f"env.trained_agents names no agent '{name}'.{suggest(name, names)}")
        if settings.action_repeat > 1:
            raise InputError("env.action_repeat is not for several agents.")
        self.spec = dataclasses.replace(self.spec, agents=names)
        self._infos = [InfoStatistics() for _ in self.agents]
        self.trained = self.spec.trained(settings.trained_agents)

    def start(self, seed: int) -> list[int]:
        """Return the seats that are in play."""
        self._length, self._playing, self.was_cut = 0, set[int](), False
        self._returns: dict[int, float] = defaultdict(float)
        for infos in self._infos:
            infos.clear()
        if not (joined := self._join(*self._whole.reset(seed=seed))):
            raise InterfaceError("reset() left no agent in play")
        return joined

    def advance(self, actions: dict[int, Any]) -> list[int]:
        """Return the seats that have newly joined."""
        moves = {self.agents[seat]: self.seats[seat].native(action) for seat, action in actions.items()}
        observations, rewards, terminated, truncated, infos = self._whole.step(moves)
        self._length += 1
        out_of_time = self._length >= self.limit
        self.was_cut = out_of_time and bool(self._whole.agents)
        for seat, agent in zip(actions, moves):
            outlet, info = self._outlets[seat], infos.get(agent, {})
            left = out_of_time or truncated[agent] or agent not in self._whole.agents
            # An agent that has terminated needs no last observation.
            seen = observations.get(agent, outlet.outcome[0]) if terminated[agent] else observations[agent]
            outlet.hand(seen, rewards[agent], terminated[agent], left, info)
            if left or terminated[agent]:
                self._playing.remove(seat)
            if self.trained[seat]:
                self._returns[seat] += as_reward(rewards[agent])
                self._infos[seat].add(info)
        return [] if out_of_time else self._join(observations, infos, but=set(actions))

    @property
    def playing(self) -> list[int]:
        return sorted(self._playing)

    def results(self) -> tuple[float, dict[str, float]]:
        """The episode's return and statistics, each a mean over the trained agents."""
        by_name = defaultdict(list)
        for infos in self._infos:
            for name, number in infos.metrics().items():
                by_name[name].append(number)
        means = {name: sum(numbers) / len(numbers) for name, numbers in by_name.items()}
        return sum(self._returns.values()) / max(len(self._returns), 1), means

    def render(self) -> Any:
        return self._whole.render()

    def close(self) -> None:
        self._whole.close()

    def _join(self, observations: Any, infos: Any, but: set[int] | None = None) -> list[int]:
        present, known = set(self._whole.agents), self._playing | (but or set())
        joined = [seat for seat, agent in enumerate(self.agents) if agent in present and seat not in known]
        for seat in joined:
            agent = self.agents[seat]
            self._outlets[seat].hand(observations[agent], 0.0, False, False, infos.get(agent, {}))
        self._playing.update(joined)
        return joined
