"""Runs a compiled function on a host batch: bucketed in time, and spread over the local devices."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.buckets import bucket_length, resize, round_up


def _mesh_for(batch: int) -> Mesh:
    """As few local devices as take the batch in the shortest time."""
    rows_per_device = -(-batch // jax.local_device_count())
    return Mesh(np.array(jax.local_devices()[: -(-batch // rows_per_device)]), ("batch",))


def place(arrays: Any, batch: int) -> Any:
    """Spreads a pytree of `[batch, ...]` over the devices, with rows of zeros to fill them."""
    mesh = _mesh_for(batch)
    filled = jax.tree.map(lambda array: resize(array, round_up(batch, mesh.size)), arrays)
    return jax.device_put(filled, NamedSharding(mesh, PartitionSpec("batch")))


class Dispatcher:
    """Keeps one model's weights staged on the devices between calls."""

    def __init__(self, stage: Callable[[Any], Any]) -> None:
        """`stage` does whatever work depends on the parameters alone."""
        self._stage = stage
        self._source: list[Any] = []
        self._mesh: Mesh | None = None
        self._staged: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A copied or pickled model starts without what is staged on these devices."""
        return Dispatcher, (self._stage,)

    def run(
        self,
        function: Callable[[Any, dict[str, Array]], Any],
        params: Any,
        sequences: Mapping[str, np.ndarray],
        items: Mapping[str, np.ndarray],
        lengths: np.ndarray,
        multiple: int = 1,
    ) -> Any:
        """Calls `function(stage(params), inputs)` and trims its `[batch, time, ...]` results.

        Args:
            function: Gets the padded `sequences`, `items` and `lengths` in one dict.
            params: Replicated on every device that is used.
            sequences: Arrays `[batch, time, ...]`.
            items: Arrays `[batch, ...]`.
            lengths: `[batch]`. Rows added to fill the devices have length 0.
            multiple: The padded length is a multiple of this.
        """
        batch, longest = len(lengths), int(lengths.max())
        time = round_up(bucket_length(longest), multiple)
        inputs = {name: resize(array, batch, time) for name, array in sequences.items()}
        placed = place({**inputs, **items, "lengths": lengths}, batch)
        results = jax.device_get(function(self.weights(params, batch), placed))
        return jax.tree.map(lambda result: result[:batch, :longest].copy(), results)

    def weights(self, params: Any, batch: int) -> Any:
        """`stage(params)`, on the devices that `place` puts such a batch on."""
        # Users edit parameter trees in place. JAX arrays cannot change, so identity shows an edit.
        leaves, mesh = jax.tree.leaves(params), _mesh_for(batch)
        unchanged = all(map(operator.is_, leaves, self._source))
        if not (mesh == self._mesh and unchanged and all(isinstance(x, Array) for x in leaves)):
            self._staged = self._stage(jax.device_put(params, NamedSharding(mesh, PartitionSpec())))
            self._source, self._mesh = leaves, mesh
        return self._staged
