"""A dense layer that follows the precision setting and starts as PyTorch's does."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxspeech.ops.precision import Precision, matmul


class Affine(NamedTuple):
    kernel: Array  # [inputs, outputs]
    bias: Array  # [outputs]

    def __call__(self, x: Array, precision: Precision) -> Array:
        return matmul(x, self.kernel, precision, self.bias)


def torch_uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for weights and biases, which upstream's recipes are tuned to."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype="float32", out_sharding=None: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class Dense(nn.Module):
    """`[..., inputs]` to `[..., features]`."""

    features: int
    precision: Precision = "float32"
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer | None = None
    starts_at_zero: bool = False

    def __call__(self, x: Array) -> Array:
        return self.weights(x.shape[-1])(x, self.precision)

    @nn.compact
    def weights(self, inputs: int) -> Affine:
        default = nn.initializers.zeros if self.starts_at_zero else torch_uniform(inputs)
        kernel = self.param("kernel", self.kernel_init or default, (inputs, self.features))
        if not self.use_bias:
            return Affine(kernel, jnp.zeros(self.features))
        return Affine(kernel, self.param("bias", default, (self.features,)))
