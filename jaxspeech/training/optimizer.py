"""AdamW with its learning-rate schedules, and gradient clipping."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxspeech.models.base import Params
from jaxspeech.training.recipe import TrainConfig


def noam_schedule(width: int, warmup_steps: int, base_rate: float = 1.0) -> optax.Schedule:
    """Vaswani et al. 2017, equation 3, by the number of updates so far: the first is step 1."""

    def rate(updates: Array) -> Array:
        step = updates + 1.0
        return base_rate * width**-0.5 * jnp.minimum(step**-0.5, step * warmup_steps**-1.5)

    return rate


def learning_rate(config: TrainConfig, updates: Array) -> Array:
    """The rate after `updates` steps: Noam's, or a linear warm-up halved at a fixed interval."""
    if config.noam_width:
        return noam_schedule(config.noam_width, config.warmup_steps, config.learning_rate)(updates)
    warmup = jnp.minimum((updates + 1) / (config.warmup_steps + 1), 1)
    return config.learning_rate * warmup * 0.5 ** (updates // config.halve_every)


def adamw(config: TrainConfig) -> optax.GradientTransformation:
    return optax.adamw(
        lambda updates: learning_rate(config, updates),
        *config.adam_betas,
        eps=config.adam_eps,
        weight_decay=config.weight_decay,
    )


def clip(config: TrainConfig, gradients: Params, norm: Array) -> Params:
    """Limits the gradients' global `norm`, and then each value."""
    if limit := config.max_grad_norm:
        gradients = optax.tree.scale(limit / jnp.maximum(norm, limit), gradients)
    if bound := config.max_grad_value:
        gradients = jax.tree.map(lambda gradient: gradient.clip(-bound, bound), gradients)
    return gradients
