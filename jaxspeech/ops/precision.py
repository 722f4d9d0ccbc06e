"""The one precision setting, and what it means for a matrix product."""

import math
from typing import Literal

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

Precision = Literal["float32", "tensorfloat32", "bfloat16"]


def compute_dtype(precision: Precision) -> DTypeLike:
    return jnp.bfloat16 if precision == "bfloat16" else jnp.float32


def matmul_precision(precision: Precision) -> lax.Precision:
    # Left to their defaults, TPUs multiply float32 as bfloat16 and GPUs as TensorFloat-32.
    return {
        "float32": lax.Precision.HIGHEST,
        "tensorfloat32": lax.Precision.HIGH,
        "bfloat16": lax.Precision.DEFAULT,
    }[precision]


def matmul(
    x: Array, kernel: Array, precision: Precision = "float32", bias: Array | None = None
) -> Array:
    """`[..., inputs] @ [inputs, outputs] + bias`, computed and returned in the given precision."""
    dtype = compute_dtype(precision)
    # A plain 2-D product, and its gradient, is what every back end's fastest kernel expects.
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1]).astype(dtype)
    product = jnp.matmul(rows, kernel.astype(dtype), precision=matmul_precision(precision))
    product = product if bias is None else product + bias.astype(dtype)
    return product.reshape(*x.shape[:-1], kernel.shape[-1])
