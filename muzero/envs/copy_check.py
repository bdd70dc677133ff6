"""Whether search may plan in copies of a Gymnasium env, as random play shows."""

import contextlib
import copy
import math
from collections import deque
from collections.abc import Iterator
from numbers import Real

import numpy as np

from muzero.envs.batch import RAISED, gather
from muzero.envs.copying import Copies, Dice, draw_rolls, slots_of
from muzero.envs.gym_env import GymEnv
from muzero.envs.protocol import Step, View
from muzero.envs.source import EnvSource
from muzero.errors import InputError
from muzero.ops.actions import random_actions
from muzero.ops.sampling import seeded_globals

_STEPS, _STARTS, _LONG_STEPS = 40, 12, 1000
_ADVICE = "Give it get_state() and set_state(state), or use --algorithm muzero"


def is_random(source: EnvSource) -> bool:
    """Raises InputError if its copies are not true to it, or know what the agent cannot."""
    with contextlib.closing(source.make_with_retries()) as env:
        assert isinstance(env, GymEnv)
        try:
            if not _copies_are_true(env):
                reason = f"a copy of it does not go on as it does. {_ADVICE}"
            elif env.settings.hidden_information is not False and (_hides_state(env) or _draws_unseen(env)):
                reason = (
                    "it holds random numbers that the agent is not shown, so search would read what is "
                    "hidden, or was drawn in advance. Draw them in step(), or use --algorithm muzero. If "
                    "they give nothing away, pass --env.hidden-information false"
                )
            else:
                view = env.reset(0)
                one, other = (list(_future(env, view, luck, _LONG_STEPS)) for luck in (0, 1))
                return one != other or any(were_read for _, were_read in one)
        except RAISED as error:
            reason = f"copying it raised {type(error).__name__}: {error}. {_ADVICE}"
    raise InputError(f"alphazero plans in copies of the env, so it cannot play '{env.spec.name}': {reason}.")


def _copies_are_true(env: GymEnv) -> bool:
    """These copies keep the env's own luck."""
    view, rng = env.reset(0), np.random.default_rng(0)
    for number in range(_STEPS):
        action, copies = _any_action(env, view, rng), Copies(env, copy.deepcopy)
        with copies as start, seeded_globals(number):
            foreseen = copies.step(copies.opened(start), action)
        with seeded_globals(number):
            step = env.step(action)
        if _outcome(step) != _outcome(foreseen):
            return False
        view = env.reset(number) if step.terminated or step.truncated else step.view
    return True


def _hides_state(env: GymEnv) -> bool:
    futures: dict[bytes, list[tuple[object, bool]]] = {}
    for seed in range(_STARTS):
        view = env.reset(seed)
        future = list(_future(env, view, luck=0))
        if futures.setdefault(view.frame.tobytes(), future) != future:
            return True
    return False


def _draws_unseen(env: GymEnv) -> bool:
    """Whether far more of its numbers differ between two starts than an observation has."""
    starts = []
    for seed in (0, 1):
        env.reset(seed)
        starts.append({key: np.array(value) for _, key, value in slots_of(env.state) if _is_series(value)})
    pairs = [(array, starts[1][place]) for place, array in starts[0].items() if place in starts[1]]
    differing = sum(np.count_nonzero(one != other) for one, other in pairs if one.shape == other.shape)
    return int(differing) > 3 * math.prod(env.spec.shape) + 4


def _is_series(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biuf"
    return isinstance(value, list | tuple | deque) and all(isinstance(each, Real) for each in value)


def _future(env: GymEnv, view: View, luck: int, steps: int = _STEPS) -> Iterator[tuple[object, bool]]:
    """Of the same random actions each time: each outcome, and whether it read the dice."""
    dice, rng = Dice(), np.random.default_rng(0)
    copies = Copies(env, dice.stand_in_for)
    with copies as start, dice.as_globals(luck):
        opened = copies.opened(start)
        for roll in draw_rolls(np.random.default_rng(luck), steps):
            dice.roll(roll)
            step = copies.step(opened, _any_action(env, view, rng))
            yield _outcome(step), dice.were_read
            if step.terminated or step.truncated:
                return
            view = step.view


def _any_action(env: GymEnv, view: View, rng: np.random.Generator) -> object:
    return random_actions(env.spec, gather([view], env.spec)[1], rng)[0].tolist()


def _outcome(step: Step) -> tuple[object, ...]:
    return step.view.frame.tobytes(), step.reward, step.terminated
