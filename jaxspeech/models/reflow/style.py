"""The style encoder of Meta-StyleSpeech (Min et al. 2021, arXiv:2106.03153)."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.convolution import Conv
from jaxspeech.layers.linear import Dense
from jaxspeech.models.reflow.config import StyleConfig
from jaxspeech.ops.activations import mish
from jaxspeech.ops.attention import attend
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision

DEPTH = 2  # Of the dense layers, and of the convolutions.


class StyleEncoder(nn.Module):
    """`[batch, time, channels]`, within a `[batch, time]` mask, to float32 `[batch, features]`."""

    features: int
    config: StyleConfig
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout = NO_DROPOUT) -> Array:
        config, rate = self.config, self.config.dropout
        dense = functools.partial(Dense, config.channels, self.precision)
        conv = functools.partial(
            Conv, 2 * config.channels, config.kernel_size, precision=self.precision
        )

        x = zero_padding(x, mask)
        for i in range(DEPTH):
            x = dropout.at(i)(mish(dense(name=f"dense_{i}")(x)), rate)
        for i in range(DEPTH):
            x += dropout.at(DEPTH + i)(nn.glu(conv(name=f"conv_{i}")(zero_padding(x, mask))), rate)

        query, key, value = (
            dense(name=name)(x).reshape(*x.shape[:2], config.heads, -1)
            for name in ("query", "key", "value")
        )
        mixed = attend(
            query * config.heads**-0.5,  # Upstream divides by the root of all the channels.
            key,
            value,
            mask,
            drop=functools.partial(dropout.at(2 * DEPTH), rate=rate),
            precision=self.precision,
        )
        x += dropout.at(2 * DEPTH + 1)(dense(name="mix")(mixed.reshape(x.shape)), rate)
        total = zero_padding(x, mask).sum(1, dtype=jnp.float32)
        # The last layer is linear, so it can follow the mean.
        return Dense(self.features, name="output")(total / mask.sum(1, keepdims=True).clip(1))
