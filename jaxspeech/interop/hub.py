"""Models on the Hugging Face Hub: `hf://owner/repo/path`, and Piper's voices by name."""

import glob
import re
from pathlib import Path, PurePosixPath
from typing import Any

from jaxspeech.errors import CheckpointError, InputError
from jaxspeech.extras import require
from jaxspeech.progress import Progress

HUB, PIPER = "hf://", "piper:"
TRANSFORMERS_WEIGHTS = "model.safetensors", "pytorch_model.bin"  # In order of preference.

_BESIDE_A_FILE = "config.json", "config.yaml", "hparams.json"
_IN_A_FOLDER = "model.json", "weights.safetensors", "dictionary.txt", "durations/*", "config.json"


class _Progress(Progress):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 1})  # So none for what is cached.


def is_on_hub(source: object) -> bool:
    return isinstance(source, str) and source.startswith((HUB, PIPER))


def download(source: str) -> Path:
    """The file or folder in the local cache, with the config that goes with it and no more."""
    url, extra = (_piper_url(source), "piper") if source.startswith(PIPER) else (source, "hub")
    parts = PurePosixPath(url.removeprefix(HUB)).parts
    if len(parts) < 2 or ".." in parts or parts[0] == "/":
        raise InputError(f"{source} is not of the form hf://owner/repo or hf://owner/repo/path.")
    hub = require("huggingface_hub", extra, f"Loading {source}")
    repo, inside = "/".join(parts[:2]), PurePosixPath(*map(glob.escape, parts[2:]))
    wanted = [inside, f"{inside}.json", *(inside / name for name in _IN_A_FOLDER)]
    wanted += [inside.parent / name for name in _BESIDE_A_FILE]
    if source.startswith(PIPER):  # A published voice never changes, so the hub need not be asked.
        cached = [hub.try_to_load_from_cache(repo, f"{inside}{end}") for end in ("", ".json")]
        if all(isinstance(path, str) for path in cached):
            return Path(cached[0])
    for weights in TRANSFORMERS_WEIGHTS:
        try:
            root = hub.snapshot_download(
                repo,
                allow_patterns=[*map(str, wanted), str(inside / weights)],
                tqdm_class=_Progress,
            )
        except Exception as error:  # The library passes on whatever its HTTP client raises.
            raise CheckpointError(
                f"{source} could not be downloaded ({' '.join(str(error).split()):.200}). "
                "Check the name and the connection, or give the path of a local copy."
            ) from None
        path = Path(root, *parts[2:])
        if path.is_file() or (path / weights).exists() or (path / _IN_A_FOLDER[0]).exists():
            return path
    raise CheckpointError(
        f"Found no model at {url}. Check the name and the connection, or name one file in it."
    )


def _piper_url(source: str) -> str:
    voice = source.removeprefix(PIPER)
    if not (found := re.fullmatch(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)", voice)):
        raise InputError(f"{source} is not a voice's name, such as piper:en_US-ljspeech-medium.")
    locale, language, name, quality = found.groups()
    return f"{HUB}rhasspy/piper-voices/{language}/{locale}/{name}/{quality}/{voice}.onnx"
