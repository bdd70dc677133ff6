"""A trained agent, acting in the user's own loop."""

import warnings
from typing import Any

import numpy as np

from muzero.agents import make_final_policy
from muzero.api.saved import Factory, PathLike, name_for, open_checkpoint, weights_of
from muzero.config import Config
from muzero.config.layers import read_layer
from muzero.envs.atari import AtariEnv
from muzero.envs.batch import History, gather
from muzero.envs.game_env import GameEnv
from muzero.envs.source import EnvSource
from muzero.envs.team_env import TeamEnv
from muzero.errors import InputError
from muzero.networks.lowering import lower
from muzero.ops.actions import are_legal
from muzero.records import Array, SearchResult
from muzero.runtime.checkpoints import Saved
from muzero.runtime.resolve import for_acting, require_same_spaces
from muzero.runtime.run_dir import CONFIG

_ONLY = np.zeros(1, np.int64)


class Agent:
    def __init__(self, config: Config, saved: Saved) -> None:
        self.config, self.source = config, EnvSource(config.env)
        self.env = self.source.make()
        require_same_spaces(saved.spec, self.env.spec)
        self.weights = weights_of(saved)._replace(plan=lower(config, saved.spec))
        self.policy = make_final_policy(config, saved.spec, self.weights, np.random.default_rng(config.seed))
        self._history = History(saved.spec, config.env, len(saved.spec.agents) or 1)
        self._fire = self.env.fire if isinstance(self.env, AtariEnv) else None
        self._has_masks = not saved.spec.agents and self.env.reset(0).legal is not None
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._actions: dict[int, Any] = {}  # the last, by seat
        self._repeats_left = 0
        self._lives: int | None = None

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """The action for `env.step`. Pass `info` too if it holds an `action_mask`, or Atari's `lives`.

        For a game, `observation` is its state. For PettingZoo, all three are dicts by agent.
        """
        info = info or {}
        if isinstance(self.env, TeamEnv):
            return self._act_as_team(self.env, observation, info)
        frames, legal = self._read(observation, info)
        if self._fire is not None:  # training serves for the agent, which so never learns to
            lives, self._lives = self._lives, info.get("lives", 0)
            if lives is None or self._lives < lives:
                self._actions.clear()
                return self._fire
        if self._actions and self._repeats_left and are_legal(np.array([self._actions[0]]), legal)[0]:
            self._repeats_left -= 1
        else:
            self._see(0, frames, legal)
            self._decide(_ONLY, [observation])
            self._repeats_left = self.config.env.action_repeat - 1
        return self.env.native(self._actions[0])

    def _act_as_team(self, team: TeamEnv, observations: Any, infos: dict[str, Any]) -> dict[Any, Any]:
        if not (isinstance(observations, dict) and observations and set(observations) <= set(team.agents)):
            raise InputError(f"act() needs a dict of observations by agent, from among {team.agents}.")
        seats = list(map(team.agents.index, observations))
        for seat, (name, observation) in zip(seats, observations.items()):
            self._see(seat, *self._read(observation, infos.get(name, {})))
        self._decide(np.array(seats), None)
        return {name: team.seats[seat].native(self._actions[seat]) for seat, name in zip(seats, observations)}

    def _see(self, seat: int, frames: Array, legal: Array) -> None:
        if seat in self._actions:
            self._history.extend(_ONLY + seat, np.array([self._actions[seat]]), frames, legal)
        else:
            self._history.begin(_ONLY + seat, frames, legal)

    def _decide(self, seats: Array, states: list[Any] | None) -> None:
        result: SearchResult = self.policy.decide(self._history.positions(seats)._replace(states=states))
        self._history.remember(seats, result.memory)
        self._actions.update(zip(seats.tolist(), result.action.tolist()))

    def _read(self, observation: Any, info: dict[str, Any]) -> tuple[Array, Array]:
        try:
            view = self.env.view(observation, info)
            frames, legal = gather([view], self.env.spec)
        except Exception as error:
            wanted = "a state" if isinstance(self.env, GameEnv) else "an observation"
            raise InputError(f"act() needs {wanted} of '{self.config.env.id}': {error}") from error
        if self._has_masks and view.legal is None:
            advice = 'Call act(observation, {"action_mask": mask}), or the action may be illegal.'
            warnings.warn(f"This agent was trained with action masks. {advice}", stacklevel=3)
        if not np.isfinite(frames).all():
            raise InputError("The observation is NaN or infinite.")
        if not legal.any():
            raise InputError("No action is legal here.")
        return frames, legal


def load(
    run_dir: PathLike,
    checkpoint: str | int = "best",
    simulations: int | None = None,
    temperature: float | None = None,
    env: Factory | None = None,
) -> Agent:
    """A run's agent, from its `best` or `latest` weights or those kept of a training step.

    `env` is the factory that the run was trained with, if that had no name to import it by.
    """
    return agent_of(open_checkpoint(run_dir, checkpoint), simulations, temperature, env)


def agent_of(saved: Saved, simulations: int | None, temperature: float | None, env: Factory | None) -> Agent:
    if simulations is not None and not saved.config.searches:
        raise InputError(f"{saved.config.algorithm} does not search, so it takes no simulations.")
    changes = {
        "evaluation.simulations": simulations,
        "evaluation.temperature": temperature,
        "env.id": name_for(env, saved.config.env.id) if env else None,
    }
    return Agent(for_acting(saved.config, read_layer(saved.path.parent.parent / CONFIG), changes), saved)
