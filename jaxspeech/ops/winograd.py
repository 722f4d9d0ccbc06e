"""Width-3 convolution by minimal filtering (Lavin and Gray 2016, arXiv:1509.09308).

F(m, 3) computes a tile of m outputs from m + 2 matrix products instead of 3m. The transforms
around the products are sums of slices, which XLA fuses and differentiates.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.ops.precision import matmul

WIDTH = 3
# Interpolation points, besides infinity, in the order that keeps rounding errors smallest.
_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, -2.0, 0.5)


@functools.cache
def _transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook matrices for the input, the kernel and the output."""
    size = tile + WIDTH - 1

    def evaluation(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: size - 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(size)).T.round(14), evaluation(WIDTH), evaluation(tile).T


def _combine(matrix: np.ndarray, terms: Sequence[Array]) -> list[Array]:
    return [
        functools.reduce(
            jnp.add,
            [
                term if weight == 1 else float(weight) * term
                for weight, term in zip(row, terms, strict=True)
                if weight
            ],
        )
        for row in matrix
    ]


def transform_kernel(kernel: Array, tile: int) -> tuple[Array, ...]:
    """`[3, inputs, outputs]` to `tile + 2` matrices `[inputs, outputs]`."""
    return tuple(_combine(_transforms(tile)[1], jnp.unstack(kernel)))


def convolve(x: Array, matrices: Sequence[Array], dilation: int) -> Array:
    """`[batch, time, inputs]` to `[batch, time, outputs]`, with zeros beyond both ends."""
    batch, time, _ = x.shape
    tile = len(matrices) - WIDTH + 1
    to_points, _, from_points = _transforms(tile)

    # A dilated convolution is `dilation` interleaved plain ones; they get an axis of their own.
    span = tile * dilation
    tiles = -(-time // span)
    padded = jnp.pad(x, ((0, 0), (dilation, (tiles + 1) * span - time - dilation), (0, 0)))
    padded = padded.reshape(batch, tiles + 1, tile, dilation, -1)
    taps = [padded[:, :-1, i] for i in range(tile)] + [padded[:, 1:, i] for i in range(WIDTH - 1)]

    products = list(map(matmul, _combine(to_points, taps), matrices))
    outputs = jnp.stack(_combine(from_points, products), axis=2)
    return outputs.reshape(batch, tiles * span, -1)[:, :time]
