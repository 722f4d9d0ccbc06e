"""Which back end the operations shape themselves for."""

import os

import jax

lowering_for = jax.make_user_context(default_value=None)
"""`with lowering_for("tpu"):` traces what that platform would run, on any machine."""

pallas_kernels = jax.make_user_context(default_value=os.environ.get("JAXSPEECH_PALLAS") == "1")
"""`with pallas_kernels(True):` opts in to kernels that have not yet run on their hardware."""


def platform() -> str:
    """`cpu`, `gpu`, `tpu`, or `onnx` while a graph is exported."""
    return lowering_for.value or jax.default_backend()


def is_cpu() -> bool:
    return platform() == "cpu"
