"""Host-side checks of what users pass to `generate`. Under `jit`, JAX would clamp silently."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxspeech.buckets import resize
from jaxspeech.errors import InputError, some_of, suggest

Speaker = str | int | Mapping[Any, float] | Sequence[Any] | np.ndarray | None
"""A name, a 0-based row or a mix `{name: weight}`: one for the batch, or one per item."""


def options_of(
    method: Callable[..., Any], family: str, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The options that are set, once it is clear that the family's `method` takes them all."""
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := given.keys() - inspect.signature(method).parameters.keys():
        raise InputError(f"A {family} model takes no {some_of(sorted(foreign))}. Leave that out.")
    return given


def float_array(name: str, value: Any, **axes: int | None) -> np.ndarray:
    """`value` as float32, with the named axes at the given sizes (None: any but zero)."""
    wanted = ", ".join(axis if size is None else f"{axis}={size}" for axis, size in axes.items())
    if value is None:
        raise InputError(f"{name} is missing. Pass an array of shape [{wanted}].")
    try:
        with np.errstate(over="ignore"):  # What overflows is reported as infinite.
            array = np.asarray(value).astype(np.float32, casting="same_kind", copy=False)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers, shaped [{wanted}].") from None
    sizes = zip(array.shape, axes.values(), strict=False)
    if array.ndim != len(axes) or not all(got and want in (None, got) for got, want in sizes):
        raise InputError(f"{name} has shape {list(array.shape)}, but must be [{wanted}].")
    return array


def check_finite(name: str, array: np.ndarray) -> np.ndarray:
    if not (finite := np.isfinite(array)).all():
        where = np.argwhere(~finite)[0].tolist()
        raise InputError(f"{name} holds NaN or infinite values, first at {where}. Remove them.")
    return array


def sequence(name: str, value: Any, lengths: np.ndarray, **axes: int | None) -> np.ndarray:
    """A checked `[batch, time, ...]` input, zero beyond each length whatever stood there."""
    array = float_array(name, value, **axes)
    if lengths.min() < array.shape[1]:
        array = np.stack([resize(row[:n], len(row)) for row, n in zip(array, lengths, strict=True)])
    return check_finite(name, array)


def per_item(name: str, value: Any, batch: int) -> np.ndarray:
    """One finite number or one per item, as float32 `[batch]`."""
    values = [value] * batch if np.ndim(value) == 0 else value
    return check_finite(name, float_array(name, values, batch=batch))


def scale(name: str, value: Any, default: float, batch: int) -> np.ndarray:
    """`per_item` for a factor, which None leaves at its default."""
    factors = per_item(name, default if value is None else value, batch)
    if factors.min() < 0:
        raise InputError(f"{name} must not be negative.")
    return factors


def whole_numbers(name: str, value: Any, batch: int, lowest: int, highest: int) -> np.ndarray:
    """One integer or one per item, each within bounds, as `[batch]`."""
    array = np.asarray(value)
    if array.dtype.kind not in "iu" or array.shape not in ((), (batch,)):
        raise InputError(
            f"{name} must be a whole number, or one for each of the {batch} items, "
            f"not {value!r:.80}."
        )
    if array.min() < lowest or array.max() > highest:
        raise InputError(f"{name} must be from {lowest} to {highest}, not {array.tolist()}.")
    return np.broadcast_to(array, (batch,))


def whole_number(name: str, value: Any, lowest: int, highest: int) -> int:
    if np.ndim(value):
        raise InputError(f"{name} must be one whole number, not {value!r:.80}.")
    return int(whole_numbers(name, value, 1, lowest, highest)[0])


def item_lengths(lengths: Any, batch: int, time: int, name: str = "lengths") -> np.ndarray:
    given = time if lengths is None else lengths
    return whole_numbers(name, given, batch, 1, time).astype(np.int32)


def texts(value: Any) -> list[str]:
    """One string or several, as a list."""
    given = value.tolist() if isinstance(value, np.ndarray) else value
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if not (listed and all(isinstance(text, str) for text in listed)):
        raise InputError(f"text must be a string or a list of strings, not {value!r:.60}.")
    return listed


def token_ids(name: str, value: Any, lengths: Any, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`[batch, tokens]` ids below `count`, zero beyond each length, and those lengths."""
    try:
        ids = np.asarray(value)
    except ValueError:
        raise InputError(
            f"The rows of {name} differ in length. Pad them, and pass `lengths`."
        ) from None
    if ids.ndim != 2 or not ids.size or ids.dtype.kind not in "iu":
        raise InputError(
            f"{name} must be whole numbers of shape [batch, tokens], "
            f"not {ids.dtype.name} of shape {list(ids.shape)}."
        )
    lengths = item_lengths(lengths, *ids.shape)
    ids = np.where(np.arange(ids.shape[1]) < lengths[:, None], ids, 0)
    if (unknown := ids[(ids < 0) | (ids >= count)]).size:
        raise InputError(
            f"{name} holds the id {unknown[0]}, but this model has ids 0 to {count - 1}."
        )
    return ids.astype(np.int32), lengths


def seed_rows(seed: Any, batch: int) -> np.ndarray:
    """`[batch, 2]` pairs of seed and row. An item with its own seed draws as it would alone."""
    seeds = whole_numbers("seed", 0 if seed is None else seed, batch, 0, 2**32 - 1)
    rows = np.arange(batch) if np.ndim(seed) == 0 else np.zeros(batch)
    return np.stack([seeds, rows], axis=1).astype(np.uint32)


def speaker_weights(speaker: Speaker, names: Sequence[str], batch: int) -> np.ndarray:
    """`[batch, speakers]`: each item's weight on each row of the speaker table."""
    if speaker is None:
        if len(names) > 1:
            raise InputError(f"This model has several speakers. Choose one of: {some_of(names)}.")
        speaker = 0
    if hasattr(speaker, "tolist"):
        speaker = speaker.tolist()
    choices = speaker if isinstance(speaker, list | tuple) else [speaker] * batch
    if len(choices) != batch:
        raise InputError(f"speaker has {len(choices)} entries, but the batch has {batch} items.")
    weights = np.zeros((batch, len(names)), np.float32)
    for item, choice in zip(weights, choices, strict=True):
        mix = choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]
        for name, weight in mix:
            item[_speaker_row(name, names)] += per_item(f"the weight of speaker {name}", weight, 1)[
                0
            ]
        if not item.any():
            raise InputError("The speaker mix is empty. Give some speaker a weight other than 0.")
    return weights


def _speaker_row(speaker: Any, names: Sequence[str]) -> int:
    if isinstance(speaker, str):
        if speaker not in names:
            raise InputError(f"Unknown speaker {speaker!r}. {suggest(speaker, names)}")
        return names.index(speaker)
    is_row = isinstance(speaker, numbers.Integral) and not isinstance(speaker, bool)
    if not is_row or speaker not in range(len(names)):
        raise InputError(
            f"Unknown speaker {speaker!r}. Give a row from 0 to {len(names) - 1}, "
            f"or a name: {some_of(map(repr, names))}."
        )
    return int(speaker)
