"""Distributed MuZero self-play."""

import importlib
import random
from typing import TYPE_CHECKING, Any

from muzero.errors import InputError, RunError

if TYPE_CHECKING:
    from muzero.api.agent import Agent
    from muzero.api.evaluation import evaluate
    from muzero.api.exploitability import exploitability
    from muzero.api.exporting import export
    from muzero.api.loading import load
    from muzero.api.playing import play
    from muzero.api.reporting import write_report
    from muzero.api.sweeping import sweep
    from muzero.api.training import train
    from muzero.envs.game import Game

__all__ = [
    "Agent",
    "Game",
    "InputError",
    "RunError",
    "evaluate",
    "exploitability",
    "export",
    "load",
    "play",
    "sweep",
    "train",
    "write_report",
]

_HOMES = {
    "Agent": "api.agent",
    "load": "api.loading",
    "evaluate": "api.evaluation",
    "exploitability": "api.exploitability",
    "export": "api.exporting",
    "play": "api.playing",
    "sweep": "api.sweeping",
    "train": "api.training",
    "write_report": "api.reporting",
    "Game": "envs.game",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `--help` and Ray actors load only what they need."""
    if name not in _HOMES:
        raise AttributeError(f"module 'muzero' has no attribute '{name}'")
    state = random.getstate()  # rich draws from it as it is imported
    try:
        globals()[name] = getattr(importlib.import_module(f"muzero.{_HOMES[name]}"), name)
    finally:
        random.setstate(state)
    return globals()[name]
