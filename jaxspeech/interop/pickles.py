"""Unpickling that runs nothing from the file.

A pickle acts only through the names that it imports. Here a few names get small builders of plain
data, and every other name gets an inert placeholder.
"""

import collections
import math
import pickle
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np


class Placeholder:
    """Stands for any object of a class that we do not know, and swallows what it is given."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _ignore(self, *args: Any) -> None:
        pass

    def __call__(self, *args: Any, **kwargs: Any) -> "Placeholder":
        return Placeholder()

    __setstate__ = __setitem__ = append = extend = add = _ignore


class _DType:
    """A NumPy dtype, kept as text so that the file never sets a real one's internals."""

    def __init__(self, code: str, *flags: Any) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code

    def numeric(self) -> np.dtype | None:
        return np.dtype(self.code) if self.code.lstrip("<>|=")[:1] in "biuf" else None


class _Array(np.ndarray):
    """A NumPy array that takes only numbers from the file. Any other kind stays empty."""

    objects: Any = None  # What an array of objects holds, as nested lists.

    def __setstate__(self, state: Any) -> None:
        _, shape, described, fortran_order, data = state
        if (dtype := described.numeric()) is None:
            self.objects = _nested(data, shape) if isinstance(data, list) else None
            return
        if isinstance(data, str):  # Python 2 has one type for text and bytes.
            data = data.encode(errors="surrogateescape")
        if math.prod(shape) * dtype.itemsize != len(data):
            raise ValueError(f"an array of shape {shape} holds {len(data)} bytes")
        checked: Any = 1, tuple(shape), dtype, bool(fortran_order), bytes(data)
        super().__setstate__(checked)


def _nested(items: list[Any], shape: tuple[int, ...]) -> Any:
    if math.prod(shape) != len(items) or not items:
        return None
    if len(shape) < 2:
        return items if shape else items[0]
    size = len(items) // shape[0]
    return [_nested(items[i : i + size], shape[1:]) for i in range(0, len(items), size)]


def _array_from_buffer(data: bytes, described: _DType, shape: Any, order: Any) -> Any:
    if (dtype := described.numeric()) is None:
        return Placeholder()
    return np.frombuffer(data, dtype).reshape(shape, order=order)


def _scalar(described: _DType, data: bytes) -> Any:
    value = _array_from_buffer(data, described, (), "C")
    return value.item() if isinstance(value, np.ndarray) else value


_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "_codecs.encode": lambda text, _: str.encode(text, "latin-1"),
    "__builtin__.bytes": lambda: b"",
    "numpy.dtype": _DType,
    **{f"numpy.{core}.multiarray._reconstruct": lambda *_: _Array(0) for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _array_from_buffer for core in ("core", "_core")},
}


# The pure-Python unpickler: the C one allocates whatever memo size a damaged file asks for.
class _Unpickler(pickle._Unpickler):
    builders: Mapping[str, Callable[..., Any]]

    def find_class(self, module: str, name: str) -> Any:
        # Each answer is a new object, because a pickle may go on to set attributes on it.
        if (builder := self.builders.get(f"{module}.{name}")) is not None:
            return lambda *args: builder(*args)
        return type(name, (Placeholder,), {})


def unpickle(
    file: BinaryIO,
    builders: Mapping[str, Callable[..., Any]] | None = None,
    persistent_load: Callable[[Any], Any] | None = None,
) -> Any:
    """Reads one pickle of plain data and NumPy arrays, with extra `builders` by dotted name."""
    unpickler = _Unpickler(file, encoding="utf-8", errors="surrogateescape")
    unpickler.builders = {**_BUILDERS, **(builders or {})}
    if persistent_load:
        unpickler.persistent_load = persistent_load  # type: ignore[method-assign, assignment]
    return unpickler.load()
