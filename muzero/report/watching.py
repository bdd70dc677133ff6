"""Watching an agent in a window, or saving its episodes as a video."""

import os
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from muzero.envs.gym_env import GymEnv
from muzero.errors import InputError, missing_extra
from muzero.monitoring.text import number
from muzero.ops.sampling import Stream, make_rng
from muzero.records import Array
from muzero.report import video
from muzero.workers.watching import Moment, watch

if TYPE_CHECKING:
    from muzero.api.run_agent import RunAgent


def has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ["DISPLAY", "WAYLAND_DISPLAY"]))


def frames_per_second(agent: RunAgent) -> float:
    assert isinstance(agent.env, GymEnv)
    return (agent.env.metadata.get("render_fps") or 30) / agent.config.env.action_repeat


def drawn_episode(agent: RunAgent, mode: str, seed: int, episode: int = 0) -> Iterator[Moment]:
    env = agent.env
    if not isinstance(env, GymEnv) or mode not in env.metadata.get("render_modes", ()):
        raise InputError(f"'{env.spec.name}' cannot be drawn: its metadata has no render mode '{mode}'.")
    if not has_display():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    try:
        yield from watch(agent.policy, agent.source, make_rng(seed, Stream.USER, episode), render_mode=mode)
    except InputError as error:
        if "pygame" in str(error) and not find_spec("pygame"):
            raise missing_extra("pygame", "video") from None
        raise


def show(agent: RunAgent, episodes: int, seed: int, out: Path | None) -> None:
    """In a window if there is a display and no `out`."""
    if out and out.suffix.lower() not in video.SUFFIXES:
        raise InputError(f"The video must be named {' or '.join(video.SUFFIXES)}, not {out.name}.")
    if out and not out.parent.is_dir():
        raise InputError(f"There is no folder {out.parent}.")

    def frames() -> Iterator[Array]:
        for episode in range(episodes):
            for length, moment in enumerate(
                drawn_episode(agent, "rgb_array" if out else "human", seed, episode), 1
            ):
                yield moment.scene
                if moment.score is not None:
                    yield moment.last_scene
                    cut = ", where it was cut" * moment.is_cut
                    print(f"Episode {episode + 1}: return {number(moment.score)} in {length:,} steps{cut}.")

    if out:
        video.save_video(out, frames(), frames_per_second(agent))
        print(f"Saved {out}")
    else:
        for _ in frames():
            pass
