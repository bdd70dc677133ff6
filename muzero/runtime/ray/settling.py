"""What every actor does as it starts, and the names and times that they share."""

import contextlib
import gc
import os
import pickle
from collections.abc import Iterator
from typing import TYPE_CHECKING

import ray

from muzero.config import Config
from muzero.usercode.shipping import UserCode, adopt_user_code

if TYPE_CHECKING:
    from muzero.runtime.resolve import Setup

ActorInit = tuple[str | None, UserCode, bytes]  # a GPU named by the user, their code, and the pickled Setup

EVALUATOR = "the evaluator"
TURN_SECONDS = 0.5  # a looping actor answers the driver about this often


@contextlib.contextmanager
def long_lived() -> Iterator[None]:
    """For imports. Collecting among what they make takes a fifth of an actor's start, and frees nothing."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def settle_in(init: ActorInit) -> tuple[Setup, str]:
    """Return the run's setup, and the torch device that is this actor's to use."""
    named_gpu, code, setup = init
    device = take_gpu(named_gpu)
    adopt_user_code(code)
    return pickle.loads(setup), device


def take_gpu(named_gpu: str | None) -> str:
    """Hide every GPU but this actor's own, which Ray does not do for an actor that has none."""
    mine = named_gpu or ",".join(map(str, ray.get_gpu_ids()))
    os.environ["CUDA_VISIBLE_DEVICES"] = mine
    return "cuda" if mine else "cpu"


def players_turn_seconds(config: Config) -> float:
    """Each turn costs the driver and the pacer a call, during which envs that wait stand still."""
    return TURN_SECONDS * (4 if config.self_play.env_processes else min(max(config.num_actors / 16, 1), 4))


def player_name(number: int) -> str:
    return f"actor {number}"
