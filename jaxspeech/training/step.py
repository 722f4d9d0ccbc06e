"""The compiled part of training: the state, and a donated data-parallel step."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.buckets import resize, round_up
from jaxspeech.models.base import Params
from jaxspeech.randomness import row_keys
from jaxspeech.training.optimizer import adamw, clip
from jaxspeech.training.recipe import TrainConfig

Batch = Mapping[str, Any]
Loss = Callable[[Params, Batch, Array], Array]

_INIT, _TRAIN, _VALIDATE = range(3)  # Separate streams of the one seed.


class TrainState(NamedTuple):
    params: Params
    ema: Params
    optimizer: optax.OptState
    # The last gradient, never saved. Donating it gives the next one memory that is already mapped.
    gradients: Params


class Report(NamedTuple):
    loss: Array
    grad_norm: Array


class Stepper:
    """Compiled functions over a mesh of all devices. The state is replicated, batches are split."""

    def __init__(
        self,
        config: TrainConfig,
        init: Callable[[Array], Params],
        loss: Loss,
        validation_loss: Loss | None = None,
    ) -> None:
        self._config, self._init, self._optimizer = config, init, adamw(config)
        self._loss, self._held_out_loss = loss, validation_loss or loss
        self.mesh = Mesh(np.array(jax.devices()), ("data",))
        self._replicated = replicated = NamedSharding(self.mesh, PartitionSpec())
        self.new_state = jax.jit(self._new_state, out_shardings=replicated)
        self.step = jax.jit(
            self._step, donate_argnums=0, keep_unused=True, out_shardings=replicated
        )
        self.validation_loss = jax.jit(self._validation_loss)

    def place(self, batch: Mapping[str, np.ndarray]) -> Batch:
        """Splits a host batch over the devices, with empty rows added if it does not divide."""
        rows = round_up(len(batch["lengths"]), self.mesh.size)
        if rows > len(batch["lengths"]):
            batch = {name: resize(array, rows) for name, array in batch.items()}
        return jax.device_put(batch, NamedSharding(self.mesh, PartitionSpec("data")))

    def calibrated(
        self, state: TrainState, calibrate: Callable[[Params, Batch], Params], batch: Batch
    ) -> TrainState:
        """A new state with its parameters, and their average, fitted to a batch."""

        def run(state: TrainState, batch: Batch) -> TrainState:
            params = calibrate(state.params, batch)
            return state._replace(params=params, ema=params)

        return jax.jit(run, out_shardings=self._replicated)(state, batch)

    def _key(self, stream: int) -> Array:
        return jax.random.fold_in(jax.random.key(self._config.seed), stream)

    def _keys(self, stream: int, index: Array, batch: Batch) -> Array:
        return row_keys(jax.random.fold_in(self._key(stream), index), len(batch["lengths"]))

    def _new_state(self) -> TrainState:
        params = self._init(self._key(_INIT))
        return TrainState(
            params, params, self._optimizer.init(params), optax.tree.zeros_like(params)
        )

    def _step(self, state: TrainState, batch: Batch, step: Array) -> tuple[TrainState, Report]:
        """Step number `step`, counted from 1. If its gradient is not finite, nothing changes."""
        keys = self._keys(_TRAIN, step, batch)
        loss, gradients = jax.value_and_grad(self._loss)(state.params, batch, keys)
        norm = optax.tree.norm(gradients)

        def update(params: Params, ema: Params, optimizer: optax.OptState) -> tuple[Any, ...]:
            clipped = clip(self._config, gradients, norm)
            updates, optimizer = self._optimizer.update(clipped, optimizer, params)
            params = optax.apply_updates(params, updates)
            # A short memory at first, so that a short run's average forgets the random start.
            decay = jnp.minimum(self._config.ema_decay, step / (step + 9))
            return params, optax.incremental_update(params, ema, 1 - decay), optimizer

        finite = jnp.isfinite(loss) & jnp.isfinite(norm)
        params, ema, optimizer = lax.cond(
            finite, update, lambda *kept: kept, state.params, state.ema, state.optimizer
        )
        return TrainState(params, ema, optimizer, gradients), Report(loss, norm)

    def _validation_loss(self, params: Params, batch: Batch, index: Array) -> Array:
        """The loss with the noise of validation batch `index`, the same at every validation."""
        return self._held_out_loss(params, batch, self._keys(_VALIDATE, index, batch))
