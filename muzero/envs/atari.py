"""Atari games, from RAM or pixels."""

from typing import Any

import gymnasium
import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.gym_env import GymEnv
from muzero.envs.protocol import Step, View


class AtariEnv(GymEnv):
    step_cap = 108_000  # the emulator's own limit, 30 minutes, comes first

    def __init__(self, env: gymnasium.Env[Any, Any], settings: EnvSettings) -> None:
        super().__init__(env, settings)
        game: Any = env.unwrapped
        self._game, self._emulator = game, game.ale
        meanings = game.get_action_meanings()
        self.fire = meanings.index("FIRE") if settings.fire_on_reset and "FIRE" in meanings else None
        self._seeded = False
        self._lives = 0
        self._between_lives = False
        self._unreported = 0.0  # reward earned outside the agent's own steps

    def reset(self, seed: int) -> View:
        if not self._between_lives:
            # Seeding reloads the ROM, which takes as long as hundreds of steps.
            self._env.reset(seed=None if self._seeded else seed)
            self._seeded, self._steps, self._unreported = True, 0, 0.0
            for _ in range(np.random.default_rng(seed).integers(self._settings.noop_starts + 1)):
                self._unreported += self._emulator.act(0)
        self._between_lives = False
        self._lives = self._emulator.lives()
        return self._begin_life()

    def step(self, action: int) -> Step:
        step = super().step(action)
        step = step._replace(reward=step.reward + self._unreported)
        self._unreported = 0.0
        lives, self._lives = self._lives, self._emulator.lives()
        if self._lives >= lives or step.terminated or step.truncated:
            return step
        if self._settings.terminal_on_life_loss:
            self._between_lives = True
            return step._replace(life_lost=True)
        return step._replace(view=self._begin_life())

    def _begin_life(self) -> View:
        if self.fire is not None:
            self._unreported += float(self._env.step(self.fire)[1])
        return self.view(self._game._get_obs(), {})
