"""The one precision setting, and what it means for a matrix product."""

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


def matmul(x: Array, kernel: Array, precision: Precision = "float32") -> Array:
    """`[..., inputs] @ [inputs, outputs]`, computed and returned in the given precision."""
    dtype = compute_dtype(precision)
    # XLA's CPU back end transposes whole activations in the gradient of a product that is not 2-D.
    rows = x.reshape(-1, x.shape[-1]).astype(dtype)
    product = jnp.matmul(rows, kernel.astype(dtype), precision=matmul_precision(precision))
    return product.reshape(*x.shape[:-1], kernel.shape[-1])
