"""The 1-D convolution and its transpose, in the form that is fastest on the back end at hand."""

import functools
import math

import flax.struct
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops import winograd
from jaxspeech.ops.backend import is_cpu, platform
from jaxspeech.ops.precision import Precision, compute_dtype, matmul, matmul_precision


@flax.struct.dataclass
class Kernel:
    """A kernel made ready for `convolve`. A loop prepares it once, outside its body."""

    weights: Array | winograd.Filter  # [width, inputs, outputs], or its transform
    precision: Precision = flax.struct.field(pytree_node=False)
    reused: bool = flax.struct.field(pytree_node=False)


def prepare_kernel(
    weights: Array, precision: Precision = "float32", *, reused: bool = False, brief: bool = False
) -> Kernel:
    """Prepares `[width, inputs, outputs]`: for one use and its gradient, or for many uses.

    `brief` suits inputs of a few hundred positions or fewer, where reading the weights counts.
    """
    width, inputs, outputs = weights.shape
    weights = weights.astype(compute_dtype(precision))
    # Minimal filtering trades products for sums: a gain only where products are the bottleneck,
    # and too inexact in bfloat16.
    is_bottleneck = platform() in ("cpu", "onnx") and width > 1 and width * inputs >= 384
    if not is_bottleneck or precision == "bfloat16":
        return Kernel(weights, precision, reused)
    # A longer window saves more products, but takes longer to transform.
    window = {3: 8 if reused and is_cpu() and not brief else 6, 5: 8, 7: 12}.get(
        width, 2 * width + 2
    )
    if not (reused and is_cpu()):
        return Kernel(winograd.transform_kernel(weights, window), precision, reused)
    # XLA keeps a batch of small products on one core, but runs independent batches side by side.
    is_small = inputs * outputs < 1 << 18
    kernel = winograd.transform_kernel(weights, window, 2 if is_small else 1, swapped=not is_small)
    return Kernel(kernel, precision, reused)


def convolve(x: Array, kernel: Kernel, dilation: int = 1) -> Array:
    """Centred convolution of odd width: `[batch, time, inputs]` to `[batch, time, outputs]`."""
    x = x.astype(compute_dtype(kernel.precision))
    if isinstance(kernel.weights, winograd.Filter):
        return winograd.convolve(x, kernel.weights, dilation)
    reach = dilation * (len(kernel.weights) // 2)
    if not reach or (is_cpu() and not kernel.reused):
        # The gradient of XLA's CPU convolution is slower than that of this matmul.
        return _as_matmul(x, kernel.weights, kernel.precision, reach, dilation)
    return lax.conv_general_dilated(
        x,
        kernel.weights,
        window_strides=(1,),
        padding=[(reach, reach)],
        rhs_dilation=(dilation,),
        dimension_numbers=("NWC", "WIO", "NWC"),
        precision=matmul_precision(kernel.precision),
    )


def split_phases(weights: Array, stride: int) -> Array:
    """A transposed convolution's `[width, outputs, inputs]` to `[taps, inputs, stride, outputs]`.

    Each of the `stride` outputs per input is then a short plain convolution, with no zeros in it.
    """
    width, outputs, inputs = weights.shape
    padded = jnp.pad(weights, ((0, -width % stride), (0, 0), (0, 0)))
    return padded.reshape(-1, stride, outputs, inputs)[::-1].transpose(0, 3, 1, 2)


def convolve_transposed(x: Array, phases: Array, trim: int, precision: Precision) -> Array:
    """`[batch, time, inputs]` to `[batch, time * stride, outputs]`, from output `trim` on."""
    batch, time, _ = x.shape
    taps, inputs, stride, outputs = phases.shape
    full = _as_matmul(x, phases.reshape(taps, inputs, -1), precision, padding=taps - 1)
    return full.reshape(batch, -1, outputs)[:, trim : trim + time * stride]


def strided_taps(x: Array, width: int, stride: int, before: int = 0) -> Array:
    """What a strided convolution multiplies: `[batch, time / stride, width * channels]`.

    Output i reads from input `i * stride - before` on, with zeros beyond both ends.
    """
    (batch, time, channels), steps = x.shape, -(-width // stride)
    padded = jnp.pad(x, ((0, 0), (before, (steps - 1) * stride - before), (0, 0)))
    rows = padded.reshape(batch, -1, stride * channels)
    taps = [rows[:, i : i + time // stride] for i in range(steps)]
    return jnp.concatenate(taps, -1)[..., : width * channels]


def convolve_grouped(x: Array, weights: Array, precision: Precision) -> Array:
    """A wide convolution by `[width, channels / groups, channels]`, from `width // 2` back."""
    (batch, time, channels), (width, own, _) = x.shape, weights.shape
    groups, dtype = channels // own, compute_dtype(precision)
    # Taps are gathered in the input and in the output, each about the root of the width times.
    outer = math.gcd(width, 1 << width.bit_length() // 2 - 1) if width > 1 else 1
    inner, span = width // outer, time + width - width // outer
    padded = jnp.pad(x.astype(dtype), ((0, 0), (width // 2, width - 1 - width // 2), (0, 0)))
    padded = padded.reshape(batch, -1, groups, own).transpose(2, 0, 1, 3)
    taps = jnp.concatenate([padded[:, :, i : i + span] for i in range(inner)], -1)
    kernel = weights.astype(dtype).reshape(outer, inner * own, groups, own).transpose(2, 1, 0, 3)
    parts = jnp.matmul(
        taps.reshape(groups, batch * span, -1),
        kernel.reshape(groups, inner * own, -1),
        precision=matmul_precision(precision),
    ).reshape(groups, batch, span, outer, own)
    y = functools.reduce(jnp.add, (parts[:, :, i * inner :, i][:, :, :time] for i in range(outer)))
    return y.transpose(1, 2, 0, 3).reshape(x.shape)


def _as_matmul(
    x: Array, weights: Array, precision: Precision, padding: int, dilation: int = 1
) -> Array:
    width, _, outputs = weights.shape
    padded = jnp.pad(x, ((0, 0), (padding, padding), (0, 0)))
    time = padded.shape[1] - (width - 1) * dilation
    taps = [padded[:, i * dilation : i * dilation + time] for i in range(width)]
    return matmul(jnp.concatenate(taps, -1), weights.reshape(-1, outputs), precision)
