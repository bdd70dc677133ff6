"""A trained agent, acting in the user's own loop."""

import contextlib
import copy
import dataclasses
import functools
import threading
import warnings
from typing import Any

import numpy as np

from muzero.agents import make_final_policy
from muzero.agents.models import make_plan
from muzero.agents.protocol import Policy
from muzero.api.analysis import Analysis, analysis_of
from muzero.api.saved import Factory, PathLike, open_checkpoint, require_fit, settings_to_act, weights_of
from muzero.config import Config
from muzero.envs.atari import AtariEnv
from muzero.envs.batch import gather
from muzero.envs.game_env import GameEnv
from muzero.envs.history import History
from muzero.envs.source import EnvSource
from muzero.envs.team_env import TeamEnv
from muzero.errors import InputError
from muzero.ops.actions import are_legal
from muzero.ops.packing import are_finite
from muzero.records import Array
from muzero.runs.checkpoints import Saved
from muzero.runtime.resolve import require_same_spaces

_ONLY = np.zeros(1, np.int64)


@dataclasses.dataclass
class _Episode:
    history: History
    actions: dict[int, Any] = dataclasses.field(default_factory=dict)  # the last, by seat
    repeats_left: int = 0
    lives: int | None = None


class Agent:
    """Threads may share it. One that calls `reset` has an episode of its own; others join the latest."""

    def __init__(self, config: Config, saved: Saved) -> None:
        self.config, self.source, self.spec = config, EnvSource(config.env), saved.spec
        self._has_masks = False
        # It is kept only to read observations, so that it holds no simulator.
        with contextlib.closing(self.source.make_with_retries()) as self.env:
            require_same_spaces(saved.spec, self.env.spec)
            with contextlib.suppress(Exception):  # this is only for a warning
                self._has_masks = not saved.spec.agents and self.env.reset(0).legal is not None
        require_fit(config, saved.spec, {"model": weights_of(saved).arrays}, saved.path.parent.parent)
        self.weights = weights_of(saved)._replace(plan=make_plan(config, saved.spec))
        self._fire = self.env.fire if isinstance(self.env, AtariEnv) else None
        self._acting, self._threads = threading.Lock(), threading.local()  # search reuses its buffers
        self._latest = self._new_episode()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_acting", "_threads", "policy")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _acting=threading.Lock(), _threads=threading.local())

    @functools.cached_property
    def policy(self) -> Policy:
        self.require_fair_play()
        return make_final_policy(
            self.config, self.spec, self.weights, np.random.default_rng(self.config.seed)
        )

    def require_fair_play(self) -> None:
        if self.config.algorithm == "alphazero" and isinstance(self.env, GameEnv):
            self.env.require_plannable("alphazero")

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._threads.episode = self._latest = self._new_episode()

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """The action for `env.step`. Pass `info` too if it holds an `action_mask`, or Atari's `lives`.

        For a game, `observation` is its state. For PettingZoo's parallel envs, all three are dicts by agent.
        For its turn-based ones, pass the env itself or, unless the agent is AlphaZero, its observation.
        """
        with self._acting:
            episode = getattr(self._threads, "episode", self._latest)
            if isinstance(self.env, TeamEnv):
                return self._act_as_team(episode, self.env, observation, info or {})
            return self._act_alone(episode, observation, info or {})

    def analyse(self, observation: Any, info: dict[str, Any] | None = None) -> Analysis:
        """What `act` would find here, by action. It leaves the episode as it is."""
        if isinstance(self.env, TeamEnv):
            raise InputError("analyse() is not for agents that move at once.")
        with self._acting:
            episode = copy.deepcopy(getattr(self._threads, "episode", self._latest))
            observation, states = self._with_state(observation)
            self._see(episode, 0, *self._read(observation, info or {}))
            positions = episode.history.positions(_ONLY)._replace(states=states)
            return analysis_of(getattr(self.policy, "inner", self.policy), positions, self.env)

    def _with_state(self, observation: Any) -> tuple[Any, list[Any] | None]:
        """What is to be read, and a game's state if that was given."""
        if not isinstance(self.env, GameEnv):
            return observation, None
        if (state := self.env.from_user(observation)) is not None:
            return state, [state]
        if self.config.algorithm == "alphazero":
            raise InputError(
                "alphazero plans with the rules, so pass the env itself, and not its observation."
            )
        return observation, None

    def _new_episode(self) -> _Episode:
        return _Episode(History(self.spec, self.config.env, len(self.spec.agents) or 1))

    def _act_alone(self, episode: _Episode, observation: Any, info: dict[str, Any]) -> Any:
        observation, states = self._with_state(observation)
        frames, legal = self._read(observation, info)
        if self._fire is not None:  # training presses FIRE automatically, so the policy never learns it
            lives, episode.lives = episode.lives, info.get("lives", 0)
            if lives is None or episode.lives < lives:
                episode.actions.clear()
                return self._fire
        if episode.actions and episode.repeats_left and are_legal(np.array([episode.actions[0]]), legal)[0]:
            episode.repeats_left -= 1
        else:
            self._see(episode, 0, frames, legal)
            self._decide(episode, _ONLY, states)
            episode.repeats_left = self.config.env.action_repeat - 1
        return self.env.native(episode.actions[0])

    def _act_as_team(
        self, episode: _Episode, team: TeamEnv, observations: Any, infos: dict[str, Any]
    ) -> dict[Any, Any]:
        if not (isinstance(observations, dict) and observations and set(observations) <= set(team.agents)):
            raise InputError(f"act() needs a dict of observations by agent, from among {team.agents}.")
        seats = list(map(team.agents.index, observations))
        for seat, (name, observation) in zip(seats, observations.items()):
            self._see(episode, seat, *self._read(observation, infos.get(name, {})))
        self._decide(episode, np.array(seats), None)
        return {
            name: team.seats[seat].native(episode.actions[seat]) for seat, name in zip(seats, observations)
        }

    def _see(self, episode: _Episode, seat: int, frames: Array, legal: Array) -> None:
        if seat in episode.actions:
            episode.history.extend(_ONLY + seat, np.array([episode.actions[seat]]), frames, legal)
        else:
            episode.history.begin(_ONLY + seat, frames, legal)

    def _decide(self, episode: _Episode, seats: Array, states: list[Any] | None) -> None:
        result = self.policy.decide(episode.history.positions(seats)._replace(states=states))
        episode.history.remember(seats, result.memory)
        episode.actions.update(zip(seats.tolist(), result.action.tolist()))

    def _read(self, observation: Any, info: dict[str, Any]) -> tuple[Array, Array]:
        try:
            view = self.env.view(observation, info)
            frames, legal = gather([view], self.env.spec)
        except Exception as error:
            wanted = "a state" if isinstance(self.env, GameEnv) else "an observation"
            raise InputError(f"act() needs {wanted} of '{self.config.env.id}': {error}") from error
        if self._has_masks and view.legal is None:
            advice = 'Call act(observation, {"action_mask": mask}), or the action may be illegal.'
            warnings.warn(f"This agent was trained with action masks. {advice}", stacklevel=4)
        if not are_finite(frames, self.spec).all():
            raise InputError("The observation is NaN or infinite.")
        if not legal.any():
            raise InputError("No action is legal here.")
        return frames, legal


def load(
    run_dir: PathLike,
    checkpoint: str | int = "best",
    simulations: int | None = None,
    temperature: float | None = None,
    env: str | Factory | None = None,
    trust: bool = False,
) -> Agent:
    """A run's agent, from its `best` or `latest` weights or those kept of a training step.

    `env` names the run's env again, or is the factory that it was trained with. `trust` allows the code that
    a run from someone else names.
    """
    return agent_of(open_checkpoint(run_dir, checkpoint), simulations, temperature, env, trust)


def agent_of(
    saved: Saved, simulations: int | None, temperature: float | None, env: str | Factory | None, trust: bool
) -> Agent:
    if simulations is not None and not saved.config.searches:
        raise InputError(f"{saved.config.algorithm} does not search, so it takes no simulations.")
    changes = {"evaluation.simulations": simulations, "evaluation.temperature": temperature}
    return Agent(settings_to_act(saved, changes, env, trust), saved)
