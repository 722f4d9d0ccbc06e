"""Convolution by minimal filtering (Lavin and Gray 2016, arXiv:1509.09308).

A tile of m outputs of a width-r kernel is a polynomial product, which values at m + r - 1 points
determine. So it takes one product of channels per point, instead of m * r of them.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import flax.struct
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.ops.backend import platform
from jaxspeech.ops.precision import matmul

# Besides infinity, in the order that keeps rounding errors smallest. Further real points would
# lose digits, so a longer window goes on with conjugate pairs on the unit circle.
_REAL_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5, -2.0, 0.5)
_FEW_TILES = 96

Matrices = Array | list[Array]
"""`[products, inputs, outputs]`, or with the last two axes swapped."""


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


@flax.struct.dataclass
class Filter:
    """A kernel's value at each point, in groups of points that are independent of each other."""

    groups: tuple[Matrices, ...]
    width: int = flax.struct.field(pytree_node=False)
    window: int = flax.struct.field(pytree_node=False)  # The inputs that are taken together.
    swapped: bool = flax.struct.field(pytree_node=False)


def transform_kernel(kernel: Array, window: int, groups: int = 1, swapped: bool = False) -> Filter:
    """Takes `[width, inputs, outputs]`. `swapped` lets a large kernel run faster on few tiles."""
    width, kernel = len(kernel), kernel.swapaxes(1, 2) if swapped else kernel
    rows = np.array_split(transforms(width, window).kernel, groups)
    matrices = [_apply(group, kernel) for group in rows]
    # ONNX Runtime packs a plain matrix once, but a stack of them at every call.
    as_kept: Callable[[Array], Matrices] = list if platform() == "onnx" else jnp.asarray
    return Filter(tuple(map(as_kept, matrices)), width, window, swapped)


def convolve(x: Array, kernel: Filter, dilation: int) -> Array:
    """`[batch, time, inputs]` to `[batch, time, outputs]`, with zeros beyond both ends."""
    (batch, time, inputs), width, window = x.shape, kernel.width, kernel.window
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

    # A CPU repacks a product's right side at every call. With few tiles that takes longer than the
    # product, so they go on the right, and the weights are only read, in the order they lie in.
    is_few = kernel.swapped and batch * tiles * dilation <= _FEW_TILES
    axes = f"pti,{'poi' if kernel.swapped else 'pio'}->{'pot' if is_few else 'pto'}"

    def share(to_points: np.ndarray, matrices: Matrices, from_points: np.ndarray) -> Array:
        points = _apply(to_points, windows.reshape(window, -1, inputs))
        if isinstance(matrices, list):
            products = jnp.stack([matmul(points[i], each) for i, each in enumerate(matrices)])
        else:
            products = jnp.einsum(axes, points, matrices, precision=lax.Precision.HIGHEST)
        return _apply(from_points, products)

    to_points = np.array_split(transform.input, len(kernel.groups))
    from_points = np.array_split(transform.output, len(kernel.groups), axis=1)
    outputs = functools.reduce(jnp.add, map(share, to_points, kernel.groups, from_points))
    outputs = outputs.swapaxes(1, 2) if is_few else outputs
    outputs = outputs.reshape(tile, batch, tiles, dilation, -1)
    return cut(jnp.moveaxis(outputs, 0, 2).reshape(batch, tiles * span, -1), 0, time, axis=1)
