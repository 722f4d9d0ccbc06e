"""The non-causal WaveNet inside a coupling layer."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from jax.ad_checkpoint import checkpoint_name

from jaxspeech.layers.convolution import Conv
from jaxspeech.ops.activations import gated_halves
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision

WORTH_KEEPING = "gated_stack"  # Names the values from which a gradient can cheaply redo the rest.


class GatedStack(nn.Module):
    """`[batch, time, channels]` to the sum of the layers' skip outputs, of the same shape."""

    layers: int
    kernel_size: int
    dilation_rate: int = 1  # Layer i has dilation dilation_rate ** i.
    dropout: float = 0.0
    weight_norm: bool = False
    precision: Precision = "float32"

    @nn.compact
    def __call__(
        self, x: Array, mask: Array, condition: Array | None = None, dropout: Dropout = NO_DROPOUT
    ) -> Array:
        """`condition` is one vector per item, `[batch, width]`."""
        channels = x.shape[-1]
        conv = functools.partial(Conv, precision=self.precision, weight_norm=self.weight_norm)
        if condition is not None:
            condition = conv(2 * channels * self.layers, name="condition")(condition[:, None])
        skips = jnp.zeros_like(x, jnp.float32)
        for i in range(self.layers):
            x = checkpoint_name(zero_padding(x, mask), WORTH_KEEPING)
            mixed = conv(2 * channels, self.kernel_size, self.dilation_rate**i, name=f"conv_{i}")(x)
            mixed = dropout.at(i)(mixed, self.dropout)
            if condition is not None:
                mixed += jnp.split(condition, self.layers, axis=-1)[i]
            gated = gated_halves(checkpoint_name(mixed, WORTH_KEEPING))
            is_last = i == self.layers - 1
            output = conv(channels if is_last else 2 * channels, name=f"output_{i}")(gated)
            x, skips = x + output[..., :channels], skips + output[..., -channels:]
        return checkpoint_name(zero_padding(skips, mask), WORTH_KEEPING)
