"""What a step costs, from shapes alone: arithmetic, memory and communication."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

from jaxspeech.buckets import round_up
from jaxspeech.models.base import aligned
from jaxspeech.models.task import Task
from jaxspeech.ops.backend import lowering_for
from jaxspeech.randomness import row_keys
from jaxspeech.training.layout import check_fsdp, sharded_axis
from jaxspeech.training.recipe import Recipe

# The makers' dense bfloat16 TFLOP/s for what JAX counts as one device, by the start of its kind.
_PEAKS = {
    "TPU v2": 23,
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v6 lite": 918,
    "NVIDIA A100": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H200": 989,
}
_STATE_COPIES = 5  # Weights, their average, Adam's two moments and the gradient.


def peak_tflops(device_kind: str) -> float | None:
    return next((peak for kind, peak in _PEAKS.items() if device_kind.startswith(kind)), None)


def count_flops(jaxpr: Any) -> int:
    """Of the products and convolutions. XLA's own count takes a loop's body only once."""
    total = 0
    for equation in jaxpr.eqns:
        name, params = equation.primitive.name, equation.params
        if name in ("dot_general", "conv_general_dilated"):
            left, right = (operand.aval.shape for operand in equation.invars)
            if name == "dot_general":
                terms = math.prod(left[axis] for axis in params["dimension_numbers"][0][0])
            else:
                terms = math.prod(right) // right[params["dimension_numbers"].rhs_spec[0]]
            total += 2 * terms * equation.outvars[0].aval.size
        inner = list(map(count_flops, jaxprs_in_params(params)))
        total += max(inner) if name == "cond" else sum(inner) * params.get("length", 1)
    return total


def _trace_gradient(task: Task, batch: Mapping[str, Any], rows: int) -> Any:
    """As an accelerator would take it, for that many rows like the batch's."""

    def loss(params: Any, batch: Any) -> Any:
        return task.losses(params, batch, row_keys(jax.random.key(0), rows), True).sum()

    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape[1:]), x.dtype), batch)
    with lowering_for("tpu"):
        return jax.jit(jax.grad(loss)).trace(task.model_type.param_shapes(task.config), shapes)


class Utilisation:
    """The seconds that a batch's arithmetic would take at the devices' peak, or 0 if unknown."""

    def __init__(self, task: Task, recipe: Recipe) -> None:
        each = recipe.mesh.peak_tflops or peak_tflops(jax.devices()[0].device_kind) or 0
        self._peak, self._seconds = each * 1e12 * jax.device_count(), dict[Any, float]()
        self._trace = functools.partial(_trace_gradient, task, rows=recipe.train.batch_size)

    def __call__(self, batch: Mapping[str, Any]) -> float:
        shapes = tuple(array.shape for array in batch.values())
        if self._peak and shapes not in self._seconds:
            self._seconds[shapes] = count_flops(self._trace(batch).jaxpr) / self._peak
        return self._seconds.get(shapes, 0.0)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """For one device and one step, at the largest batch. Sizes are in bytes."""

    rows: int
    state: int
    working: int  # Activations, the batch and, where the state is sharded, whole weights.
    flops: int
    collectives: dict[str, int]  # The whole arrays that each kind acts on.

    def describe(self) -> str:
        sent = ", ".join(f"{kind} {_size(size)}" for kind, size in self.collectives.items())
        facts = {
            "rows": str(self.rows),
            "memory": f"{_size(self.state + self.working)}: state {_size(self.state)}, "
            f"working about {_size(self.working)}",
            "arithmetic": f"{self.flops / 1e9:,.1f} GFLOP",
            "collectives": sent or "none",
        }
        return aligned(facts)


def estimate(task: Task, recipe: Recipe, devices: int) -> Estimate:
    """It needs neither the devices nor a corpus. Working memory is by this machine's compiler."""
    fsdp, parts = recipe.mesh.fsdp, recipe.train.accumulation
    check_fsdp(fsdp, devices)
    leaves = jax.tree.leaves(task.model_type.param_shapes(task.config))
    weights = sum(4 * leaf.size for leaf in leaves)
    shared = sum(4 * leaf.size for leaf in leaves if sharded_axis(leaf.shape, fsdp) is not None)
    own = weights - shared + shared // fsdp

    rows = round_up(recipe.train.batch_size, devices * parts) // devices
    traced = _trace_gradient(task, task.batch_shapes(recipe.batch_plan), rows // parts)
    memory = traced.lower().compile().memory_analysis()
    batch = parts * max(memory.argument_size_in_bytes - weights, 0)
    working = memory.temp_size_in_bytes + batch + 2 * shared + weights * (parts > 1)
    collectives = {
        "all-gather": shared,
        "reduce-scatter": shared,
        "all-reduce": own if devices > fsdp else (weights - shared) * (devices > 1),
    }
    collectives = {kind: size for kind, size in collectives.items() if size}
    return Estimate(
        rows, _STATE_COPIES * own, working, parts * count_flops(traced.jaxpr), collectives
    )


def _size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"
