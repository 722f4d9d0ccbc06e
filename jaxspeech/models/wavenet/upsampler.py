"""From a mel's frames to a condition for every sample."""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.models.wavenet.config import UpsamplerConfig
from jaxspeech.models.wavenet.weights import Weights
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import matmul

_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "overlapping": functools.partial(nn.leaky_relu, negative_slope=0.4),
    "transposed": nn.relu,
    "smoothed": lambda x: x,
}
_einsum = functools.partial(jnp.einsum, precision=lax.Precision.HIGHEST)


class Upsampler(nn.Module):
    """`[batch, frames, bins]` to `[batch, frames * hop, bins]`, in float32.

    The `[batch, frames]` mask is true on one run of frames, which count as the whole mel.
    """

    config: UpsamplerConfig
    weight_norm: bool

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        config = self.config
        x = zero_padding(x, mask)
        if config.context is not None:
            x = self._mix_context(x, mask, config.context)
        for i, factor in enumerate(config.factors):
            if config.kind == "repeated":
                x = x.repeat(factor, axis=1)
            else:
                x = self._stretch(zero_padding(x, mask), factor, f"stage_{i}")
            mask = mask.repeat(factor, axis=1)
        return zero_padding(x, mask)

    def _mix_context(self, x: Array, mask: Array, context: int) -> Array:
        """A convolution for which the first and last frames go on for ever."""
        batch, frames, bins = x.shape
        kernel, _ = Weights((2 * context + 1, bins, bins), False, False, name="context")()
        first = mask.argmax(1)[:, None, None]
        last = first + mask.sum(1)[:, None, None] - 1
        around = jnp.arange(frames)[:, None] + jnp.arange(-context, context + 1)
        taps = x[jnp.arange(batch)[:, None, None], around.clip(first, last)]
        return matmul(taps.reshape(batch, frames, -1), kernel.reshape(-1, bins))

    def _stretch(self, x: Array, factor: int, name: str) -> Array:
        kind, height, (batch, time, bins) = self.config.kind, self.config.bins, x.shape
        uses, is_transposed = _uses(kind, factor), kind != "smoothed"
        # It starts by passing the mel on unchanged.
        start = np.zeros((len(uses), height, 1), np.float32)
        start[:, height // 2] = factor / uses.sum()
        init = nn.initializers.constant(start)
        kernel, bias = Weights(start.shape, self.weight_norm, is_transposed, (), init, name=name)()
        phases = _einsum("wtp,wh->thp", uses, kernel[:, :: -1 if is_transposed else 1, 0])

        padded = jnp.pad(x, ((0, 0), (1, 1), (height // 2, height // 2)))
        taps = [padded[:, t : t + time, h : h + bins] for t, h in np.ndindex(3, height)]
        y = _einsum("jbtf,jp->btpf", jnp.stack(taps), phases.reshape(-1, factor))
        return _ACTIVATIONS[kind](y + bias).reshape(batch, -1, bins)


def _uses(kind: str, factor: int) -> np.ndarray:
    """`[width, 3, factor]`: which of a kernel's columns take the previous, own or next frame to
    each output of a frame."""
    width = {"overlapping": 2 * factor, "transposed": factor, "smoothed": 2 * factor + 1}[kind]
    column, frame, phase = np.ogrid[:width, -1:2, :factor]
    if kind == "smoothed":
        return ((phase + column - factor) // factor == frame).astype(np.float32)
    return (column == phase + (width - factor) // 2 - factor * frame).astype(np.float32)
