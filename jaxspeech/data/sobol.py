"""Evenly spread random numbers, which make a batch's loss less noisy than independent ones."""

import numpy as np

_BITS = 24  # All that float32 holds.


def sobol(seed: int, indices: np.ndarray) -> np.ndarray:
    """Points in [0, 1) of the one-dimensional Sobol sequence, with a linear scramble and a shift.

    Each aligned run of 2^k indices has one point in each of 2^k equal intervals.
    """
    random = np.random.default_rng([seed, 0, _BITS])
    leading = 1 << np.arange(_BITS)[::-1]
    directions = leading + random.integers(leading)
    digits = indices[..., None] >> np.arange(_BITS) & 1
    points = np.bitwise_xor.reduce(digits * directions, axis=-1) ^ random.integers(1 << _BITS)
    return (points / (1 << _BITS)).astype(np.float32)
