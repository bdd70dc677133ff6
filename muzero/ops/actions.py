"""Actions of any space: one choice, several choices, or continuous controls scaled to -1 and 1."""

import numpy as np

from muzero.ops.sampling import choose
from muzero.records import Array, EnvSpec

START_STD = 0.6  # of a control, above model.min_std, where the network's output is zero


def control_limits(spec: EnvSpec) -> Array:
    """float32 [2, controls]: the lowest and the highest."""
    bounded = np.array(spec.controls, bool).reshape(-1, 2).T
    return np.ascontiguousarray(np.where(bounded, 1, np.inf) * [[-1], [1]], np.float32)


def choice_counts(spec: EnvSpec) -> tuple[int, ...]:
    return spec.components or (spec.num_actions,)


def random_actions(spec: EnvSpec, legal: Array, rng: np.random.Generator) -> Array:
    shape = (len(legal), *spec.action_shape)
    if spec.controls:
        return rng.uniform(-1, 1, shape).astype(np.float32)
    return rng.integers(spec.components, size=shape) if spec.components else choose(legal, rng)


def are_legal(actions: Array, legal: Array) -> Array:
    """Only single choices have masks."""
    return legal[np.arange(len(legal)), actions] if actions.ndim == 1 else np.ones(len(legal), bool)
