"""`export`: a model to the files that upstream's tools read, checked before they appear."""

import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np

from jaxspeech import storage
from jaxspeech.errors import CheckpointError, InputError, some_of, suggest
from jaxspeech.interop.onnx_graphs import require_converter
from jaxspeech.models.base import Model
from jaxspeech.models.loading import load
from jaxspeech.models.registry import FAMILIES

log = logging.getLogger(__name__)

TOLERANCE = 1e-4  # Of the largest value.


def export(
    model: Model[Any],
    folder: storage.StrPath,
    format: Literal["torch", "onnx"] = "torch",
    *,
    project: str | None = None,
    name: str | None = None,
    log10: bool | None = None,
) -> list[Path]:
    """Writes a new folder, whole or not at all, and returns its files.

    Args:
        model: What `load` gives.
        folder: It must not exist yet, or be empty.
        format: `torch` is upstream's checkpoint and config, and `onnx` its diffusion graphs.
        project: Whose checkpoint to write. By default that of an import's origin.
        name: What the graphs' names start with. By default the folder's.
        log10: Whether the graphs give log10 mels. By default as the model's vocoder takes them.
    """
    target = storage.locate(folder)
    if format not in ("torch", "onnx"):
        raise InputError(f"Unknown format {format!r}. Choose torch or onnx.")
    if storage.has_content(target):
        raise InputError(f"{target} already has content. Name a new folder.")
    others = {"project": project} if format == "onnx" else {"name": name, "log10": log10}
    if given := [option for option, value in others.items() if value is not None]:
        raise InputError(f"The {format} format takes no {some_of(given)}. Leave that out.")
    model.check_whole()
    model = model.with_precision("float32")
    with storage.staged(target) as draft:
        draft.mkdir()
        if format == "torch":
            _write_checkpoint(model, draft, project)
        else:
            _write_graphs(model, draft, name or target.resolve().name, log10)
        return sorted(target / path.name for path in draft.iterdir())


def _write_checkpoint(model: Model[Any], folder: Path, project: str | None) -> None:
    family = FAMILIES[model.config.family]
    if family.to_upstream is None:
        raise _no_exporter(model, "checkpoint", "to_upstream")
    known = {name.lower(): name for name in family.projects}
    if project is not None and project.lower() not in known:
        raise InputError(f"Unknown project {project!r}. {suggest(project, family.projects)}")
    exported = family.to_upstream(model, project and known[project.lower()])
    again = load(exported.files.write(folder))
    error = _compare(exported.files.checkpoint, exported.probe(again), exported.probe(model))
    log.info("The checkpoint for %s, read back, matches to %.0e.", exported.project, error)


def _write_graphs(model: Model[Any], folder: Path, name: str, log10: bool | None) -> None:
    to_graphs = FAMILIES[model.config.family].to_graphs
    if to_graphs is None:
        raise _no_exporter(model, "ONNX graphs", "to_graphs")
    if Path(name).name != name or "\\" in name:
        raise InputError(f"The name {name!r} is a path. Give a plain name.")
    require_converter()
    for part, graph in to_graphs(model, log10).items():
        graph.write(path := folder / f"{name}_{part}.onnx")
        error = _compare(path.name, graph.run(path), graph.expected)
        log.info("%s, in ONNX Runtime, matches to %.0e.", path.name, error)


def _no_exporter(model: Model[Any], what: str, field: str) -> InputError:
    able = (name for name, family in FAMILIES.items() if getattr(family, field))
    return InputError(
        f"jaxspeech writes no {what} for a {model.config.family} model, only for: {some_of(able)}."
    )


def _compare(name: str, actual: np.ndarray, expected: np.ndarray) -> float:
    error = np.inf
    if actual.shape == expected.shape:
        error = np.abs(actual - expected).max() / np.abs(expected).max(initial=1e-6)
    if not error <= TOLERANCE:
        raise CheckpointError(
            f"{name} differs from the model by {error:.0e}, so nothing was written. Check that "
            "the model's own output is finite, and otherwise report this."
        )
    return float(error)
