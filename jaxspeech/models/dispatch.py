"""Runs a compiled function on a host batch: bucketed in time, and spread over the local devices."""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.buckets import bucket_length, resize, round_up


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
        rows_per_device = -(-batch // jax.local_device_count())
        devices = jax.local_devices()[: -(-batch // rows_per_device)]
        rows, time = rows_per_device * len(devices), round_up(bucket_length(longest), multiple)
        mesh = Mesh(np.array(devices), ("batch",))

        inputs = {name: resize(array, rows, time) for name, array in sequences.items()}
        inputs |= {
            name: resize(array, rows) for name, array in {**items, "lengths": lengths}.items()
        }
        placed = jax.device_put(inputs, NamedSharding(mesh, PartitionSpec("batch")))
        results = jax.device_get(function(self._weights(params, mesh), placed))
        return jax.tree.map(lambda result: result[:batch, :longest].copy(), results)

    def _weights(self, params: Any, mesh: Mesh) -> Any:
        # Users edit parameter trees in place. JAX arrays cannot change, so identity shows an edit.
        leaves = jax.tree.leaves(params)
        unchanged = all(map(operator.is_, leaves, self._source))
        if not (mesh == self._mesh and unchanged and all(isinstance(x, Array) for x in leaves)):
            self._staged = self._stage(jax.device_put(params, NamedSharding(mesh, PartitionSpec())))
            self._source, self._mesh = leaves, mesh
        return self._staged
