"""Runs a compiled function on a host batch: bucketed in time, and spread over the local devices."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.buckets import bucket_length, resize


def run_batch(
    function: Callable[[Any, dict[str, Array]], Array],
    params: Any,
    sequences: Mapping[str, np.ndarray],
    items: Mapping[str, np.ndarray],
    lengths: np.ndarray,
) -> np.ndarray:
    """Calls `function(params, inputs)` and trims its `[batch, time, ...]` result.

    Args:
        function: Gets the padded `sequences`, `items` and `lengths` in one dict.
        params: Replicated on every device that is used.
        sequences: Arrays `[batch, time, ...]`.
        items: Arrays `[batch, ...]`.
        lengths: `[batch]`. Rows added to fill the devices have length 0.
    """
    batch, longest = len(lengths), int(lengths.max())
    rows_per_device = -(-batch // jax.local_device_count())
    devices = jax.local_devices()[: -(-batch // rows_per_device)]
    rows, time = rows_per_device * len(devices), bucket_length(longest)

    inputs = {name: resize(array, rows, time) for name, array in sequences.items()}
    inputs |= {name: resize(array, rows) for name, array in {**items, "lengths": lengths}.items()}
    mesh = Mesh(np.array(devices), ("batch",))
    result = function(
        jax.device_put(params, NamedSharding(mesh, PartitionSpec())),
        jax.device_put(inputs, NamedSharding(mesh, PartitionSpec("batch"))),
    )
    return np.asarray(result)[:batch, :longest].copy()
