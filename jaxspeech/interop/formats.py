"""Opens a file of weights by its content, whatever its name."""

import contextlib
import re
from pathlib import Path
from typing import Any, BinaryIO

import ml_dtypes  # noqa: F401  (teaches NumPy, and so safetensors, the name bfloat16)
import numpy as np
import safetensors.numpy
from numpy.lib import format as npy

from jaxspeech.errors import CheckpointError, InputError
from jaxspeech.interop import torch_file
from jaxspeech.interop.onnx_file import read_onnx
from jaxspeech.interop.pickles import unpickle
from jaxspeech.limits import check_tree


def read_weights_file(path: Path) -> Any:
    """What a torch, safetensors or Paddle file holds, with NumPy arrays for its tensors."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(64)
        file.seek(0)
        if not head:
            raise CheckpointError(f"{path} is empty. Copy or download it again.")
        if head.startswith(b"version https://git-lfs"):
            raise CheckpointError(f"{path} is only a Git LFS pointer. Run `git lfs pull` first.")
        if re.match(
            b"\x08[\x01-\x20]\x12.[ -~]", head, re.DOTALL
        ):  # ONNX's version, and then its producer.
            return read_onnx(path)
        # A safetensors file opens with its header's length, which can mimic the other signatures.
        is_safetensors = head[4:9] == b"\0\0\0\0{"
        if not (is_safetensors or head.startswith((b"PK\x03\x04", b"\x80"))):
            raise CheckpointError(
                f"{path} is not a checkpoint. Give a PyTorch, safetensors, Paddle or ONNX file."
            )
        try:
            if is_safetensors:
                return safetensors.numpy.load_file(path)
            return (
                torch_file.read_zip(file, size) if head[:1] == b"P" else _read_pickles(file, size)
            )
        except Exception as error:  # A damaged pickle can raise anything at all.
            raise CheckpointError(
                f"{path} is truncated, damaged or not a checkpoint "
                f"({_reason(error):.200}). Copy or download it again."
            ) from None


def _reason(error: Exception) -> str:
    """A key that was not found comes from the file, and may be too large to print."""
    return "it is inconsistent" if isinstance(error, LookupError) else str(error) or "it ends early"


def read_npy(path: Path) -> Any:
    """A `.npy` array of numbers or, as nested lists, one of pickled plain data."""
    with path.open("rb") as file, contextlib.suppress(Exception):  # As above.
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        if read_header(file)[2].hasobject:
            check_tree(objects := unpickle(file).objects)
            return objects
        return np.array(np.load(path, mmap_mode="r"))
    raise InputError(f"{path} is not a whole .npy file. Compute it again.")


def _read_pickles(file: BinaryIO, size: int) -> Any:
    first = unpickle(file)
    if isinstance(first, int) and first == torch_file.LEGACY_MAGIC:
        return torch_file.read_legacy(file, size)
    return first
