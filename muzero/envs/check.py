"""The conformance check: random play through the code that self-play uses."""

import contextlib
from typing import NamedTuple

import numpy as np

from muzero.envs.batch import Episode
from muzero.envs.source import EnvSource
from muzero.envs.team_batch import make_batch
from muzero.errors import EnvError, InputError
from muzero.ops.actions import random_actions
from muzero.records import EnvSpec


class Findings(NamedTuple):
    spec: EnvSpec
    episodes: list[Episode]  # those that ended
    has_chance: bool  # one action from one position was seen to lead to two


def check_env(source: EnvSource, steps: int) -> Findings:
    """An env that cannot be learned raises InputError."""
    rng, only, finished = np.random.default_rng(0), np.zeros(1, np.int64), []
    outcomes: dict[int, set[int]] = {}
    try:
        with contextlib.closing(make_batch(source, 1, rng, "random play")) as envs:
            envs.begin()
            for _ in range(steps):
                streams = envs.acting(only)
                position = envs.positions(streams)
                action = random_actions(envs.spec, position.legal, rng)
                arrivals, ended, episodes = envs.step(streams, action)
                move = hash((position.observation.tobytes(), action.tobytes()))
                outcomes.setdefault(move, set()).add(hash(arrivals.observation.tobytes()))
                finished += episodes
                if len(ended):
                    envs.reset(ended)
    except EnvError as error:
        raise InputError(str(error)) from error
    return Findings(envs.spec, finished, any(len(seen) > 1 for seen in outcomes.values()))
