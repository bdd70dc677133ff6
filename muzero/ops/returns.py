"""Value targets and advantages along trajectories. Arrays are [T, B]; row t is the move made at step t."""

import numpy as np

from muzero.records import Array


def v_trace(
    rewards: Array,
    values: Array,
    next_values: Array,
    continues: Array,
    discount: float,
    mixing: float,
    rho: Array | float = 1.0,
    trace: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Value targets and advantages (Espeholt et al. 2018). `rho` and `trace` are clipped importance weights.

    On-policy, the advantages are GAE's with lambda `mixing`; at 1 the targets are n-step returns.
    `next_values` are zero after a terminal, and `continues` says whether row t + 1 follows from row t.
    """
    errors, carry = rewards + discount * next_values - values, discount * mixing * continues
    own, carried = rho * errors, trace * carry
    corrections = np.zeros((len(values) + 1, *values.shape[1:]))
    for step in reversed(range(len(values))):
        corrections[step] = own[step] + carried[step] * corrections[step + 1]
    return values + corrections[:-1], rho * (errors + carry * corrections[1:])
