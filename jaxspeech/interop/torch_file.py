"""The two layouts that `torch.save` writes, read into NumPy arrays without PyTorch."""

import io
import math
import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

import ml_dtypes
import numpy as np

from jaxspeech.interop.pickles import Placeholder, sizes, unpickle
from jaxspeech.limits import check_claim

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


_DTYPES: dict[str, Any] = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "ShortStorage": np.int16,
    "CharStorage": np.int8,
    "ByteStorage": np.uint8,
    "BoolStorage": np.bool_,
    "ComplexFloatStorage": np.complex64,
    "ComplexDoubleStorage": np.complex128,
}


def read_zip(file: BinaryIO, file_size: int) -> Any:
    """Reads the zip layout, the default since PyTorch 1.6."""
    with zipfile.ZipFile(file) as archive:
        check_claim(sum(entry.file_size for entry in archive.infolist()), file_size)
        index = next((name for name in archive.namelist() if name.endswith("/data.pkl")), None)
        if index is None:
            raise ValueError("it is a zip archive, but not one that torch.save wrote")
        root = index.removesuffix("data.pkl")
        if f"{root}byteorder" in archive.namelist() and archive.read(f"{root}byteorder") == b"big":
            raise ValueError("it was saved on a big-endian machine")

        def storage(key: str, dtype: np.dtype, count: int) -> np.ndarray:
            return np.frombuffer(archive.read(f"{root}data/{key}"), dtype, count)

        return _read_tensors(io.BytesIO(archive.read(index)), storage, file_size)[0]


def read_legacy(file: BinaryIO, file_size: int) -> Any:
    """Reads the older layout from just after its magic number: pickles, then raw storages."""
    _protocol, system = unpickle(file), unpickle(file)
    if not system["little_endian"]:
        raise ValueError("it was saved on a big-endian machine")
    claimed = 0

    def storage(key: str, dtype: np.dtype, count: int) -> np.ndarray:
        nonlocal claimed
        claimed += count * dtype.itemsize
        if claimed > file_size:
            raise ValueError("it ends before its tensors do")
        return np.empty(count, dtype)

    content, storages = _read_tensors(file, storage, file_size)
    # The tensors are views of the storages, so filling these in completes them.
    for key in unpickle(file):
        target = storages.pop(key)
        count = int.from_bytes(file.read(8), "little")
        data = file.read(target.nbytes)
        if count != len(target) or len(data) != target.nbytes:
            raise ValueError("it ends before its tensors do")
        target[:] = np.frombuffer(data, target.dtype)
    if storages:
        raise ValueError("some of its tensors have no data")
    return content


def _read_tensors(
    file: BinaryIO, new_storage: Callable[[str, np.dtype, int], np.ndarray], file_size: int
) -> tuple[Any, dict[str, np.ndarray]]:
    storages: dict[str, np.ndarray] = {}

    def find_storage(reference: tuple[Any, ...]) -> Any:
        if reference[0] != "storage":
            return Placeholder()
        _, kind, key, _device, count, *_ = reference
        key, (count,) = str.__str__(key), sizes([count])
        if key not in storages:
            dtype = np.dtype(_DTYPES.get(kind.__name__, np.uint8))
            storages[key] = new_storage(key, dtype, count)
        return storages[key]

    def view(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray:
        size, (offset,), shape, strides = storage.itemsize, *map(sizes, ([offset], shape, strides))
        check_claim(math.prod(shape) * size, file_size)
        if 0 in shape:
            return np.empty(shape, storage.dtype)
        # This constructor, unlike as_strided, refuses a view that leaves its buffer.
        byte_strides = [stride * size for stride in strides]
        return np.ndarray(shape, storage.dtype, storage.view(np.uint8), offset * size, byte_strides)

    builders: dict[str, Callable[..., Any]] = {
        "torch._utils._rebuild_tensor": view,
        "torch._utils._rebuild_tensor_v2": view,
        "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
        "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
        "torch._tensor._rebuild_from_type_v2": lambda rebuild, _, args, __: rebuild(*args),
    }
    return unpickle(file, builders, find_storage, file_size), storages
