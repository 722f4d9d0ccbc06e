"""What the network's `[..., size]` outputs say about the next value of the signal, `[...]`."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import log_ndtr, ndtr
from jax.typing import ArrayLike

from jaxspeech.models.wavenet.coding import dequantise, quantise
from jaxspeech.models.wavenet.config import OutputConfig

_LOG_SCALE_MAX = 80.0  # Its exponential is finite in float32.
_CLIPPED = 0.999  # A logistic mixture gives its whole tail to a value beyond this.
_COLDEST = 1e-12


def log_likelihood(config: OutputConfig, outputs: Array, signal: Array) -> Array:
    """In nats: of a density for Gaussians, and of a probability otherwise."""
    if config.kind == "softmax":
        return _pick(jax.nn.log_softmax(outputs), quantise(config, signal))
    logits, means, log_scales = _components(config, outputs)
    signal, inverse_scales = signal[..., None], jnp.exp(-log_scales)
    z = (signal - means) * inverse_scales
    if config.kind == "gaussian":
        each = -0.5 * (z**2 + math.log(math.tau)) - log_scales
    else:
        # The difference of two sigmoids, as a product that neither cancels nor underflows.
        half = inverse_scales / (config.levels - 1)
        below, above = jax.nn.log_sigmoid(z + half), jax.nn.log_sigmoid(half - z)
        between = below + above + jnp.log(-jnp.expm1(-2 * half))
        each = jnp.select([signal < -_CLIPPED, signal > _CLIPPED], [below, above], between)
    return jax.nn.logsumexp(jax.nn.log_softmax(logits) + each, axis=-1)


def standard_draws(config: OutputConfig, normal: Array) -> Array:
    """Standard normal `[..., 2]` to what `draw` takes: a quantile, and a component's deviate."""
    first, second = jnp.unstack(normal, axis=-1)
    deviate = log_ndtr(first) - log_ndtr(-first) if config.kind == "logistic" else first
    return jnp.stack([ndtr(first if config.kind == "softmax" else second), deviate], axis=-1)


def draw(config: OutputConfig, outputs: Array, draws: Array, temperature: ArrayLike = 1.0) -> Array:
    """The temperature divides the logits and multiplies the scales. At 0 nothing is random."""
    quantile, deviate = jnp.unstack(draws, axis=-1)
    if config.kind == "softmax":
        return dequantise(config, _choose(outputs, quantile, temperature))
    logits, means, log_scales = _components(config, outputs)
    values = means + jnp.exp(log_scales) * (temperature * deviate)[..., None]
    return _pick(values, _choose(logits, quantile, temperature))


def _components(config: OutputConfig, outputs: Array) -> tuple[Array, Array, Array]:
    if config.size == 2:
        outputs = jnp.concatenate([jnp.zeros_like(outputs[..., :1]), outputs], axis=-1)
    logits, means, log_scales = jnp.split(outputs, 3, axis=-1)
    return logits, means, log_scales.clip(config.log_scale_min, _LOG_SCALE_MAX)


def _choose(logits: Array, quantile: Array, temperature: ArrayLike) -> Array:
    if logits.shape[-1] == 1:
        return jnp.zeros(quantile.shape, jnp.int32)
    warmth = jnp.maximum(temperature, _COLDEST)[..., None]
    totals = jnp.exp((logits - logits.max(-1, keepdims=True)) / warmth).cumsum(-1)
    return (totals < jnp.maximum(quantile, _COLDEST)[..., None] * totals[..., -1:]).sum(-1)


def _pick(values: Array, index: Array) -> Array:
    return jnp.where(jnp.arange(values.shape[-1]) == index[..., None], values, 0).sum(-1)
