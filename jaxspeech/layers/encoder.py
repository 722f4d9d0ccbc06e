"""The post-norm Transformer encoder of Glow-TTS and its descendants."""

import functools

import flax.linen as nn
from jax import Array
from pydantic import NonNegativeInt, PositiveInt

from jaxspeech.layers.convolution import Conv
from jaxspeech.layers.linear import Dense
from jaxspeech.ops.attention import attend
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision
from jaxspeech.settings import OddInt, Settings, Share


class EncoderConfig(Settings):
    channels: PositiveInt = 192
    layers: PositiveInt = 6
    heads: PositiveInt = 2
    filter_channels: PositiveInt = 768
    kernel_size: OddInt = 3
    window: NonNegativeInt | None = 4  # Offsets up to this have a learned position.
    reach: NonNegativeInt | None = None  # Offsets beyond this are not attended to.
    dropout: Share = 0.1

    def __post_init__(self) -> None:
        if self.channels % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide channels ({self.channels}).")


def layer_norm(epsilon: float, name: str) -> nn.Module:
    """Over channels, in float32."""
    return nn.LayerNorm(epsilon, use_fast_variance=False, name=name)


class RelativeAttention(nn.Module):
    """`[batch, time, channels]` to the same."""

    config: EncoderConfig
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout) -> Array:
        config = self.config
        depth = config.channels // config.heads
        dense = functools.partial(Dense, config.channels, self.precision)
        query, key, value = (
            dense(kernel_init=nn.initializers.xavier_uniform(), name=name)(x).reshape(
                *x.shape[:2], config.heads, depth
            )
            for name in ("query", "key", "value")
        )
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
            drop=lambda weights, block: dropout.at(block)(weights, config.dropout),
            precision=self.precision,
        )
        return dense(name="output")(mixed.reshape(x.shape))


class EncoderLayer(nn.Module):
    config: EncoderConfig
    epsilon: float
    precision: Precision

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout) -> Array:
        config, rate = self.config, self.config.dropout
        conv = functools.partial(Conv, width=config.kernel_size, precision=self.precision)
        norm = functools.partial(layer_norm, self.epsilon)

        attended = RelativeAttention(config, self.precision, name="attention")(
            x, mask, dropout.at(0)
        )
        x = zero_padding(norm(name="attention_norm")(x + dropout.at(1)(attended, rate)), mask)
        hidden = dropout.at(2)(nn.relu(conv(config.filter_channels, name="expand")(x)), rate)
        hidden = conv(config.channels, name="contract")(zero_padding(hidden, mask))
        return zero_padding(norm(name="filter_norm")(x + dropout.at(3)(hidden, rate)), mask)


class Encoder(nn.Module):
    """`[batch, time, channels]` to the same in float32, zero where `[batch, time]` is false."""

    config: EncoderConfig
    epsilon: float = 1e-5  # Of the layer norms.
    precision: Precision = "float32"

    @nn.compact
    def __call__(self, x: Array, mask: Array, dropout: Dropout = NO_DROPOUT) -> Array:
        x = zero_padding(x, mask)
        for i in range(self.config.layers):
            layer = EncoderLayer(self.config, self.epsilon, self.precision, name=f"layer_{i}")
            x = layer(x, mask, dropout.at(i))
        return x
