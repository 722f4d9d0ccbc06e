"""Convolution by minimal filtering (Lavin and Gray 2016, arXiv:1509.09308).

A tile of m outputs of a width-r kernel is a polynomial product, which values at m + r - 1 points
determine. So it takes one product of channels per point, instead of m * r of them.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.ops.precision import matmul

# Besides infinity, in the order that keeps rounding errors smallest. Further real points would
# lose digits, so a longer window goes on with conjugate pairs on the unit circle.
_REAL_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, -2.0, 0.5)


class Transforms(NamedTuple):
    input: np.ndarray  # [products, window]
    kernel: np.ndarray  # [products, width]
    output: np.ndarray  # [tile, products]


@functools.cache
def transforms(width: int, window: int) -> Transforms:
    """Toom-Cook matrices that turn `window` inputs into `window - width + 1` outputs."""
    real = _REAL_POINTS[: window - 1]
    pairs = (window - 1 - len(real)) // 2
    circle = np.exp(1j * np.pi * np.arange(1, pairs + 1) / (pairs + 1))
    points = np.concatenate([real, circle, circle.conj()])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.eye(terms)[-1], np.vander(points, terms, increasing=True)])

    # A conjugate pair needs one complex product, which takes three real ones.
    single, paired = slice(len(real) + 1), slice(len(real) + 1, window - pairs)

    def factors(rows: np.ndarray) -> np.ndarray:
        re, im = rows[paired].real, rows[paired].imag
        return np.vstack([rows[single].real, re, im, re + im]).astype(np.float32)

    output = evaluation(window - width + 1)
    re, im = 2 * output[paired].real, 2 * output[paired].imag
    return Transforms(
        input=factors(np.linalg.inv(evaluation(window)).T),
        kernel=factors(evaluation(width)),
        output=np.vstack([output[single].real, re + im, im - re, -im]).T.astype(np.float32),
    )


def _apply(matrix: np.ndarray, x: Array) -> Array:
    """Mixes the first axis of `x`."""
    return matmul(jnp.asarray(matrix), x.reshape(len(x), -1)).reshape(-1, *x.shape[1:])


def transform_kernel(kernel: Array, window: int, groups: int) -> tuple[Array, ...]:
    """`[width, inputs, outputs]` to independent groups of `[products, inputs, outputs]`."""
    rows = np.array_split(transforms(len(kernel), window).kernel, groups)
    return tuple(_apply(group, kernel) for group in rows)


def convolve(x: Array, groups: Sequence[Array], width: int, window: int, dilation: int) -> Array:
    """`[batch, time, inputs]` to `[batch, time, outputs]`, with zeros beyond both ends."""
    batch, time, inputs = x.shape
    tile, transform = window - width + 1, transforms(width, window)

    # A dilated convolution is `dilation` interleaved plain ones; they get an axis of their own.
    span, reach = tile * dilation, (width - 1) // 2 * dilation
    tiles, tiles_per_window = (time - 1) // span + 1, -(-window // tile)
    # These slices compare no sizes, so `time` may be a symbol, as in an ONNX export.
    rows, cut = tiles + tiles_per_window - 1, lax.slice_in_dim
    padded = jnp.pad(x, ((0, 0), (reach, tiles_per_window * span), (0, 0)))
    padded = cut(padded, 0, rows * span, axis=1).reshape(batch, rows, tile, dilation, inputs)
    padded = jnp.moveaxis(padded, 2, 0)
    windows = jnp.concatenate(
        [
            cut(cut(padded, 0, min(window - i * tile, tile)), i, i + tiles, axis=2)
            for i in range(tiles_per_window)
        ]
    )

    def share(to_points: np.ndarray, matrices: Array, from_points: np.ndarray) -> Array:
        points = _apply(to_points, windows.reshape(window, -1, inputs))
        return _apply(from_points, jnp.matmul(points, matrices, precision=lax.Precision.HIGHEST))

    to_points = np.array_split(transform.input, len(groups))
    from_points = np.array_split(transform.output, len(groups), axis=1)
    outputs = functools.reduce(jnp.add, map(share, to_points, groups, from_points))
    outputs = outputs.reshape(tile, batch, tiles, dilation, -1)
    return cut(jnp.moveaxis(outputs, 0, 2).reshape(batch, tiles * span, -1), 0, time, axis=1)
