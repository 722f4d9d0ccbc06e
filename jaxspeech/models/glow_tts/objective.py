"""What Glow-TTS maximises, and how it samples. All of it is float32."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.ops.alignment import from_durations, spread
from jaxspeech.ops.masks import masked_mean, sequence_mask
from jaxspeech.ops.precision import matmul

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def alignment_scores(z: Array, mean: Array, log_std: Array | None) -> Array:
    """log N(z_j; mean_i, std_i) for every frame j and token i, `[batch, frames, tokens]`.

    Takes `[batch, frames, bins]` and two `[batch, tokens, bins]`. Without `log_std`, std is 1.
    """
    pairs = jax.vmap(lambda per_token, per_frame: matmul(per_frame, per_token.T))
    if log_std is None:
        own = -0.5 * mean**2
        shared = pairs(mean, z) - 0.5 * (z**2).sum(-1, keepdims=True)
    else:
        precision = jnp.exp(-2 * log_std)
        own = -0.5 * mean**2 * precision - log_std
        shared = pairs(mean * precision, z) - 0.5 * pairs(precision, z**2)
    return shared + (own - _HALF_LOG_TAU).sum(-1)[:, None]


def mle_loss(z: Array, mean: Array, log_std: Array, logdet: Array, lengths: Array) -> Array:
    """The negative log-likelihood per value of `[batch, frames, bins]`, given `[batch]` logdets."""
    mask = sequence_mask(lengths, z.shape[1])
    surprise = log_std + 0.5 * ((z - mean) * jnp.exp(-log_std)) ** 2 + _HALF_LOG_TAU
    return masked_mean(surprise, mask) - logdet.sum() / (jnp.maximum(mask.sum(), 1) * z.shape[-1])


def duration_loss(predicted: Array, target: Array, lengths: Array) -> Array:
    """The mean squared error between log durations, `[batch, tokens]`."""
    errors = jnp.square(predicted - target)[..., None]
    return masked_mean(errors, sequence_mask(lengths, predicted.shape[1]))


def sample_prior(
    mean: Array, log_std: Array, durations: Array, noise: Array, noise_scale: ArrayLike
) -> Array:
    """A latent like `noise`, `[batch, frames, bins]`, in which each token lasts its duration."""
    alignment = from_durations(durations, noise.shape[1])
    std = jnp.exp(spread(log_std, alignment)) * jnp.reshape(noise_scale, (-1, 1, 1))
    return spread(mean, alignment) + std * noise
