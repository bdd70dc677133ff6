"""The conformance check: random play through the code that self-play uses."""

import contextlib

import numpy as np

from muzero.envs.batch import EnvBatch, Episode
from muzero.envs.source import EnvSource
from muzero.errors import EnvError, InputError
from muzero.ops.sampling import choose
from muzero.records import EnvSpec


def check_env(source: EnvSource, steps: int) -> tuple[EnvSpec, list[Episode]]:
    """The env's spec and the episodes that ended. An env that cannot be learned raises InputError."""
    rng, only, finished = np.random.default_rng(0), np.zeros(1, np.int64), []
    try:
        with contextlib.closing(EnvBatch(source, 1, rng, "random play")) as envs:
            envs.reset(only)
            for _ in range(steps):
                _, ended, episodes = envs.step(only, choose(envs.positions(only).legal, rng))
                finished += episodes
                if len(ended):
                    envs.reset(ended)
    except EnvError as error:
        raise InputError(str(error)) from error
    return envs.spec, finished
