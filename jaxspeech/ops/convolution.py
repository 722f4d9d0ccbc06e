"""1-D convolutions, each in the form that is fastest on the back end at hand."""

import functools
import itertools
import math
from collections.abc import Sequence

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
    width: int = flax.struct.field(pytree_node=False)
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
        return Kernel(weights, width, precision, reused)
    # A longer window saves more products, but takes longer to transform.
    window = {3: 8 if reused and is_cpu() and not brief else 6, 5: 8, 7: 12}.get(
        width, 2 * width + 2
    )
    if not (reused and is_cpu()):
        return Kernel(winograd.transform_kernel(weights, window), width, precision, reused)
    # XLA keeps a batch of small products on one core, but runs independent batches side by side.
    is_small = inputs * outputs < 1 << 18
    kernel = winograd.transform_kernel(weights, window, 2 if is_small else 1, swapped=not is_small)
    return Kernel(kernel, width, precision, reused)


def convolve(x: Array, kernel: Kernel, dilation: int = 1) -> Array:
    """`[batch, time, inputs]` to `[batch, time, outputs]`, from `(width - 1) // 2` taps back."""
    x = x.astype(compute_dtype(kernel.precision))
    if isinstance(kernel.weights, winograd.Filter):
        return winograd.convolve(x, kernel.weights, dilation)
    padding = dilation * ((kernel.width - 1) // 2), dilation * (kernel.width // 2)
    if kernel.width == 1 or (is_cpu() and not kernel.reused):
        # The gradient of XLA's CPU convolution is slower than that of this matmul.
        return _as_matmul(x, kernel.weights, kernel.precision, padding, dilation)
    return lax.conv_general_dilated(
        x,
        kernel.weights,
        window_strides=(1,),
        padding=[padding],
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
    full = _as_matmul(x, phases.reshape(taps, inputs, -1), precision, (taps - 1, taps - 1))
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


def prepare_strided(
    weights: Array, stride: int, precision: Precision, reused: bool
) -> list[Kernel]:
    """`[width, inputs, outputs]` as a plain kernel for each phase of the input that it reads."""
    phases = range(min(stride, len(weights)))
    return [prepare_kernel(weights[i::stride], precision, reused=reused) for i in phases]


def convolve_strided(x: Array, kernels: Sequence[Kernel], stride: int) -> Array:
    """`[batch, time, inputs]` to `[batch, time / stride, outputs]`, from input `i * stride` on."""

    def of_phase(phase: int, kernel: Kernel) -> Array:
        back = (kernel.width - 1) // 2
        return convolve(jnp.pad(x[:, phase::stride], ((0, 0), (0, back), (0, 0))), kernel)[:, back:]

    return functools.reduce(jnp.add, itertools.starmap(of_phase, enumerate(kernels)))


def prepare_grouped(weights: Array, precision: Precision) -> Array:
    """`[width, own, groups * own]` to `[groups, inner, own, outer, own]`.

    Taps are gathered in the input and in the output, each about the root of the width times.
    """
    width, own, _ = weights.shape
    outer = math.gcd(width, 1 << width.bit_length() // 2 - 1) if width > 1 else 1
    split = weights.astype(compute_dtype(precision)).reshape(outer, width // outer, own, -1, own)
    return split.transpose(3, 1, 2, 0, 4)


def convolve_grouped(x: Array, kernel: Array, precision: Precision) -> Array:
    """A wide convolution of `[batch, time, channels]`, from `width // 2` taps back."""
    (batch, time, _), (groups, inner, own, outer, _) = x.shape, kernel.shape
    width, span = inner * outer, time + inner - 1
    # Only the rows that reach the input are multiplied. The product gets the rest of the padding.
    padded = jnp.pad(x.astype(kernel.dtype), ((0, 0), (inner - 1, inner - 1), (0, 0)))
    padded = padded.reshape(batch, -1, groups, own).transpose(2, 0, 1, 3)
    taps = jnp.concatenate([padded[:, :, i : i + span] for i in range(inner)], -1)
    parts = jnp.matmul(
        taps.reshape(groups, batch * span, -1),
        kernel.reshape(groups, inner * own, -1),
        precision=matmul_precision(precision),
    ).reshape(groups, batch, span, outer, own)
    none, rest = (0, 0, 0), (width // 2 - inner + 1, (width + 1) // 2 - inner, 0)
    parts = lax.pad(parts, jnp.zeros((), parts.dtype), [none, none, rest, none, none])
    y = functools.reduce(jnp.add, (parts[:, :, i * inner :, i][:, :, :time] for i in range(outer)))
    return y.transpose(1, 2, 0, 3).reshape(x.shape)


def _as_matmul(
    x: Array, weights: Array, precision: Precision, padding: tuple[int, int], dilation: int = 1
) -> Array:
    width, _, outputs = weights.shape
    padded = jnp.pad(x, ((0, 0), padding, (0, 0)))
    time = padded.shape[1] - (width - 1) * dilation
    taps = [padded[:, i * dilation : i * dilation + time] for i in range(width)]
    return matmul(jnp.concatenate(taps, -1), weights.reshape(-1, outputs), precision)
