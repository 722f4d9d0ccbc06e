"""The Transformer encoder of Glow-TTS and its descendants: post-norm, or modulated pre-norm."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.convolution import Conv
from jaxspeech.layers.linear import Dense
from jaxspeech.layers.staging import staged
from jaxspeech.ops.attention import attend
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision, matmul
from jaxspeech.ops.rotary import rotate
from jaxspeech.settings import Depth, OddInt, Offset, Settings, Share, Size


class EncoderConfig(Settings):
    channels: Size = 192
    layers: Depth = 6
    heads: Size = 2
    filter_channels: Size = 768
    kernel_size: OddInt = 3
    window: Offset | None = 4  # Offsets up to this have a learned position.
    reach: Offset | None = None  # Offsets beyond this are not attended to.
    rotary: bool = False
    dropout: Share = 0.1

    def __post_init__(self) -> None:
        if self.channels % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide channels ({self.channels}).")
        if self.rotary and self.channels // self.heads % 2:
            raise ValueError("rotary positions need an even number of channels in each head.")


def layer_norm(epsilon: float, name: str) -> nn.Module:
    """Over channels, in float32."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


def modulate(x: Array, shift: Array, scale: Array, epsilon: float) -> Array:
    """A layer norm of `[batch, time, channels]` whose parameters are `[batch, channels]` inputs."""
    centred = x - x.mean(-1, keepdims=True)
    normal = centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)
    return normal * (1 + scale[:, None]) + shift[:, None]


class RelativeAttention(nn.Module):
    """`[batch, time, channels]` to the same."""

    config: EncoderConfig
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout) -> Array:
        config = self.config
        depth = config.channels // config.heads
        dense = functools.partial(Dense, config.channels, self.precision)
        parts = [
            dense(kernel_init=nn.initializers.xavier_uniform(), name=name).weights(x.shape[-1])
            for name in ("query", "key", "value")
        ]
        kernel, bias = staged(
            self, "joined", lambda _: jax.tree.map(lambda *each: jnp.concatenate(each, -1), *parts)
        )
        joined = matmul(x, kernel, self.precision, bias)
        query, key, value = jnp.unstack(joined.reshape(*x.shape[:2], 3, -1, depth), axis=2)
        if config.rotary:
            query, key = rotate(query), rotate(key)
        relative = None
        if config.window is not None:
            table = nn.initializers.normal(depth**-0.5), (2 * config.window + 1, depth)
            relative = self.param("relative_keys", *table), self.param("relative_values", *table)
        mixed = attend(
            query,
            key,
            value,
            mask,
            relative,
            reach=config.reach,
            drop=functools.partial(dropout, rate=config.dropout),
            precision=self.precision,
        )
        return dense(name="output")(mixed.reshape(x.shape))


class EncoderLayer(nn.Module):
    config: EncoderConfig
    epsilon: float
    precision: Precision
    activation: Callable[[Array], Array]

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout, modulation: Array | None) -> Array:
        config, rate = self.config, self.config.dropout
        conv = functools.partial(
            Conv, width=config.kernel_size, precision=self.precision, brief=True
        )

        def attention(x: Array) -> Array:
            layer = RelativeAttention(config, self.precision, name="attention")
            return dropout.at(1)(layer(x, mask, dropout.at(0)), rate)

        def convolutions(x: Array) -> Array:
            hidden = self.activation(conv(config.filter_channels, name="expand")(x))
            hidden = dropout.at(2)(hidden, rate)
            hidden = conv(config.channels, name="contract")(zero_padding(hidden, mask))
            return dropout.at(3)(hidden, rate)

        for i, (name, branch) in enumerate(
            {"attention": attention, "filter": convolutions}.items()
        ):
            if modulation is None:
                x = zero_padding(layer_norm(self.epsilon, f"{name}_norm")(x + branch(x)), mask)
            else:
                shift, scale, gate = jnp.unstack(modulation[:, i], axis=1)
                update = branch(zero_padding(modulate(x, shift, scale, self.epsilon), mask))
                x = zero_padding(x + gate[:, None] * update, mask)
        return x


class Encoder(nn.Module):
    """`[batch, time, channels]` to the same in float32, zero where `[batch, time]` is false.

    A modulation, `[batch, layers, 2, 3, channels]`, takes the place of the norms' parameters. It
    holds a shift, a scale and a gate for each of a layer's two branches.
    """

    config: EncoderConfig
    epsilon: float = 1e-5  # Of the layer norms.
    precision: Precision = "float32"
    remat: bool = False
    activation: Callable[[Array], Array] = nn.relu

    @nn.compact
    def __call__(
        self, x: Array, mask: Array, dropout: Dropout = NO_DROPOUT, modulation: Array | None = None
    ) -> Array:
        x, make = zero_padding(x, mask), nn.remat(EncoderLayer) if self.remat else EncoderLayer
        for i in range(self.config.layers):
            layer = make(
                self.config, self.epsilon, self.precision, self.activation, name=f"layer_{i}"
            )
            x = layer(x, mask, dropout.at(i), None if modulation is None else modulation[:, i])
        return x
