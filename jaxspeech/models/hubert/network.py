"""The encoder, masked so that a recording gives the same units in any batch."""

import dataclasses
import functools
import math

import flax.linen as nn
import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.layers.encoder import Encoder, layer_norm
from jaxspeech.layers.linear import Dense
from jaxspeech.layers.staging import staged
from jaxspeech.models.hubert.config import HubertConfig
from jaxspeech.ops.activations import gelu
from jaxspeech.ops.convolution import (
    Kernel,
    convolve_grouped,
    convolve_strided,
    prepare_grouped,
    prepare_strided,
    strided_taps,
)
from jaxspeech.ops.masks import sequence_mask, zero_padding
from jaxspeech.ops.windows import map_in_cache

_EPSILON = 1e-5
_einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)
_normal = nn.initializers.normal(0.02)


class Hubert(nn.Module):
    config: HubertConfig

    @nn.compact
    def __call__(
        self,
        audio: Array,
        lengths: Array | None = None,
        layer: int | None = None,
        project: bool = False,
    ) -> Array:
        """`[batch, samples]` at 16 kHz to `[batch, ceil(samples / hop), width]`, zero-padded.

        Args:
            lengths: `[batch]` in samples. An item has `(length - window) // hop + 1` frames.
            layer: Whose output to give: 0 is the Transformer's input, and the default its last.
            project: Whether that then passes the final projection.
        """
        config, sizes, (batch, samples) = self.config, self.config.transformer, audio.shape
        lengths = jnp.full(batch, samples) if lengths is None else lengths
        audio = zero_padding(audio, sequence_mask(lengths, samples))
        x = self._convolutions(jnp.pad(audio, ((0, 0), (0, -samples % config.hop))), lengths)
        mask = sequence_mask((lengths - config.window) // config.hop + 1, x.shape[1])
        x = layer_norm(_EPSILON, "feature_norm")(x)
        x = zero_padding(Dense(sizes.channels, config.precision, name="input")(x), mask)

        shape = config.position_width, sizes.channels // config.position_groups, sizes.channels
        kernel = self.param("position_kernel", _normal, shape)
        kernel = staged(self, "positions", lambda _: prepare_grouped(kernel, config.precision))
        positions = convolve_grouped(x, kernel, config.precision)
        positions += self.param("position_bias", _normal, shape[-1:])
        x = layer_norm(_EPSILON, "input_norm")(x + gelu(positions))
        sizes = sizes if layer is None else dataclasses.replace(sizes, layers=layer)
        x = Encoder(sizes, _EPSILON, config.precision, activation=gelu, name="transformer")(x, mask)
        if config.projection and (project or self.is_initializing()):
            x = zero_padding(Dense(config.projection, name="projection")(x), mask)
        return x

    def _convolutions(self, audio: Array, lengths: Array) -> Array:
        config, (batch, _) = self.config, audio.shape
        widths, strides, channels = config.conv_widths, config.conv_strides, config.conv_channels
        first, *kernels = (
            self.param(f"conv_{i}", _normal, shape)
            for i, shape in enumerate(zip(widths, (1, *channels), channels, strict=False))
        )
        # The first layer's norm is over all time. Its statistics follow from those of its few
        # inputs, so it folds into the kernel, and the rest can work on short pieces.
        taps = strided_taps(audio[..., None], widths[0], strides[0])
        mask = sequence_mask((lengths - widths[0]) // strides[0] + 1, taps.shape[1])
        count = mask.sum(1).clip(1)[:, None, None]
        taps = zero_padding(taps - zero_padding(taps, mask).sum(1, keepdims=True) / count, mask)
        variance = _variance(taps, first[:, 0]) / count
        scale = self.param("norm_scale", nn.initializers.ones, channels[:1])
        bias = self.param("norm_bias", nn.initializers.zeros, channels[:1])
        normalising = first[:, 0] * scale * lax.rsqrt(variance + _EPSILON)

        def prepare(reused: bool) -> list[list[Kernel]]:
            layers = zip(kernels, strides[1:], strict=True)
            return [prepare_strided(*layer, config.precision, reused) for layer in layers]

        prepared = staged(self, "convolutions", prepare)

        def run(taps: Array) -> Array:
            x = gelu(
                _einsum("btw,bwc->btc", taps.reshape(batch, -1, widths[0]), normalising) + bias
            )
            for phases, stride in zip(prepared, strides[1:], strict=True):
                x = gelu(convolve_strided(x, phases, stride))
            return x

        per_frame = math.prod(strides[1:])
        by_frame, reach = taps.reshape(batch, -1, per_frame, widths[0]), config.window // config.hop
        return map_in_cache(run, [by_frame], reach, per_frame * channels[0])


def _variance(centred: Array, kernel: Array) -> Array:
    """The sums of squares of `[batch, time, width] @ [width, channels]`, `[batch, 1, channels]`."""
    # Through a QR factor. The covariance would square the taps' strong correlation, and lose the
    # digits that a high-pass channel needs.
    factor = jnp.linalg.qr(centred, mode="r")
    return jnp.square(_einsum("bvw,wc->bvc", factor, kernel)).sum(1, keepdims=True)
