"""`load`: a model folder, a run folder or an upstream checkpoint to a model."""

import dataclasses
import errno
import re
from pathlib import Path
from typing import Any

import jax

from jaxspeech.errors import CheckpointError, InputError, some_of
from jaxspeech.interop import hub
from jaxspeech.interop.checkpoint import read_checkpoint
from jaxspeech.interop.upstream_config import ConfigSource
from jaxspeech.models import folder
from jaxspeech.models.base import Model
from jaxspeech.models.registry import FAMILIES, parse_model_config
from jaxspeech.storage import StrPath, is_remote, local_copy, locate, read_text

_CHECKPOINT_NAME = re.compile(
    r".*\.(pt|pth|ptc|ckpt|bin|safetensors|pdparams|onnx)|g_\d+|generator\w*"
)


def load(source: StrPath, config: ConfigSource = None, *, raw: bool = False) -> Any:
    """Loads a model, running no code from its files.

    Args:
        source: A model folder, a run folder (giving its latest averaged weights), one step in a
            run's `checkpoints`, or an upstream checkpoint. A path, a bucket's URL,
            `hf://owner/repo/path`, or a Piper voice as `piper:en_US-ljspeech-medium`.
        config: An upstream checkpoint's config, as a path or a mapping, if it is not beside it.
        raw: Takes a run's weights as the optimiser left them, and not their average.

    Returns:
        The family's `Model`, such as a `DiffusionModel`.
    """
    path = hub.download(str(source)) if hub.is_on_hub(source) else locate(source)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, "No such model folder or checkpoint", str(path))
    if path.parent.name == folder.CHECKPOINTS and path.name.isdecimal() and path.is_dir():
        return load_step(path, "params" if raw else "ema")
    if raw:
        if not (steps := folder.saved_steps(path)):
            raise InputError(f"{path} is not a run with a saved step, so it has no raw weights.")
        return load_step(steps[0], "params")
    if is_remote(path):
        with local_copy(path / folder.IN_RUN if (path / folder.IN_RUN).exists() else path) as local:
            return load(local, config)
    if path.name in (folder.MANIFEST, folder.WEIGHTS) and (path.parent / folder.MANIFEST).exists():
        path = path.parent
    if (path / "config.json").exists() and not (path / folder.MANIFEST).exists():
        path = next(filter(Path.exists, (path / name for name in hub.TRANSFORMERS_WEIGHTS)), path)
    if path.is_dir() and config is not None:
        raise InputError(f"{path} is a folder; a config is only for an upstream checkpoint file.")
    model = _read_folder(path) if path.is_dir() else _import_checkpoint(path, config)
    return dataclasses.replace(model, params=jax.device_put(model.params))


def load_step(path: Path, weights: str) -> Model[Any]:
    """A run's model at one saved step, with its averaged weights (`ema`) or its raw `params`."""
    from jaxspeech.interop.orbax_folder import read_part  # Slow to import.

    model = load(path.parent.parent / folder.IN_RUN)
    return dataclasses.replace(model, params=read_part(path, {weights: model.params})[weights])


def _read_folder(path: Path) -> Model[Any]:
    if (path / folder.IN_RUN / folder.MANIFEST).is_file():
        path = path / folder.IN_RUN
    manifest = path / folder.MANIFEST
    if not manifest.is_file():
        files = sorted(
            file.name for file in path.iterdir() if _CHECKPOINT_NAME.fullmatch(file.name)
        )
        raise CheckpointError(
            f"{path} is neither a model folder (it has no {folder.MANIFEST}) nor a run that has "
            "saved a step." + (f" Name one checkpoint in it: {some_of(files)}." if files else "")
        )
    config = parse_model_config(folder.read_manifest(manifest).get("config"), manifest, "config")
    model_type = FAMILIES[config.family].model_type
    attachments = {name: read_text(path / name) for name in model_type.attachment_names(config)}
    companions = {name: load(path / name) for name in model_type.companion_names(config)}
    params = folder.read_params(path, model_type.param_shapes(config))
    return model_type(config, params, attachments, companions)


def _import_checkpoint(path: Path, config: ConfigSource) -> Model[Any]:
    checkpoint = read_checkpoint(path)
    for family in FAMILIES.values():
        if (model := family.import_checkpoint(checkpoint, config)) is not None:
            return model
    raise CheckpointError(
        f"{path} is not a model that jaxspeech knows: its tensors are "
        f"{some_of(checkpoint.stored, 3)}. It imports "
        f"{'; '.join(family.imports for family in FAMILIES.values())}."
    )
