"""The model folder: `model.json` with the format version and config, and `weights.safetensors`."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from flax import traverse_util

from jaxspeech import storage
from jaxspeech.errors import CheckpointError, InputError
from jaxspeech.interop.formats import read_weights_file
from jaxspeech.interop.key_table import Key, fill_params
from jaxspeech.settings import read_mapping

FORMAT_VERSION = 1
MANIFEST, WEIGHTS = "model.json", "weights.safetensors"
IN_RUN = "model"  # The folder in which a run keeps its latest averaged weights.
CHECKPOINTS = "checkpoints"  # And the one with a folder for each saved step.


def check_target(path: Path, *, overwrite: bool) -> None:
    """Refuses to write where that would destroy something unasked."""
    if not storage.has_content(path):
        return
    if not ((path / MANIFEST).exists() and (path / WEIGHTS).exists()):
        raise InputError(f"{path} already exists and is not a model folder. Choose another path.")
    if not overwrite:
        raise InputError(
            f"{path} already holds a model. Choose another folder, "
            "or replace it with --overwrite (overwrite=True in Python)."
        )


def write(
    path: Path,
    config: dict[str, Any],
    params: Any,
    attachments: Mapping[str, str],
    companions: Mapping[str, Any],
    *,
    overwrite: bool,
) -> None:
    check_target(path, overwrite=overwrite)
    with storage.staged(path) as draft:
        # Replacing a model keeps whatever else the user put beside it.
        if not storage.is_remote(path) and path.is_dir():
            ours = {MANIFEST, WEIGHTS, *attachments, *companions}
            shutil.copytree(
                path, draft, symlinks=True, ignore=lambda at, _: ours if Path(at) == path else ()
            )
        for name, text in attachments.items():
            storage.write_text(draft / name, text)
        for name, model in companions.items():
            model.save(draft / name)
        storage.write_arrays(draft / WEIGHTS, traverse_util.flatten_dict(params, sep="/"))
        storage.write_json(draft / MANIFEST, {"format_version": FORMAT_VERSION, "config": config})


def saved_steps(run: Path) -> list[Path]:
    """A run's finished checkpoints, newest first."""
    paths = [path for path in (run / CHECKPOINTS).glob("*") if path.name.isdecimal()]
    if storage.is_remote(run):  # On a disk, only a finished one has its name.
        paths = [path for path in paths if (path / "commit_success.txt").exists()]
    return sorted(paths, key=lambda path: int(path.name), reverse=True)


def read_manifest(path: Path) -> dict[str, Any]:
    """Reads one of our JSON manifests, refusing a format version that we do not know."""
    manifest = read_mapping(path)
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise CheckpointError(
            f"{path} has format version {version}, and this jaxspeech reads version "
            f"{FORMAT_VERSION}. If a newer release wrote it, upgrade jaxspeech."
        )
    return manifest


def read_params(path: Path, shapes: Any) -> dict[str, Any]:
    table = [Key(name, name) for name in traverse_util.flatten_dict(shapes, sep="/")]
    return fill_params(read_weights_file(path / WEIGHTS), table, shapes, path / WEIGHTS)
