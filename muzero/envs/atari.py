"""Atari games, from RAM or pixels. Every frame that the agent sees has passed through the user's wrappers."""

from typing import Any

import gymnasium
import numpy as np

from muzero.config.settings import EnvSettings
from muzero.envs.gym_env import GymEnv
from muzero.envs.protocol import Step, View

_NOOP = 0
_EMULATORS_LIMIT = 108_000  # frames, which are 30 minutes


class AtariEnv(GymEnv):
    is_atari = True

    def __init__(self, env: gymnasium.Env[Any, Any], settings: EnvSettings) -> None:
        super().__init__(env, settings)
        game: Any = env.unwrapped
        self._emulator = game.ale
        self.pools_frames = isinstance(env, gymnasium.wrappers.MaxAndSkipObservation)
        # Where a wrapper has changed the actions, which of them fires or waits is unknown.
        meanings = game.get_action_meanings() if env.action_space == game.action_space else []
        self.fire = meanings.index("FIRE") if settings.fire_on_reset and "FIRE" in meanings else None
        self._noop_starts = settings.noop_starts if meanings[:1] == ["NOOP"] else 0
        self._seeded = False
        self._lives = 0
        self._between_lives = False
        self._unreported = 0.0  # reward earned outside the agent's own steps

    def reset(self, seed: int) -> View:
        waits = 0
        if not self._between_lives:
            # Seeding reloads the ROM, which takes as long as hundreds of steps.
            self._view = self._own_view(*self._reset(None if self._seeded else seed))
            self._seeded, self._steps, self._unreported = True, 0, 0.0
            waits = int(np.random.default_rng(seed).integers(self._noop_starts + 1))
            for _ in range(waits):
                self._unreported += self._emulator.act(_NOOP)
        self._between_lives = False
        self._lives = self._emulator.lives()
        return self._begin_life(is_stale=waits > 0)

    def step(self, action: int) -> Step:
        step = super().step(action)
        step = step._replace(reward=step.reward + self._unreported)
        self._view, self._unreported = step.view, 0.0
        lives, self._lives = self._lives, self._emulator.lives()
        if self._lives >= lives or step.terminated or step.truncated:
            return step
        if self.settings.terminal_on_life_loss:
            self._between_lives = True
            return step._replace(life_lost=True)
        return step._replace(view=self._begin_life(is_stale=False))

    def _begin_life(self, is_stale: bool) -> View:
        """`is_stale`: the emulator has moved on since the wrappers last gave a frame."""
        if self.fire is not None or is_stale:
            self._view, reward, _, _ = self._step(_NOOP if self.fire is None else self.fire)
            self._unreported += reward
        return self._view

    def _own_limit(self) -> int:
        return super()._own_limit() or _EMULATORS_LIMIT
