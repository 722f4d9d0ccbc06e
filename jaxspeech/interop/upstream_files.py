"""Writes what another project loads: a checkpoint, and the text files beside it."""

import dataclasses
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.extras import require
from jaxspeech.interop.checkpoint import Tensors
from jaxspeech.interop.key_table import norm_over

PADDLE_SUFFIX = ".pdparams"


@dataclasses.dataclass(frozen=True)
class UpstreamFiles:
    checkpoint: str  # The file's name, whose suffix chooses between Paddle and PyTorch.
    content: Mapping[str, Any]  # Plain values and NumPy arrays.
    beside: Mapping[str, bytes] = dataclasses.field(default_factory=dict)

    def write(self, folder: Path) -> Path:
        """Returns the checkpoint's path."""
        path = folder / self.checkpoint
        (_write_paddle if path.suffix == PADDLE_SUFFIX else _write_torch)(path, self.content)
        for name, content in self.beside.items():
            (folder / name).write_bytes(content)
        return path


def _write_torch(path: Path, content: Mapping[str, Any]) -> None:
    torch = require("torch", "torch", "Writing a PyTorch checkpoint")

    def with_tensors(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: with_tensors(each) for name, each in value.items()}
        return torch.from_numpy(value) if isinstance(value, np.ndarray) else value

    with path.open("wb") as file:  # Given a path, torch reports a full disk as a RuntimeError.
        torch.save(with_tensors(content), file)


def _write_paddle(path: Path, content: Mapping[str, Any]) -> None:
    names = {"StructuredToParameterName@@": {name: name for name in content}}
    pickled = pickle.dumps({**content, **names}, protocol=2)
    # The Paddles that run Parakeet need NumPy 1, which knows only this module's old name.
    path.write_bytes(pickled.replace(b"cnumpy._core.multiarray\n", b"cnumpy.core.multiarray\n", 1))


def with_weight_norm(tensors: Tensors, layers: str) -> Tensors:
    """Spells the weights of the layers that the pattern matches as PyTorch's `weight_norm` does."""
    spelt = {}
    for name, tensor in tensors.items():
        if re.fullmatch(rf"(?:{layers})\.weight", name):
            spelt[f"{name}_g"], spelt[f"{name}_v"] = gain_and_direction(tensor, 0)
        else:
            spelt[name] = tensor
    return spelt


def gain_and_direction(weight: np.ndarray, output_axis: int) -> tuple[np.ndarray, np.ndarray]:
    gain = norm_over(weight, tuple(set(range(weight.ndim)) - {output_axis})).astype(np.float32)
    # A row of zeros has no direction, and upstream would divide by its norm.
    return gain, np.where(gain > 0, weight, np.float32(1))
