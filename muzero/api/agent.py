"""A trained agent, acting in the user's own loop."""

import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from muzero.agents import make_policy
from muzero.config.layers import as_layer, make_layer, stack
from muzero.envs.batch import History, gather
from muzero.envs.game_env import GameEnv
from muzero.envs.source import EnvSource
from muzero.errors import InputError
from muzero.records import Weights
from muzero.runtime.checkpoints import Checkpoints, Saved
from muzero.runtime.resolve import require_same_spaces
from muzero.runtime.run_dir import require_run

_ONLY = np.zeros(1, np.int64)


class Agent:
    def __init__(self, saved: Saved, simulations: int | None = None) -> None:
        overrides = {} if simulations is None else {"evaluation.simulations": simulations}
        self.config = config = stack(as_layer(saved.config), make_layer(overrides))
        self.source = EnvSource(config.env)
        self.env = self.source.make()
        require_same_spaces(saved.spec, self.env.spec)
        weights = Weights(0, saved.state["learner"]["model"])
        self.policy = make_policy(config, saved.spec, weights, evaluating=True)
        self._history = History(saved.spec, config.env, 1)
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._action: int | None = None
        self._repeats_left = 0

    def act(self, observation: Any, info: dict[str, Any] | None = None) -> int:
        """The action for `env.step`. Pass `info` too if it holds an `action_mask`.

        For a game, `observation` is its state.
        """
        frames, legal = self._read(observation, info or {})
        if self._action is None:
            self._history.begin(_ONLY, frames, legal)
        elif self._repeats_left and legal[0, self._action]:
            self._repeats_left -= 1
            return self.env.native(self._action)
        else:
            self._history.extend(_ONLY, np.array([self._action]), frames, legal)
        self._action = int(self.policy.decide(self._history.positions(_ONLY)).action[0])
        self._repeats_left = self.config.env.action_repeat - 1
        return self.env.native(self._action)

    def _read(self, observation: Any, info: dict[str, Any]) -> tuple[Any, Any]:
        try:
            frames, legal = gather([self.env.view(observation, info)], self.env.spec)
        except Exception as error:
            wanted = "a state" if isinstance(self.env, GameEnv) else "an observation"
            raise InputError(f"act() needs {wanted} of '{self.config.env.id}': {error}") from error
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
    path = Path(run_dir).expanduser()
    require_run(path)
    if checkpoint not in ("best", "latest"):
        raise InputError(f"checkpoint must be 'best' or 'latest', not {checkpoint!r}.")
    checkpoints = Checkpoints(path)
    saved = checkpoints.open(checkpoint) or checkpoints.open("latest")
    if not saved:
        raise InputError(f"{path} has no checkpoint yet.")
    return Agent(saved, simulations)
