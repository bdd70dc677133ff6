"""Actions of any space: one choice, several choices, or continuous controls scaled to -1 and 1."""

from typing import Any

import numpy as np

from muzero.ops.sampling import choose, sharpen
from muzero.records import Array, EnvSpec

START_STD = 0.6  # of a control, above model.min_std, where the network's output is zero


def gaussian_std(exp_spread: Any, min_std: float) -> Any:
    """A control's standard deviation, from exp of the policy head's output: a float, an array or a tensor."""
    return min_std + START_STD * exp_spread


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


def parts_of(spec: EnvSpec, policy: Array) -> list[Array]:
    """Each choice's columns; or the means, and then the spreads."""
    if spec.controls:
        return np.split(policy, 2, -1)
    return np.split(policy, np.cumsum(spec.components[:-1]), -1) if len(spec.components) > 1 else [policy]


def joined(spec: EnvSpec, choices: list[Array]) -> Array:
    return np.stack(choices, -1) if spec.components else choices[0]


def sample_actions(spec: EnvSpec, policy: Array, temperature: float, rng: np.random.Generator) -> Array:
    """From policies as a SearchResult has them. Controls are clipped only on their way to the env."""
    parts = parts_of(spec, policy)
    if spec.controls:
        mean, variance = parts
        return mean + np.sqrt(temperature * variance) * rng.standard_normal(mean.shape, np.float32)
    return joined(
        spec, [choose(part if temperature == 1 else sharpen(part, temperature), rng) for part in parts]
    )


def entropy(spec: EnvSpec, policy: Array) -> Array:
    """In nats."""
    if spec.controls:
        return 0.5 * np.log(2 * np.pi * np.e * parts_of(spec, policy)[1]).sum(-1)
    return -(policy * np.log(policy + 1e-30)).sum(-1)


def are_legal(actions: Array, legal: Array) -> Array:
    """Only single choices have masks."""
    return legal[np.arange(len(legal)), actions] if actions.ndim == 1 else np.ones(len(legal), bool)
