"""Random streams, and choices among actions."""

import contextlib
import enum
import random
from collections.abc import Iterator

import numpy as np

from muzero.records import Array


class Stream(enum.IntEnum):
    SELF_PLAY, LEARNER, REPLAY, EVALUATOR, USER, SEARCH = range(6)


def make_rng(seed: int, stream: Stream, *identity: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *identity)))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def sharpen(weights: Array, temperature: float) -> Array:
    """Probabilities in proportion to weights ** (1 / temperature); at 0, equal among the largest."""
    ratios = weights / weights.max(-1, keepdims=True).astype(np.float64)
    powers = ratios ** (1 / temperature) if temperature else (ratios == 1).astype(np.float64)
    return powers / powers.sum(-1, keepdims=True)


def choose(weights: Array, rng: np.random.Generator) -> Array:
    """One index for each row of [B, A], in proportion to its weights. A zero is never chosen."""
    running = np.cumsum(weights, -1, dtype=np.float64)
    return (running <= rng.random((len(weights), 1)) * running[:, -1:]).sum(-1)


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """For users' code that draws from `random` or `np.random`. Their streams go on afterwards as before."""
    pythons, numpys = random.getstate(), np.random.get_bit_generator()
    random.seed(seed)
    np.random.set_bit_generator(np.random.PCG64(seed))
    try:
        yield
    finally:
        random.setstate(pythons)
        np.random.set_bit_generator(numpys)
