"""A trained agent, acting in the user's own loop."""

import os
import warnings
from typing import Any, Literal

import numpy as np

from muzero.agents import make_final_policy
from muzero.config import Config
from muzero.config.layers import read_layer
from muzero.envs.atari import AtariEnv
from muzero.envs.batch import History, gather
from muzero.envs.game_env import GameEnv
from muzero.envs.source import EnvSource
from muzero.errors import InputError
from muzero.ops.actions import are_legal
from muzero.records import Weights
from muzero.runtime.checkpoints import Checkpoints, Saved
from muzero.runtime.resolve import for_acting, require_same_spaces
from muzero.runtime.run_dir import CONFIG, locate, require_run

_ONLY = np.zeros(1, np.int64)


class Agent:
    def __init__(self, config: Config, saved: Saved) -> None:
        self.config, self.source = config, EnvSource(config.env)
        self.env = self.source.make()
        require_same_spaces(saved.spec, self.env.spec)
        weights = Weights(0, saved.state["learner"]["model"])
        self.policy = make_final_policy(config, saved.spec, weights, np.random.default_rng(0))
        self._history = History(saved.spec, config.env, 1)
        self._fire = self.env.fire if isinstance(self.env, AtariEnv) else None
        self._has_masks = self.env.reset(0).legal is not None
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._action: Any = None
        self._repeats_left = 0
        self._lives: int | None = None

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> Any:
        """The action for `env.step`. Pass `info` too if it holds an `action_mask`, or Atari's `lives`.

        For a game, `observation` is its state.
        """
        info = info or {}
        frames, legal = self._read(observation, info)
        if self._fire is not None:  # training serves for the agent, which so never learns to
            lives, self._lives = self._lives, info.get("lives", 0)
            if lives is None or self._lives < lives:
                self._action = None
                return self._fire
        if self._action is None:
            self._history.begin(_ONLY, frames, legal)
        elif self._repeats_left and are_legal(np.array([self._action]), legal)[0]:
            self._repeats_left -= 1
            return self.env.native(self._action)
        else:
            self._history.extend(_ONLY, np.array([self._action]), frames, legal)
        positions = self._history.positions(_ONLY)._replace(states=[observation])
        (self._action,) = self.policy.decide(positions).action.tolist()
        self._repeats_left = self.config.env.action_repeat - 1
        return self.env.native(self._action)

    def _read(self, observation: Any, info: dict[str, Any]) -> tuple[Any, Any]:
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
    run_dir: str | os.PathLike[str],
    checkpoint: Literal["best", "latest"] = "best",
    simulations: int | None = None,
) -> Agent:
    """A run's agent. Until a run has been evaluated, its best checkpoint is its latest."""
    path = locate(run_dir)
    require_run(path)
    if checkpoint not in ("best", "latest"):
        raise InputError(f"checkpoint must be 'best' or 'latest', not {checkpoint!r}.")
    checkpoints = Checkpoints(path)
    saved = (checkpoint == "best" and checkpoints.best()) or checkpoints.latest(with_replay=False)
    if not saved:
        raise InputError(f"{path} has no checkpoint yet.")
    return Agent(
        for_acting(saved.config, read_layer(path / CONFIG), {"evaluation.simulations": simulations}), saved
    )
