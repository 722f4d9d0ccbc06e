"""Finds the weights in a training checkpoint, and gives them one spelling."""

import dataclasses
import functools
import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.errors import CheckpointError
from jaxspeech.interop.formats import read_weights_file
from jaxspeech.interop.key_table import missing_tensors, norm_over

log = logging.getLogger(__name__)

Tensors = dict[str, np.ndarray]

# Where trainers keep their weights, in order of preference: averaged weights sound better.
_WEIGHT_SETS = (
    "ema_model_state_dict",
    "ema_state_dict",
    "state_dict_ema",
    "ema_model",
    "model_ema",
    "ema",
    "model",
    "model_state_dict",
    "state_dict",
    "generator",
    "diff_model",
)
_MAX_NESTING = 3
_WRAPPERS = re.compile(r"^(?:module\.|_orig_mod\.)+|(?<=\.)_orig_mod\.")
_WEIGHT_NORM_SPELLINGS = (
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
)


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    path: Path
    stored: Tensors  # Without wrapper prefixes, and with floats as float32.
    extras: Mapping[Any, Any]  # What else stands at the file's top level.

    @functools.cached_property
    def tensors(self) -> Tensors:
        """The same with weight norm folded."""
        with np.errstate(all="ignore"):  # What is not finite is refused by name later.
            return _fold_weight_norm(dict(self.stored), self.path)

    def has(self, *prefixes: str) -> bool:
        return any(name.startswith(prefixes) for name in self.stored)

    def count(self, prefix: str) -> int:
        """How many numbered layers stand under `prefix`."""
        under = (name.removeprefix(prefix) for name in self.stored if name.startswith(prefix))
        return len({name.partition(".")[0] for name in under})

    def tensor(self, name: str, rank: int) -> np.ndarray:
        if (tensor := self.tensors.get(name)) is None:
            raise missing_tensors(self.path, [name])
        if tensor.ndim != rank or not tensor.size:
            raise CheckpointError(
                f"{self.path}: {name} has shape {list(tensor.shape)}, but needs {rank} axes."
            )
        return tensor


def read_checkpoint(path: Path) -> Checkpoint:
    content = read_weights_file(path)
    found = _find_weights(content, _MAX_NESTING)
    if found is None:
        raise CheckpointError(
            f"{path} holds no model weights. Give a checkpoint that holds a state dict, "
            "as `torch.save(model.state_dict(), path)` writes."
        )
    tensors: Tensors = {}
    for stored_name, tensor in found.items():
        name = _WRAPPERS.sub("", stored_name)
        if name in tensors:
            raise CheckpointError(f"{path} holds {name} twice, under different wrapper prefixes.")
        is_whole = tensor.dtype.kind in "biuc"
        with np.errstate(all="ignore"):  # As when folding.
            tensors[name] = np.asarray(tensor, None if is_whole else np.float32)
    extras = {key: value for key, value in content.items() if key not in (*_WEIGHT_SETS, *found)}
    return Checkpoint(path, tensors, extras)


def _find_weights(content: Any, depth: int) -> Tensors | None:
    if not isinstance(content, dict) or depth < 0:
        return None
    tensors = {
        name: value
        for name, value in content.items()
        if isinstance(name, str) and isinstance(value, np.ndarray)
    }
    sets = {}
    for name in _WEIGHT_SETS:
        # A set is a nested dict or, in flat formats and averaging wrappers, a prefix.
        nested = content.get(name) if name in content else _under_prefix(tensors, name)
        if weights := _find_weights(nested, depth - 1):
            sets[name] = weights
    if len(sets) > 1:
        log.warning("Of the weight sets %s, taking %s.", " and ".join(sets), next(iter(sets)))
    return next(iter(sets.values()), tensors or None)


def _under_prefix(tensors: Tensors, name: str) -> Tensors:
    """The tensors under `name.`, unless that is only one part of a larger model."""
    bare = {_WRAPPERS.sub("", key): value for key, value in tensors.items()}
    groups = {key.partition(".")[0] for key in bare if "." in key}
    if not groups <= {*_WEIGHT_SETS, "online_model"}:
        return {}
    prefix = f"{name}."
    return {key.removeprefix(prefix): bare[key] for key in bare if key.startswith(prefix)}


def _fold_weight_norm(tensors: Tensors, path: Path) -> Tensors:
    """Replaces each gain and direction by the `weight` that they stand for."""
    for gain_suffix, direction_suffix in _WEIGHT_NORM_SPELLINGS:
        for name in [name for name in tensors if f".{name}".endswith(f".{gain_suffix}")]:
            stem = name.removesuffix(gain_suffix)
            gain, direction = tensors.pop(name), tensors.pop(stem + direction_suffix, None)
            if direction is None:
                raise CheckpointError(f"{path} has {name} but lacks {stem + direction_suffix}.")
            # PyTorch's gain has size 1 on the normalised axes; Paddle's drops them.
            gain = gain.reshape(gain.shape + (1,) * (direction.ndim - gain.ndim))
            axes = tuple(axis for axis in range(direction.ndim) if gain.shape[axis] == 1)
            norm = norm_over(direction, axes)
            if norm.shape != gain.shape:
                raise CheckpointError(f"{path}: the shape of {name} does not fit its direction.")
            tensors[f"{stem}weight"] = direction * (gain / norm).astype(np.float32)
    return tensors
