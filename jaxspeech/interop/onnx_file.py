"""Reads the weights of an ONNX graph that PyTorch exported, by their names in the module."""

from pathlib import Path
from typing import Any

from jaxspeech.errors import CheckpointError
from jaxspeech.extras import require
from jaxspeech.limits import MOST_EXPANSION


def read_onnx(path: Path) -> dict[str, Any]:
    """`state_dict`, and `convolutions`: each one's stride and dilation by its weight's name.

    A constant that the exporter folded has lost its name. A convolution's gets it back from its
    bias, and any other is named `<operator>:<number>` after its reader.
    """
    onnx = require("onnx", "piper", f"Reading {path}")
    try:
        graph = onnx.load_model_from_string(path.read_bytes()).graph
        # Tensors in other files would let a model name any path.
        own = (each for each in graph.initializer if each.data_location == each.DEFAULT)
        stored = {each.name: onnx.numpy_helper.to_array(each) for each in own}
        tensors, convolutions = _named_by_use(graph, stored)
    except Exception as error:  # A damaged message can raise anything at all.
        raise CheckpointError(
            f"{path} is truncated, damaged or not an ONNX model ({error!s:.200}). "
            "Copy or download it again."
        ) from None
    if sum(x.nbytes for x in tensors.values()) > MOST_EXPANSION * path.stat().st_size:
        raise CheckpointError(f"{path} claims far more weights than it holds. Download it again.")
    return {"state_dict": tensors, "convolutions": convolutions}


def _named_by_use(graph: Any, stored: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    tensors, convolutions = dict[str, Any](), {}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in stored:  # One of two equal tensors.
            stored[node.output[0]] = stored[node.input[0]]
            continue
        is_conv = node.op_type in ("Conv", "ConvTranspose")
        for place, source in enumerate(node.input):
            if source not in stored:
                continue
            name = source if "." in source else f"{node.op_type}:{len(tensors)}"
            if is_conv and place == 1:
                if len(node.input) > 2 and node.input[2].endswith(".bias"):
                    name = f"{node.input[2].removesuffix('bias')}weight"
                sizes = {each.name: each.ints[0] for each in node.attribute if each.ints}
                convolutions[name] = sizes.get("strides", 1), sizes.get("dilations", 1)
            tensors[name] = stored[source]
    return tensors, convolutions
