"""Traces JAX functions to ONNX graphs, and checks each graph in ONNX Runtime."""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxspeech.errors import UserError
from jaxspeech.extras import require
from jaxspeech.ops.backend import lowering_for

OPSET = 16
_NEWEST_JAX = 0, 11  # That jax2onnx works with.


@dataclasses.dataclass(frozen=True)
class Input:
    example: np.ndarray
    dynamic: Mapping[int, str] = dataclasses.field(default_factory=dict)  # Axes, with their names.

    def traced(self) -> Any:
        shape = [self.dynamic.get(axis, size) for axis, size in enumerate(self.example.shape)]
        return _Shaped(tuple(shape), self.example.dtype)


@dataclasses.dataclass(frozen=True)
class _Shaped:
    shape: tuple[int | str, ...]
    dtype: np.dtype


@dataclasses.dataclass(frozen=True)
class Graph:
    function: Callable[..., Any]  # Of `inputs`, in their order.
    inputs: Mapping[str, Input]
    output: str
    expected: np.ndarray  # What JAX gives for the examples, by the way that users call it.

    def write(self, path: Path) -> None:
        """Dynamic axes are traced as symbols, so no example's length gets into the graph."""
        to_onnx = require_converter().to_onnx
        with lowering_for("onnx"), jax.enable_x64():  # Only for inputs of int64.
            model = to_onnx(
                self.function,
                [each.traced() for each in self.inputs.values()],
                model_name=path.stem,
                opset=OPSET,
                input_names=list(self.inputs),
                output_names=[self.output],
                return_mode="ir",
            )
        # ONNX Runtime would warn of every constant that is left over in a loop's body.
        passes = require("onnx_ir.passes.common", "onnx", "Exporting to ONNX")
        passes.LiftSubgraphInitializersToMainGraphPass()(model)
        passes.RemoveUnusedNodesPass()(model)
        require("onnx_ir", "onnx", "Exporting to ONNX").save(model, path)

    def run(self, path: Path) -> np.ndarray:
        """The written graph's output for the examples."""
        runtime = require("onnxruntime", "onnx", "Checking an ONNX graph")
        session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
        return session.run(None, {name: each.example for name, each in self.inputs.items()})[0]


def require_converter() -> Any:
    version = jax.__version__
    if tuple(map(int, version.split(".")[:2])) > _NEWEST_JAX:
        raise UserError(
            f"The ONNX converter does not work with jax {version}. In a clone of jaxspeech, this "
            'installs one that it works with: pip install ".[onnx]"'
        )
    return require("jax2onnx", "onnx", "Exporting to ONNX")
