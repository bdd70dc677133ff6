"""A run's agent. Unlike an exported one, it can also make its env."""

import contextlib
import functools
from typing import Any

from muzero.agents.models import make_plan
from muzero.api.agent import Agent
from muzero.api.loading import acting_changes
from muzero.api.saved import Factory, PathLike, open_checkpoint, require_fit, settings_to_act, weights_of
from muzero.config import Config
from muzero.envs.game_env import GameEnv
from muzero.envs.interface import Interface
from muzero.envs.open_spiel_env import PREFIX
from muzero.envs.source import EnvSource
from muzero.errors import InputError
from muzero.runs.checkpoints import Saved
from muzero.runtime.resolve import require_same_spaces


class RunAgent(Agent):
    def __init__(self, config: Config, saved: Saved, is_env_named: bool = False) -> None:
        self.config, self.spec, reader = config, saved.spec, None
        if saved.spec.return_bounds and not (is_env_named or config.env.id.startswith(PREFIX)):
            with contextlib.suppress(InputError):  # with no code for the game, a position gives its rules
                reader = self.env
        elif not saved.spec.interface:  # a game's, or one from an earlier run format
            reader = self.env
        require_fit(config, saved.spec, {"model": weights_of(saved).arrays}, saved.path.parent.parent)
        super().__init__(
            config, saved.spec, weights_of(saved)._replace(plan=make_plan(config, saved.spec)), reader
        )

    @functools.cached_property
    def env(self) -> Any:
        """The real env's adapter. It is closed, so that it holds no simulator."""
        with contextlib.closing(self._new_source().make_with_retries()) as env:
            require_same_spaces(self.spec, env.spec)
            with contextlib.suppress(Exception):  # this is only for a warning
                vars(env)["has_given_masks"] = not self.spec.agents and env.reset(0).legal is not None
        return env

    @property
    def source(self) -> EnvSource:
        assert self.env
        return self._new_source()

    def require_fair_play(self) -> None:
        if self.config.algorithm == "alphazero" and isinstance(self.reader, GameEnv):
            self.reader.require_plannable("alphazero")

    def _new_source(self) -> EnvSource:
        if not self.config.env.id:
            raise InputError("The run learned from a dataset alone. Name an env to play in, with --env.")
        source = EnvSource(self.config.env)
        if self.spec.interface and (interface := Interface.from_json(self.spec.interface)).is_from_dataset:
            source.wrappers.append(interface.imposed_on)
        return source


def load_run(
    run_dir: PathLike,
    checkpoint: str | int = "best",
    simulations: int | None = None,
    temperature: float | None = None,
    env: str | Factory | None = None,
    trust: bool = False,
) -> RunAgent:
    return agent_of(open_checkpoint(run_dir, checkpoint), simulations, temperature, env, trust)


def agent_of(
    saved: Saved, simulations: int | None, temperature: float | None, env: str | Factory | None, trust: bool
) -> RunAgent:
    changes = acting_changes(saved.config, simulations, temperature)
    return RunAgent(settings_to_act(saved, changes, env, trust), saved, bool(env))
