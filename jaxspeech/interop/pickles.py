"""Unpickling that runs nothing from the file.

A pickle acts only through the names that it imports. Here a few names get small builders of plain
data, and every other name gets an inert placeholder. What it may allocate and nest is metered.
"""

import collections
import math
import os
import pickle
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO

import numpy as np

from jaxspeech.limits import MOST_EXPANSION, MOST_NESTING, check_claim, check_tree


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
        self.code, self.order = code, ""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = state[1]

    def numeric(self) -> np.dtype | None:
        text = "".join([self.order, self.code])
        return np.dtype(text) if re.fullmatch(r"[<>|=]?[biuf][0-9]{1,2}", text) else None


def sizes(numbers: Any) -> tuple[int, ...]:
    """A shape or strides. Arithmetic on anything else from a file could allocate without bound."""
    if len(numbers) > 64 or not all(type(n) is int and 0 <= n < 1 << 48 for n in numbers):
        raise ValueError("an array has an impossible size")
    return tuple(numbers)


class _Array(np.ndarray):
    """A NumPy array that takes only numbers from the file. Any other kind stays empty."""

    objects: Any = None  # What an array of objects holds, as nested lists.

    def __setstate__(self, state: Any) -> None:
        _, shape, described, fortran_order, data = state
        shape = sizes(shape)
        if (dtype := described.numeric()) is None:
            self.objects = _nested(data, shape) if isinstance(data, list) else None
            return
        if isinstance(data, str):  # Python 2 has one type for text and bytes.
            data = data.encode(errors="surrogateescape")
        if math.prod(shape) * dtype.itemsize != len(data):
            raise ValueError(f"an array of shape {shape} holds {len(data)} bytes")
        checked: Any = 1, shape, dtype, bool(fortran_order), bytes(data)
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
    return np.frombuffer(data, dtype).reshape(sizes(shape), order=order)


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


_STEP_BYTES, _CLASS_BYTES = 100, 2000  # About the most that one instruction or one name takes.
_LEAST_BUDGET = 1 << 28
_CALLS = pickle.REDUCE + pickle.BUILD + pickle.NEWOBJ + pickle.NEWOBJ_EX + pickle.OBJ + pickle.INST
_TUPLES = pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3 + pickle.FROZENSET
_MOST_IN_A_TUPLE = 1 << 16


def _metered(code: int, load: Callable[[Any], None]) -> Callable[[Any], None]:
    def run(self: Any) -> None:
        load(self)
        self.spend(_STEP_BYTES + (_bytes_of(self.stack[-1]) if code in _CALLS else 0))
        if code in _TUPLES:
            self.weigh(self.stack[-1])

    return run


def _bytes_of(value: Any) -> int:
    return value.nbytes if isinstance(value, np.ndarray) else sys.getsizeof(value)


# The pure-Python unpickler: the C one allocates whatever memo size a damaged file asks for.
class _Unpickler(pickle._Unpickler):
    def __init__(self, file: BinaryIO, builders: Mapping[str, Any], file_size: int) -> None:
        super().__init__(file, encoding="utf-8", errors="surrogateescape")
        self._builders, self._size, self._weights = builders, file_size, dict[int, Any]()
        self._budget = max(MOST_EXPANSION * file_size, _LEAST_BUDGET)

    def find_class(self, module: str, name: str) -> Any:
        self.spend(_CLASS_BYTES + len(module) + len(name))
        # Each answer is a new object, because a pickle may go on to set attributes on it.
        if (builder := self._builders.get(f"{module}.{name}")) is not None:
            return lambda *args: builder(*args)
        return type(name, (Placeholder,), {})

    def spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise ValueError(f"it claims far more memory than its {self._size:,} bytes can fill")

    def weigh(self, value: Any) -> None:
        """Hashing a tuple follows it all the way down, and nothing stops that in time."""
        parts = [self._weights.get(id(each), (1, 0, None)) for each in value]
        count, depth = (
            1 + sum(part[0] for part in parts),
            1 + max((part[1] for part in parts), default=0),
        )
        if depth > MOST_NESTING or (depth > 1 and count > _MOST_IN_A_TUPLE + len(value)):
            raise ValueError("it nests tuples too deeply")
        self._weights[id(value)] = count, depth, value  # Kept alive, so that its id stays its own.

    def _load_bytearray(self: Any) -> None:
        """The usual way allocates the stated length first."""
        length = int.from_bytes(self.read(8), "little")
        self.spend(length)
        self.append(bytearray(self.read(length)))

    dispatch = {  # noqa: RUF012
        code: _metered(code, load)
        for code, load in (
            pickle._Unpickler.dispatch | {pickle.BYTEARRAY8[0]: _load_bytearray}
        ).items()
    }


def unpickle(
    file: BinaryIO,
    builders: Mapping[str, Callable[..., Any]] | None = None,
    persistent_load: Callable[[Any], Any] | None = None,
    file_size: int | None = None,
) -> Any:
    """Reads one pickle of plain data and NumPy arrays, with extra `builders` by dotted name.

    `file_size` is that of the whole checkpoint, where the pickle is only a part of it.
    """
    size = os.fstat(file.fileno()).st_size if file_size is None else file_size
    unpickler = _Unpickler(file, {**_BUILDERS, **(builders or {})}, size)
    if persistent_load:
        unpickler.persistent_load = persistent_load  # type: ignore[method-assign, assignment]
    content = unpickler.load()
    check_claim(check_tree(content), size)
    return content
