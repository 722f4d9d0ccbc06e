"""The stochastic duration predictor: noise through rational-quadratic splines, backwards."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from jaxspeech.layers.encoder import layer_norm
from jaxspeech.layers.linear import Dense
from jaxspeech.models.vits.config import DurationConfig
from jaxspeech.ops.activations import gelu
from jaxspeech.ops.masks import zero_padding

_BOUND, _LEAST, _EPSILON = 5.0, 1e-3, 1e-5


class Separable(nn.Module):
    """Dilated depthwise convolutions, `[batch, tokens, channels]` to the same."""

    config: DurationConfig

    @nn.compact
    def __call__(self, x: Array, mask: Array) -> Array:
        (_, time, channels), width, init = (
            x.shape,
            self.config.kernel_size,
            nn.initializers.normal(),
        )
        for i in range(self.config.layers):
            dilation, kernel = width**i, self.param(f"kernel_{i}", init, (width, 1, channels))
            padded = jnp.pad(zero_padding(x, mask), ((0, 0), (width // 2 * dilation,) * 2, (0, 0)))
            y = self.param(f"bias_{i}", init, (channels,))
            y += sum(padded[:, tap * dilation :][:, :time] * kernel[tap] for tap in range(width))
            y = gelu(layer_norm(_EPSILON, f"first_norm_{i}")(y))
            y = layer_norm(_EPSILON, f"second_norm_{i}")(Dense(channels, name=f"mix_{i}")(y))
            x += gelu(y)
        return x


class DurationPredictor(nn.Module):
    """Always float32, since a duration is rounded."""

    config: DurationConfig

    @nn.compact
    def __call__(self, x: Array, mask: Array, voice: Array | None, noise: Array) -> Array:
        """Log durations `[batch, tokens]`, from the encoding and `[batch, tokens, 2]` noise."""
        config, channels = self.config, x.shape[-1]
        x = Dense(channels, name="input")(x)
        if voice is not None:
            x += Dense(channels, name="voice")(voice)[:, None]
        x = Dense(channels, name="output")(Separable(config, name="context")(x, mask))

        changed, kept = jnp.unstack(noise, axis=-1)
        for i in reversed(range(config.splines)):
            hidden = x + Dense(channels, name=f"input_{i}")(kept[..., None])
            hidden = Separable(config, name=f"context_{i}")(hidden, mask)
            knots = Dense(3 * config.bins - 1, name=f"output_{i}")(hidden)
            widths, heights, slopes = jnp.split(knots, [config.bins, 2 * config.bins], axis=-1)
            scale = channels**-0.5
            changed, kept = kept, invert_spline(changed, widths * scale, heights * scale, slopes)
        shift = self.param("shift", nn.initializers.zeros, (2,))
        return (kept - shift[0]) * self.param("scale", nn.initializers.ones, (2,))[0]


def invert_spline(y: Array, widths: Array, heights: Array, slopes: Array) -> Array:
    """Durkan et al. 2019, arXiv:1906.04032, equations 6 to 8. Beyond its bounds it is the identity.

    `y` is `[...]`, `widths` and `heights` logits `[..., bins]`, and `slopes` `[..., bins - 1]`.
    """
    bins, around = widths.shape[-1], [(0, 0)] * y.ndim + [(1, 1)]

    def knots(logits: Array) -> Array:
        shares = _LEAST + (1 - _LEAST * bins) * jax.nn.softmax(logits)
        inner = (2 * shares.cumsum(-1)[..., :-1] - 1) * _BOUND
        return jnp.pad(inner, around, constant_values=(-_BOUND, _BOUND))

    xs, ys, inside = knots(widths), knots(heights), y.clip(-_BOUND, _BOUND)
    slopes = jnp.pad(_LEAST + jax.nn.softplus(slopes), around, constant_values=1)
    edges = (inside[..., None] >= ys[..., 1:-1]).sum(-1, keepdims=True) + jnp.arange(2)
    (x0, x1), (y0, y1), (d0, d1) = (
        jnp.unstack(jnp.take_along_axis(each, edges, -1), axis=-1) for each in (xs, ys, slopes)
    )
    rise, height = inside - y0, y1 - y0
    secant = height / (x1 - x0)
    bend = rise * (d0 + d1 - 2 * secant)
    a, b, c = bend + height * (secant - d0), height * d0 - bend, -secant * rise
    share = 2 * c / (-b - jnp.sqrt((b**2 - 4 * a * c).clip(0)))
    return jnp.where(abs(y) <= _BOUND, x0 + share * (x1 - x0), y)
