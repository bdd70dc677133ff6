"""A trained agent, acting in the user's own loop."""

import copy
import functools
import threading
import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces

from muzero.api.episodes import UNKNOWN_LIVES, Episodes
from muzero.config import Config
from muzero.envs.batch import gather
from muzero.envs.game import Game
from muzero.envs.game_env import GameEnv
from muzero.envs.gym_env import GymEnv
from muzero.envs.interface import Interface
from muzero.envs.source import EnvSource
from muzero.envs.team_env import TeamEnv
from muzero.errors import InputError
from muzero.ops.actions import are_legal
from muzero.ops.nests import leaves, rows_of
from muzero.ops.packing import are_finite
from muzero.records import Array, EnvSpec, Weights
from muzero.usercode.importing import reference_to

if TYPE_CHECKING:
    from muzero.agents.protocol import Policy
    from muzero.api.analysis import Analysis

type Info = dict[str, Any]


class Agent:
    """Threads may share it. One that calls `reset` has an episode of its own; others join the latest."""

    def __init__(self, config: Config, spec: EnvSpec, weights: Weights, reader: Any = None) -> None:
        """`reader` is an env's adapter, which only reads observations. By default `spec` tells how to."""
        self.config, self.spec, self.weights = config, spec, weights
        interface = Interface.from_json(spec.interface) if spec.interface else None
        self.reader: Any = reader or (interface and interface.adapter(config.env))
        self._fire = interface.fire if interface else getattr(reader, "fire", None)
        self._has_masks = getattr(self.reader, "has_given_masks", False)
        settings = config.env
        self._remembers = bool(
            config.model.core or settings.stacked_actions or max(settings.history, settings.action_repeat) > 1
        ) or (self._fire is not None)
        self._acting, self._threads = threading.Lock(), threading.local()  # search reuses its buffers
        self._latest, self._of_batches = self._no_episodes(), self._no_episodes()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("_acting", "_threads", "policy")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _acting=threading.Lock(), _threads=threading.local())

    @functools.cached_property
    def policy(self) -> Policy:
        from muzero.agents import make_final_policy  # and so search's kernels

        if not self.reader and self.config.algorithm == "alphazero":
            raise InputError("This agent has no rules to plan with until it is shown a position.")
        self.require_fair_play()
        return make_final_policy(
            self.config, self.spec, self.weights, np.random.default_rng(self.config.seed)
        )

    def require_fair_play(self) -> None:
        return

    def reset(self, episodes: Iterable[Hashable] | None = None) -> None:
        """Call at the start of each episode. With `episodes`, it ends only those of `act_batch`."""
        with self._acting:
            if episodes is not None:
                self._of_batches.forget([episodes] if isinstance(episodes, str) else episodes)
                return
            self._threads.episodes = self._latest = self._no_episodes()
            self._of_batches = self._no_episodes()

    def act(self, observation: Any, info: Info | None = None, env: Any = None) -> Any:
        """The action for `env.step`. Pass `info` too if it holds an `action_mask`, or Atari's `lives`.

        For a game, `observation` is its state. For PettingZoo's parallel envs, all three are dicts by agent.
        For its turn-based ones, pass the env itself or, unless the agent is AlphaZero, its observation.
        AlphaZero plans in copies of a Gymnasium env, so it needs that as `env`.
        """
        with self._acting:
            episodes, info = getattr(self._threads, "episodes", self._latest), info or {}
            if not isinstance(team := self.reader, TeamEnv):
                (action,) = self._act(episodes, [0], [observation], [info], [env]).tolist()
                return self.reader.native(action)
            if not (isinstance(observation, dict) and observation and set(observation) <= set(team.agents)):
                raise InputError(f"act() needs a dict of observations by agent, from among {team.agents}.")
            names = list(observation)
            infos = [info.get(name, {}) for name in names]
            actions = self._act(episodes, names, list(observation.values()), infos, [None] * len(names))
            return dict(zip(names, map(team.native, actions.tolist())))

    def act_batch(
        self,
        observations: Any,
        infos: Sequence[Info] | Info | None = None,
        episodes: Sequence[Hashable] | None = None,
        envs: Sequence[Any] | None = None,
    ) -> Array:
        """An action for each observation, as `act` would give it. They are a list, or a vector env's.

        An agent with memory keeps it for each of the `episodes`, which are any names, and by default the
        rows' numbers. `reset` ends them.
        """
        is_tuple_space = isinstance(self.reader, GymEnv) and isinstance(
            self.reader.encode.space, spaces.Tuple
        )
        if isinstance(observations, dict) or (is_tuple_space and isinstance(observations, tuple)):
            observations = _by_row(observations)
        if isinstance(infos, dict):
            infos = _by_row({key: infos[key] for key in infos.keys() & {"action_mask", "lives"}})
        count = len(observations)
        infos, envs = infos or [{}] * count, [None] * count if envs is None else envs
        episodes = range(count) if episodes is None else episodes
        for name, given in [("infos", infos), ("episodes", episodes), ("envs", envs)]:
            if len(given) != count:
                raise InputError(f"act_batch() has {count} observations, but {len(given)} {name}.")
        if not self._remembers:
            episodes = range(count)
        elif len(set(episodes)) < count:
            raise InputError(
                "act_batch() takes one observation for each episode, but two have the same name."
            )
        if not count:
            return np.zeros(0)
        with self._acting:
            actions = self._act(self._of_batches, episodes, observations, infos, envs)
        if isinstance(self.reader, GymEnv):
            return self.reader.decode.all_native(actions)
        return actions + self.reader.native(0)

    def analyse(self, observation: Any, info: Info | None = None, env: Any = None) -> Analysis:
        """What `act` would find here, by action. It leaves the episode as it is."""
        from muzero.api.analysis import analysis_of

        if isinstance(self.reader, TeamEnv):
            raise InputError("analyse() is not for agents that move at once.")
        with self._acting:
            episodes = copy.deepcopy(getattr(self._threads, "episodes", self._latest))
            frames, legal, states = self._read([observation], [info or {}], [env])
            episodes.see(rows := episodes.rows_of([0]), frames, legal)
            positions = episodes.history.positions(rows)._replace(states=states)
            return analysis_of(getattr(self.policy, "inner", self.policy), positions, self.reader)

    def _no_episodes(self) -> Episodes:
        return Episodes(self.spec, self.config.env)

    def _act(
        self,
        episodes: Episodes,
        names: Sequence[Hashable],
        observations: Sequence[Any],
        infos: Sequence[Info],
        envs: Sequence[Any],
    ) -> Array:
        frames, legal, states = self._read(observations, infos, envs)
        rows, deciding = episodes.rows_of(names), np.ones(len(names), bool)
        if self._fire is not None:  # training presses FIRE automatically, so the policy never learns it
            before, lives = episodes.lives[rows], np.array([info.get("lives", 0) for info in infos])
            deciding = (before != UNKNOWN_LIVES) & (lives >= before)
            episodes.lives[rows] = lives
            episodes.has_acted[rows[~deciding]], episodes.actions[rows[~deciding]] = False, self._fire
        if self.config.env.action_repeat > 1:
            is_due = episodes.has_acted[rows] & (episodes.repeats_left[rows] > 0)
            repeating = is_due & are_legal(episodes.actions[rows], legal)
            episodes.repeats_left[rows] = np.where(
                repeating, episodes.repeats_left[rows] - 1, self.config.env.action_repeat - 1
            )
            deciding &= ~repeating
        if len(chosen := rows[deciding]):
            episodes.see(chosen, frames[deciding], legal[deciding])
            states = states and [state for state, decides in zip(states, deciding) if decides]
            result = self.policy.decide(episodes.history.positions(chosen)._replace(states=states))
            episodes.history.remember(chosen, result.memory)
            episodes.actions[chosen], episodes.has_acted[chosen] = result.action, True
        return episodes.actions[rows]

    def _read(
        self, observations: Sequence[Any], infos: Sequence[Info], envs: Sequence[Any]
    ) -> tuple[Array, Array, list[Any] | None]:
        """The frames and the legal actions; and a game's states, or the envs that are to be planned in."""
        reader, plans = self.reader or self._read_like(observations[0]), self.config.algorithm == "alphazero"
        states: list[Any] | None = None
        if isinstance(reader, GameEnv):
            states = list(map(reader.from_user, observations))
            if all(state is not None for state in states):
                observations = states
            elif plans:
                raise InputError(
                    "alphazero plans with the rules, so pass the env itself, and not its observation."
                )
            else:
                states = None
        elif plans:
            if not all(isinstance(env, gymnasium.Env) for env in envs):
                raise InputError(
                    "alphazero plans in copies of the env, so pass that too: act(observation, env=env)."
                )
            states = [GymEnv(env, self.config.env) for env in envs]
        views = []
        try:
            for observation, info in zip(observations, infos):
                views.append(reader.view(observation, info))
            frames, legal = gather(views, self.spec)
        except Exception as error:
            wanted = "a state" if isinstance(reader, GameEnv) else "an observation"
            place = f", in row {len(views)}" * (len(observations) > 1)
            raise InputError(f"act() needs {wanted} of '{self.spec.name}'{place}: {error}") from error
        if self._has_masks and any(view.legal is None for view in views):
            advice = 'Call act(observation, {"action_mask": mask}), or the action may be illegal.'
            warnings.warn(f"This agent was trained with action masks. {advice}", stacklevel=4)
        for is_good, fault in [
            (are_finite(frames, self.spec), "The observation is NaN or infinite"),
            (legal.any(1), "No action is legal here"),
        ]:
            if not is_good.all():
                raise InputError(f"{fault}{f', in row {is_good.argmin()}' * (len(views) > 1)}.")
        return frames, legal, states

    def _read_like(self, shown: Any) -> Any:
        """With no code for its game, it takes the rules from the first position that it is shown."""
        if not (isinstance(shown, Game) or hasattr(shown, "agent_iter")):
            raise InputError(
                f"act() needs a position of '{self.spec.name}': its Game, or its PettingZoo env."
            )
        first = copy.deepcopy(shown)
        settings = self.config.env.model_copy(update={"id": reference_to(lambda **_: copy.deepcopy(first))})
        reader = EnvSource(settings).make()
        if (reader.spec.shape, reader.spec.num_actions) != (self.spec.shape, self.spec.num_actions):
            raise InputError(
                f"This is no position of '{self.spec.name}': its observation or its actions differ."
            )
        self.config, self.reader = self.config.model_copy(update={"env": settings}), reader
        return reader


def _by_row(batch: Any) -> list[Any]:
    """A vector env gives a dict of arrays, and for a Tuple space a tuple of them."""
    try:
        (count,) = {len(array) for _, array in leaves(batch)} or {0}
    except TypeError, ValueError:
        raise InputError(
            "act_batch() takes a list, or arrays that each have a row for every observation."
        ) from None
    return [rows_of(batch, row) for row in range(count)]
