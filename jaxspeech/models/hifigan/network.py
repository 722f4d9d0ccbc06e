"""The generator, masked so that an item sounds the same in any batch."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.convolution import Conv, Upsample
from jaxspeech.layers.staging import STAGED
from jaxspeech.models.hifigan.config import HifiGanConfig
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
    def __call__(self, x: Array, mask: Array) -> Array:
        config = self.config
        rate, width = config.upsample_rates[self.number], config.upsample_widths[self.number]
        upsample = Upsample(x.shape[-1] // 2, width, rate, config.precision, name="upsample")
        x, mask = upsample(_activate(x, mask, config.slope)), jnp.repeat(mask, rate, axis=1)
        kinds = zip(config.block_widths, config.block_dilations, strict=True)
        outputs = [
            ResidualBlock(*kind, config, name=f"block_{i}")(x, mask) for i, kind in enumerate(kinds)
        ]
        return functools.reduce(jnp.add, outputs) / len(outputs)


class HifiGan(nn.Module):
    config: HifiGanConfig

    @nn.compact
    def __call__(self, mel: Array, mask: Array | None = None) -> Array:
        """`[batch, frames, bins]` and a `[batch, frames]` mask to `[batch, frames * hop]`."""
        config = self.config
        mask = jnp.ones(mel.shape[:2], bool) if mask is None else mask
        if config.standardise:
            mean = self.param("mean", nn.initializers.zeros, (config.mel.bins,))
            mel = (mel - mean) / self.param("scale", nn.initializers.ones, (config.mel.bins,))
        first = Conv(config.channels, _OUTER_WIDTH, precision=config.precision, name="input")
        x = first(zero_padding(mel, mask))
        for i, rate in enumerate(config.upsample_rates):
            stage = Stage(config, i, name=f"stage_{i}")
            # A loop cannot create variables.
            if self.is_initializing() or self.is_mutable_collection(STAGED):
                x = stage(x, mask)
            else:
                module, variables = stage.unbind()
                run: Callable[..., Any] = functools.partial(module.apply, variables)
                x = map_in_cache(run, x, mask, config.stage_reach(i), rate * x.shape[-1] // 2)
            mask = jnp.repeat(mask, rate, axis=1)
        audio = Conv(1, _OUTER_WIDTH, name="output")(_activate(x, mask, slope=0.01))
        return zero_padding(jnp.tanh(audio[..., 0]), mask)

    @property
    def reach(self) -> int:
        """How many frames to either side a sample depends on."""
        reach = _OUTER_WIDTH // 2
        for i, rate in reversed(list(enumerate(self.config.upsample_rates))):
            reach = -(-reach // rate) + self.config.stage_reach(i)
        return reach + _OUTER_WIDTH // 2
