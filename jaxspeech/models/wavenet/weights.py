"""Parameters that are read as arrays, so that a pass and a stepper can apply them differently."""

import math

import flax.linen as nn
import jax.numpy as jnp
from jax import lax

from jaxspeech.layers.linear import Affine

_TINY = 1e-24  # Under the norm's root.


class Weights(nn.Module):
    """A kernel `[..., outputs]` with its weight norm folded, and a bias, which may be zeros."""

    shape: tuple[int, ...]
    weight_norm: bool
    use_bias: bool = True
    layers: tuple[int, ...] = ()  # Leading axes, on which independent layers are stacked.
    kernel_init: nn.initializers.Initializer | None = None

    @nn.compact
    def __call__(self) -> Affine:
        init = self.kernel_init or nn.initializers.normal(math.prod(self.shape[:-1]) ** -0.5)
        kernel = self.param("kernel", init, self.layers + self.shape)
        outputs, inputs = self.layers + self.shape[-1:], tuple(range(-len(self.shape), -1))
        if self.weight_norm:
            squares = jnp.square(kernel).sum(inputs) + _TINY
            gain = self.param("gain", lambda _: jnp.sqrt(squares))
            kernel *= jnp.expand_dims(gain * lax.rsqrt(squares), inputs)
        if not self.use_bias:
            return Affine(kernel, jnp.zeros(outputs))
        return Affine(kernel, self.param("bias", nn.initializers.zeros, outputs))
