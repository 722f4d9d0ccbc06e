"""Moves tensors into a parameter tree by a table, or back, and accounts for every one of them."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from flax import traverse_util

from jaxspeech.errors import CheckpointError, some_of


@dataclasses.dataclass(frozen=True)
class Layout:
    """How upstream stores one of our arrays."""

    reversed_axes: bool = False
    unit_axes: int = 0  # Trailing axes of size 1 that only upstream has.
    leading_unit_axes: int = 0

    def stored_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        core = shape[::-1] if self.reversed_axes else shape
        return (1,) * self.leading_unit_axes + core + (1,) * self.unit_axes

    def to_ours(self, stored: np.ndarray) -> np.ndarray:
        array = stored.reshape(stored.shape[self.leading_unit_axes : stored.ndim - self.unit_axes])
        return array.T if self.reversed_axes else array

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        stored = array.T if self.reversed_axes else array
        return np.array(stored, order="C").reshape(self.stored_shape(array.shape))


SAME = Layout()
TRANSPOSED = Layout(reversed_axes=True)  # Linear [out, in] and Conv1d [out, in, width]
POINTWISE = Layout(reversed_axes=True, unit_axes=1)  # Conv1d [out, in, 1], our Dense


@dataclasses.dataclass(frozen=True)
class Key:
    stored: str
    ours: str  # A path in the parameter tree, joined by slashes.
    layout: Layout = SAME
    layer: int | None = None  # Its place on the first axis, where we stack layers.


def layer_keys(
    stored: str, ours: str, layout: Layout = TRANSPOSED, layer: int | None = None
) -> Iterator[Key]:
    """The rows for a layer's weight and bias."""
    yield Key(f"{stored}.weight", f"{ours}/kernel", layout, layer)
    yield Key(f"{stored}.bias", f"{ours}/bias", SAME, layer)


def fill_params(
    tensors: Mapping[str, np.ndarray],
    table: Sequence[Key],
    shapes: Any,
    source: object,
    ignorable: Collection[str] = (),
) -> dict[str, Any]:
    """Builds the tree that `shapes` describes. A missing or unexplained tensor is an error."""
    if missing := [key.stored for key in table if key.stored not in tensors]:
        raise missing_tensors(source, missing)
    if unknown := sorted(tensors.keys() - {key.stored for key in table} - set(ignorable)):
        raise CheckpointError(
            f"{source} holds tensors that this model has no place for: {some_of(unknown, 5)}. "
            "It comes from a modified network, or its config belongs to another model."
        )
    expected = traverse_util.flatten_dict(shapes, sep="/")
    parts: dict[str, dict[int | None, np.ndarray]] = {name: {} for name in expected}
    for key in table:
        tensor, shape = tensors[key.stored], expected[key.ours].shape
        shape = key.layout.stored_shape(shape if key.layer is None else shape[1:])
        if tensor.shape != shape:
            raise CheckpointError(
                f"{source}: {key.stored} has shape {list(tensor.shape)}, "
                f"but the rest of the model calls for {list(shape)}."
            )
        if tensor.dtype != np.float32 or not np.isfinite(tensor).all():
            raise CheckpointError(
                f"{source}: {key.stored} holds NaN, infinite or quantised values. "
                "Use an earlier or unquantised checkpoint."
            )
        parts[key.ours][key.layer] = key.layout.to_ours(tensor)
    params = {
        name: part[None] if None in part else np.stack([part[i] for i in range(len(part))])
        for name, part in parts.items()
    }
    return traverse_util.unflatten_dict(params, sep="/")


def drain_params(params: Any, table: Iterable[Key]) -> dict[str, np.ndarray]:
    """The inverse of `fill_params`. A `gain` that the table lacks is folded into its kernel."""
    flat = {name: np.asarray(x) for name, x in traverse_util.flatten_dict(params, sep="/").items()}
    table = list(table)
    for name in flat.keys() - {key.ours for key in table}:
        if not name.endswith("/gain"):
            raise CheckpointError(f"Upstream's network has no place for this model's {name}.")
        kernel, gain = f"{name.removesuffix('gain')}kernel", flat[name]
        inputs = tuple(range(gain.ndim - 1, flat[kernel].ndim - 1))
        scale = np.expand_dims(gain, inputs) / norm_over(flat[kernel], inputs).clip(1e-12)
        flat[kernel] = flat[kernel] * scale.astype(np.float32)
    return {
        key.stored: key.layout.to_stored(flat[key.ours][... if key.layer is None else key.layer])
        for key in table
    }


def norm_over(weight: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """In float64, with those axes kept at size 1."""
    return np.sqrt(np.square(weight, dtype=np.float64).sum(axes, keepdims=True))


def missing_tensors(source: object, names: Sequence[str]) -> CheckpointError:
    return CheckpointError(
        f"{source} is missing the tensors {some_of(names, 5)}. Use a complete checkpoint."
    )
