"""Between a waveform and the signal, from -1 to 1, that the network reads and predicts."""

import math

import jax.numpy as jnp
from jax import Array, lax

from jaxspeech.models.wavenet.config import OutputConfig

# A mu-law class stands for its lower edge. This keeps rounding from moving it to the class below.
_JUST_INSIDE = 2e-4


def encode(config: OutputConfig, audio: Array, before: Array | None = None) -> Array:
    """`[batch, samples]` to the same. `before` is the `[batch]` samples that came just before."""
    before = jnp.zeros(len(audio)) if before is None else before
    delayed = jnp.concatenate([before[:, None], audio[:, :-1]], axis=1)
    x = config.gain * (audio - config.preemphasis * delayed)
    return jnp.sign(x) * jnp.log1p(config.mu * abs(x)) / math.log1p(config.mu) if config.mu else x


def decode(config: OutputConfig, signal: Array, before: Array) -> Array:
    """The inverse of `encode`."""
    if config.mu:
        signal = jnp.sign(signal) * jnp.expm1(abs(signal) * math.log1p(config.mu)) / config.mu
    signal /= config.gain
    if not config.preemphasis:
        return signal
    _, audio = lax.scan(lambda last, x: (x + config.preemphasis * last,) * 2, before, signal.T)
    return audio.T


def quantise(config: OutputConfig, signal: Array) -> Array:
    steps = config.mu or config.size
    return ((signal.clip(-1, 1) + 1) * (steps / 2)).astype(jnp.int32).clip(0, config.size - 1)


def dequantise(config: OutputConfig, classes: Array) -> Array:
    if config.mu:
        return (classes + _JUST_INSIDE) * (2 / config.mu) - 1
    return (classes + 0.5) * (2 / config.size) - 1
