"""The generator, masked so that an item sounds the same in any batch."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.convolution import Conv, Upsample
from jaxspeech.layers.linear import Dense
from jaxspeech.layers.staging import STAGED
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.ops.convolution import strided_taps
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.windows import map_in_cache

_OUTER_WIDTH = 7


def _activate(x: Array, mask: Array, slope: float) -> Array:
    return zero_padding(jnp.maximum(x, slope * x), mask)


class ResidualBlock(nn.Module):
    width: int
    dilations: tuple[int, ...]
    config: HifiGanConfig

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        conv = functools.partial(Conv, x.shape[-1], self.width, precision=self.config.precision)
        slope = self.config.slope
        for i, dilation in enumerate(self.dilations):
            change = conv(dilation, name=f"dilated_{i}")(_activate(x, mask, slope))
            if self.config.block_type == 1:
                change = conv(name=f"plain_{i}")(_activate(change, mask, slope))
            x += change
        return x


class Stage(nn.Module):
    """`[batch, time, channels]` to `[batch, time * rate, channels // 2]`."""

    config: HifiGanConfig
    number: int

    @nn.compact
    def __call__(self, x: Array, mask: Array, source: Array | None = None) -> Array:
        """`source` is `[batch, time, rate, taps]`: what each output reads of NSF's source."""
        config = self.config
        rate, width = config.upsample_rates[self.number], config.upsample_widths[self.number]
        upsample = Upsample(x.shape[-1] // 2, width, rate, config.precision, name="upsample")
        x, mask = upsample(_activate(x, mask, config.slope)), jnp.repeat(mask, rate, axis=1)
        if source is not None:
            x += Dense(x.shape[-1], name="source")(source).reshape(x.shape)
        kinds = zip(config.block_widths, config.block_dilations, strict=True)
        outputs = [
            ResidualBlock(*kind, config, name=f"block_{i}")(x, mask) for i, kind in enumerate(kinds)
        ]
        return functools.reduce(jnp.add, outputs) / len(outputs)


def _through(layers: Sequence[Any], x: Array, mask: Array, *source: Array) -> Array:
    """A stage and, after the last one, the output layer."""
    stage, *outputs = layers
    x = stage(x, mask, *source)
    for output in outputs:
        x = output(_activate(x, jnp.repeat(mask, x.shape[1] // mask.shape[1], axis=1), slope=0.01))
    return x


class HifiGan(nn.Module):
    config: HifiGanConfig

    @nn.compact
    def __call__(
        self,
        mel: Array,
        mask: Array | None = None,
        waves: Array | None = None,
        voice: Array | None = None,
    ) -> Array:
        """`[batch, frames, bins]` and a `[batch, frames]` mask to `[batch, frames * hop]`.

        Args:
            waves: For NSF, `[batch, frames, hop, harmonics]` from `source.harmonic_waves`.
            voice: Within VITS, `[batch, frames or 1, voice_width]`.
        """
        config, source = self.config, None
        mask = jnp.ones(mel.shape[:2], bool) if mask is None else mask
        if (config.harmonics and waves is None) or (config.voice_width and voice is None):
            raise ValueError("This generator needs `waves` or `voice` too.")
        if config.harmonics and waves is not None:
            merged = zero_padding(jnp.tanh(Dense(1, name="merge")(waves)), mask)
            source = merged.reshape(len(mel), -1, 1)
        if config.standardise:
            mean = self.param("mean", nn.initializers.zeros, (config.mel.bins,))
            mel = (mel - mean) / self.param("scale", nn.initializers.ones, (config.mel.bins,))
        first = Conv(config.channels, _OUTER_WIDTH, precision=config.precision, name="input")
        x = first(zero_padding(mel, mask))
        if config.voice_width and voice is not None:
            x += Dense(config.channels, config.precision, name="voice")(voice)
        output = Conv(1, _OUTER_WIDTH, name="output")
        for i, rate in enumerate(config.upsample_rates):
            layers: list[nn.Module] = [Stage(config, i, name=f"stage_{i}")]
            given = [x, mask]
            if source is not None:
                stride = math.prod(config.upsample_rates[i + 1 :])
                taps = strided_taps(source, 2 * stride if stride > 1 else 1, stride, stride // 2)
                given.append(taps.reshape(*x.shape[:2], rate, -1))
            reach = config.stage_reach(i)
            if i == len(config.upsample_rates) - 1:  # So that its long output is never whole.
                layers, reach = [*layers, output], reach + -(-(_OUTER_WIDTH // 2) // rate)
            # A loop cannot create variables.
            if self.is_initializing() or self.is_mutable_collection(STAGED):
                x = _through(layers, *given)
            else:
                pure = [functools.partial(m.apply, own) for m, own in map(nn.Module.unbind, layers)]
                run = functools.partial(_through, pure)
                x = map_in_cache(run, given, reach, rate * x.shape[-1] // 2)
            mask = jnp.repeat(mask, rate, axis=1)
        return zero_padding(jnp.tanh(x[..., 0]), mask)

    def touch_all_params(self) -> Array:
        """One frame through every layer."""
        config, spec = self.config, self.config.mel
        shapes = (spec.bins,), (spec.hop, config.harmonics or 1), (config.voice_width or 1,)
        mel, waves, voice = (jnp.zeros((1, 1, *shape)) for shape in shapes)
        return self(mel, None, waves, voice)

    @property
    def reach(self) -> int:
        """How many frames to either side a sample depends on."""
        reach = _OUTER_WIDTH // 2
        for i, rate in reversed(list(enumerate(self.config.upsample_rates))):
            reach = -(-reach // rate) + self.config.stage_reach(i)
        return reach + _OUTER_WIDTH // 2
