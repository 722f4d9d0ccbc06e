"""DiffNet (Liu et al. 2022, arXiv:2105.02446): a non-causal WaveNet that denoises a mel."""

import functools
import math
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.embeddings import sinusoidal
from jaxspeech.layers.linear import Dense
from jaxspeech.models.denoising.residual import Layer, ResidualStack
from jaxspeech.ops.activations import mish
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision
from jaxspeech.ops.windows import map_windows
from jaxspeech.sampling.driver import StagedDenoiser

# Every layer's projected condition takes 80 kB a frame at full size. Past this many frames a
# sampler projects it again at each call, one window at a time.
LONGEST_WHOLE, WINDOW = 4096, 1024

Prepared = list[tuple[Layer, Array]]
"""Each layer's staged weights and its projected condition, `[batch, time, 2 * channels]`."""


class DiffNet(nn.Module):
    """The denoising network.

    Calling it does everything. A sampler splits the work by how often it changes: `stage` once per
    set of weights, `prepare` and `embed_time` once per run, and only `predict` in its loop.
    """

    bins: int = 128
    channels: int = 512
    layers: int = 20
    condition_width: int = 256
    dilation_cycle: int = 1  # Layer i has dilation 2 ** (i % dilation_cycle).
    precision: Precision = "float32"
    time_scale: float = 1.0  # For times from 0 to 1, set it to 1000.
    remat: bool = False

    def setup(self) -> None:
        he_normal = nn.initializers.variance_scaling(2.0, "fan_in", "normal")
        self.input = Dense(self.channels, self.precision, kernel_init=he_normal)
        self.time_in = Dense(4 * self.channels, self.precision)
        self.time_out = Dense(self.channels, self.precision)
        sizes = self.layers, self.channels, self.condition_width, self.dilation_cycle
        self.stack = ResidualStack(*sizes, self.precision, self.remat)
        self.skip = Dense(self.channels, self.precision, kernel_init=he_normal)
        self.output = Dense(self.bins, self.precision, kernel_init=nn.initializers.zeros)

    def __call__(
        self,
        x: Array,
        t: Array,
        condition: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        """Predicts float32 `[batch, time, bins]`, zero where the mask is false.

        Args:
            x: `[batch, time, bins]`.
            t: `[batch]` diffusion times, whole or fractional.
            condition: `[batch, time, condition_width]`.
            mask: Boolean `[batch, time]`.
            dropout: As other networks take it. This one drops nothing.
        """
        condition = zero_padding(condition, mask)
        return self._leave(
            self.stack(self._enter(x, mask), self.embed_time(t), condition, mask), mask
        )

    def stage(self) -> list[Layer]:
        return self.stack.stage()

    def prepare(self, condition: Array, staged: list[Layer]) -> Prepared:
        return [(layer, layer.condition(condition, self.precision)) for layer in staged]

    @nn.nowrap
    def as_denoiser(
        self, condition: Array, mask: Array, staged: list[Layer] | None = None
    ) -> tuple[StagedDenoiser, Any]:
        """This bound network as a solver's denoiser, and the condition to pass along with it."""
        layers, condition = staged or self.stage(), zero_padding(condition, mask)
        # A bound module cannot be called inside a plain scan.
        network, variables = self.unbind()
        apply: Callable[..., Any] = functools.partial(network.apply, variables)
        embed_time = functools.partial(apply, method="embed_time")
        if condition.shape[1] <= LONGEST_WHOLE:
            predict = functools.partial(apply, mask=mask, method="predict")
            return StagedDenoiser(embed_time, predict), self.prepare(condition, layers)

        def predict_in_windows(x: Array, time: Array, condition: Array) -> Array:
            def predict_window(x: Array, condition: Array, mask: Array) -> Array:
                prepared = apply(condition, layers, method="prepare")
                return apply(x, time, prepared, mask, method="predict")

            return map_windows(predict_window, (x, condition, mask), WINDOW, reach)

        reach = self.stack.reach
        return StagedDenoiser(embed_time, predict_in_windows), condition

    def embed_time(self, t: Array) -> Array:
        """`[n]` times to `[n, layers, channels]`."""
        embedding = sinusoidal(t * self.time_scale, self.channels)
        return self.stack.project_time(self.time_out(mish(self.time_in(embedding))))

    def predict(
        self, x: Array, time: Array, prepared: Prepared, mask: Array | None = None
    ) -> Array:
        return self._leave(self.stack.unrolled(self._enter(x, mask), time, prepared, mask), mask)

    def _enter(self, x: Array, mask: Array | None) -> Array:
        return nn.relu(self.input(zero_padding(x, mask)))

    def _leave(self, skips: Array, mask: Array | None) -> Array:
        output = self.output(nn.relu(self.skip(skips / math.sqrt(self.layers))))
        return zero_padding(output.astype(jnp.float32), mask)
