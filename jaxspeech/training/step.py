"""The compiled part of training: the sharded state, and a donated step."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax
from jax.sharding import PartitionSpec

from jaxspeech.models.base import Params
from jaxspeech.models.task import Task
from jaxspeech.randomness import row_keys
from jaxspeech.training.layout import DATA, FSDP, ROWS, Layout, sharded_axis
from jaxspeech.training.optimizer import adamw, clip
from jaxspeech.training.recipe import TrainConfig

Batch = Mapping[str, Any]

_INIT, _TRAIN, _VALIDATE = range(3)  # Separate streams of the one seed.
_ALL = DATA, FSDP


class TrainState(NamedTuple):
    params: Params
    ema: Params
    optimizer: optax.OptState
    # The last gradient, never saved. Donating it gives the next one memory that is already mapped.
    gradients: Params


class Report(NamedTuple):
    """The same on every host."""

    loss: Array
    grad_norm: Array
    frames: Array
    stop: Array  # Whether any host asked to.


class Stepper:
    """Each device works on its own rows, so only weights, gradients and scalars travel."""

    def __init__(self, config: TrainConfig, task: Task, layout: Layout) -> None:
        self._config, self._task, self.layout = config, task, layout
        self._optimizer = adamw(config)
        shapes = jax.eval_shape(self._new_state, None)
        self._specs, shardings = (
            jax.tree.map(layout.spec_of, shapes.params),
            layout.shardings_of(shapes),
        )
        self.state_shapes = jax.tree.map(
            lambda leaf, where: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=where),
            shapes,
            shardings,
        )
        self._jit = functools.partial(jax.jit, out_shardings=shardings)
        self.compiled_step = jax.jit(
            self._step,
            donate_argnums=0,
            keep_unused=True,
            out_shardings=(shardings, layout.sharding()),
        )
        self.validation_sums = jax.jit(self._validation_sums)

    def new_state(self, params: Params | None = None) -> TrainState:
        """Made on the devices that keep it. `params` must be the same on every host."""
        return self._jit(self._new_state)(params)

    def calibrated(self, state: TrainState, batch: Batch) -> TrainState:
        """The state with its parameters, and their average, fitted to a batch."""
        if (calibrate := self._task.calibrate) is None:
            return state
        return self._jit(lambda old, batch: self._new_state(calibrate(old, batch)))(
            state.params, batch
        )

    def step(
        self, state: TrainState, batch: Batch, number: int, stop: bool = False
    ) -> tuple[TrainState, Report]:
        """Step `number`, counted from 1. If its gradient is not finite, nothing changes."""
        return self.compiled_step(state, batch, number, self._votes[stop])

    def step_arguments(self, batch_shapes: Batch) -> tuple[Any, ...]:
        """The shapes that `compiled_step` takes for a batch of those."""
        layout, shape = (
            self.layout,
            functools.partial(jax.ShapeDtypeStruct, sharding=self.layout.sharding(ROWS)),
        )
        batch = jax.tree.map(
            lambda x: shape((layout.rows(len(x)), *x.shape[1:]), x.dtype), batch_shapes
        )
        return self.state_shapes, batch, 1, shape((layout.mesh.size,), bool)

    @functools.cached_property
    def _votes(self) -> list[Array]:
        own = len(self.layout.mesh.local_devices)
        return [self.layout.place({"vote": np.full(own, vote)})["vote"] for vote in (False, True)]

    def _key(self, stream: int) -> Array:
        return jax.random.fold_in(jax.random.key(self._config.seed), stream)

    def _new_state(self, params: Params | None) -> TrainState:
        params = self._task.init(self._key(_INIT)) if params is None else params
        return TrainState(
            params, params, self._optimizer.init(params), optax.tree.zeros_like(params)
        )

    def _step(
        self, state: TrainState, batch: Batch, step: Array, votes: Array
    ) -> tuple[TrainState, Report]:
        loss, gradients = self._on_each_device(self._gradients, (PartitionSpec(), self._specs))(
            state.params, batch, jax.random.fold_in(self._key(_TRAIN), step)
        )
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
        report = Report(loss, norm, batch["lengths"].sum(), votes.any())
        return TrainState(params, ema, optimizer, gradients), report

    def _gradients(self, params: Params, batch: Batch, keys: Array) -> tuple[Array, Params]:
        task = self._task
        totals = lax.psum(task.counts(batch), _ALL).clip(1)

        def share_of_loss(params: Params, part: Batch, keys: Array) -> Array:
            return (task.losses(params, part, keys, True) * (task.counts(part) / totals)).sum()

        of_part = functools.partial(jax.value_and_grad(share_of_loss), params)
        loss, gradients = self._accumulate(of_part, batch, keys)

        def reduce(gradient: Array) -> Array:
            if self.layout.mesh.size == 1:  # XLA would copy it.
                return gradient
            if (axis := sharded_axis(gradient.shape, self.layout.fsdp)) is None:
                return lax.psum(gradient, _ALL)
            shard = lax.psum_scatter(gradient, FSDP, scatter_dimension=axis, tiled=True)
            return lax.psum(shard, DATA) if lax.axis_size(DATA) > 1 else shard

        return lax.psum(loss, _ALL), jax.tree.map(reduce, gradients)

    def _validation_sums(self, params: Params, batch: Batch, index: Array) -> Array:
        """`[2, terms]`: errors and counts, with the noise that batch `index` has every time."""

        def sums(params: Params, part: Batch, keys: Array) -> Array:
            counts = self._task.counts(part)
            return jnp.stack([self._task.losses(params, part, keys, False) * counts, counts])

        def run(params: Params, batch: Batch, keys: Array) -> Array:
            return lax.psum(self._accumulate(functools.partial(sums, params), batch, keys), _ALL)

        key = jax.random.fold_in(self._key(_VALIDATE), index)
        return self._on_each_device(run, PartitionSpec())(params, batch, key)

    def _on_each_device(self, function: Callable[..., Any], out_specs: Any) -> Callable[..., Any]:
        """Gives `function` whole parameters, one device's rows, and a key for each of those."""

        def whole(shard: Array, spec: PartitionSpec) -> Array:
            return lax.all_gather(shard, FSDP, axis=len(spec) - 1, tiled=True) if spec else shard

        def run(params: Params, batch: Batch, key: Array) -> Any:
            rows = len(batch["lengths"])
            keys = row_keys(key, rows, lax.axis_index(_ALL) * rows)
            return function(jax.tree.map(whole, params, self._specs), batch, keys)

        in_specs = self._specs, ROWS, PartitionSpec()
        return jax.shard_map(
            run, mesh=self.layout.mesh, in_specs=in_specs, out_specs=out_specs, check_vma=False
        )

    def _accumulate(self, function: Callable[..., Any], *rows: Any) -> Any:
        """The sum of `function` over the parts of the rows."""
        if (count := self.layout.accumulation) == 1:
            return function(*rows)
        parts = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), rows)
        function = jax.jit(function)  # So that it is traced only once.
        zeros = optax.tree.zeros_like(function.eval_shape(*jax.tree.map(lambda x: x[0], parts)))
        total, _ = lax.scan(
            lambda total, part: (optax.tree.add(total, function(*part)), None), zeros, parts
        )
        return total
