"""The one 1-D convolution, in the form that is fastest on the back end at hand."""

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.ops import winograd
from jaxspeech.ops.precision import Precision, compute_dtype, matmul, matmul_precision

_WINOGRAD_CHANNELS = 128


@flax.struct.dataclass
class Kernel:
    """A kernel made ready for `convolve`. A loop prepares it once, outside its body."""

    weights: Array | tuple[Array, ...]  # [width, inputs, outputs], or its Winograd matrices
    precision: Precision = flax.struct.field(pytree_node=False)


def prepare_kernel(
    weights: Array, precision: Precision = "float32", *, reused: bool = False
) -> Kernel:
    """Prepares `[width, inputs, outputs]`, for one use or for many."""
    width, inputs, _ = weights.shape
    weights = weights.astype(compute_dtype(precision))
    # Minimal filtering trades products for sums: a gain only where products are the bottleneck,
    # and too inexact in bfloat16.
    is_bottleneck = jax.default_backend() == "cpu" and inputs >= _WINOGRAD_CHANNELS
    if is_bottleneck and width == winograd.WIDTH and precision != "bfloat16":
        # A larger tile saves more products, but its kernel takes longer to transform.
        return Kernel(winograd.transform_kernel(weights, tile=6 if reused else 4), precision)
    return Kernel(weights, precision)


def convolve(x: Array, kernel: Kernel, dilation: int = 1) -> Array:
    """Centred convolution of odd width: `[batch, time, inputs]` to `[batch, time, outputs]`."""
    weights = kernel.weights
    x = x.astype(compute_dtype(kernel.precision))
    if isinstance(weights, tuple):
        return winograd.convolve(x, weights, dilation)
    width, _, outputs = weights.shape
    reach = dilation * (width // 2)
    if jax.default_backend() == "cpu":
        # XLA's CPU convolution, and its gradient above all, is slower than this matmul.
        padded = jnp.pad(x, ((0, 0), (reach, reach), (0, 0)))
        taps = [padded[:, i * dilation : i * dilation + x.shape[1]] for i in range(width)]
        return matmul(jnp.concatenate(taps, -1), weights.reshape(-1, outputs), kernel.precision)
    return lax.conv_general_dilated(
        x,
        weights,
        window_strides=(1,),
        padding=[(reach, reach)],
        rhs_dilation=(dilation,),
        dimension_numbers=("NWC", "WIO", "NWC"),
        precision=matmul_precision(kernel.precision),
    )
