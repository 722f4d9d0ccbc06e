"""Classifier-free guidance (Ho and Salimans 2022, arXiv:2207.12598), in one batched call."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.sampling.driver import Denoiser, StagedDenoiser, as_staged


def paired(conditional: Any, unconditional: Any) -> Any:
    """Two pytrees of `[batch, ...]` to one of `[2 * batch, ...]`: a guided denoiser's condition."""
    # Neighbouring rows, so that a sharded batch keeps both of an item's branches on its device.
    return jax.tree.map(
        lambda *both: jnp.stack(both, axis=1).reshape(-1, *both[0].shape[1:]),
        conditional,
        unconditional,
    )


def guided(denoiser: Denoiser, scale: ArrayLike) -> StagedDenoiser:
    """Predicts `unconditional + scale * (conditional - unconditional)` from a `paired` condition.

    The scale is one number or `[batch]`. At 1 the prediction is the conditional one.
    """
    staged = as_staged(denoiser)

    def predict(x: Array, time: Any, condition: Any) -> Array:
        both = staged.predict(paired(x, x), paired(time, time), condition).astype(jnp.float32)
        conditional, unconditional = jnp.unstack(both.reshape(len(x), 2, *x.shape[1:]), axis=1)
        per_item = jnp.reshape(scale, (-1,) + (1,) * (x.ndim - 1))
        return unconditional + per_item * (conditional - unconditional)

    return StagedDenoiser(staged.embed_time, predict)
