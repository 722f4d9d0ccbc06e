"""Files and folders, on a disk or in a bucket, written so that they appear whole or not at all."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxspeech.errors import InputError

StrPath = str | os.PathLike[str]
PARTIAL = ".partial-*"


def is_remote(path: StrPath) -> bool:
    return bool(re.match(r"\w+://", str(path)))


def locate(path: StrPath) -> Path:
    """A local path, or an `epath.Path` for a bucket's URL."""
    if not is_remote(path):
        return Path(path).expanduser()
    from etils import epath

    try:
        return epath.Path(path)
    except KeyError:
        raise InputError(f"{path} is not a local path, nor a gs://, s3:// or az:// URL.") from None


def copy(source: Path, target: Path) -> None:
    """Copies a file or a folder between a disk and a bucket, a folder's JSON files last."""
    if source.is_dir():
        for path in sorted(source.iterdir(), key=lambda path: path.suffix == ".json"):
            copy(path, target / path.name)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(source.read_bytes())  # One request, so no object is left half written.


@contextlib.contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        copy(path, local := Path(scratch, path.name))
        yield local


@contextlib.contextmanager
def tentative_folder(path: Path) -> Iterator[None]:
    """Makes a folder and its parents, and removes those that it made if they stay empty."""
    made = [folder for folder in (path, *path.parents) if not folder.exists()]
    path.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            for folder in made:
                folder.rmdir()


@contextlib.contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yields a path to write a file or folder at, which takes `target`'s place on success.

    In a bucket each file does so on its own.
    """
    if is_remote(target):
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, f"new{target.suffix}"))
            copy(draft, target)
        return
    target = target.resolve()
    with tentative_folder(target.parent):
        scratch = Path(tempfile.mkdtemp(prefix=PARTIAL.rstrip("*"), dir=target.parent))
        draft, displaced = scratch / f"new{target.suffix}", scratch / "old"
        try:
            yield draft
            if draft.is_dir() and target.is_dir():
                target.rename(displaced)  # A rename cannot replace a folder that has content.
            draft.replace(target)
        finally:
            if displaced.exists() and not target.exists():
                displaced.rename(target)
            shutil.rmtree(scratch)


def remove_partial(folder: Path) -> None:
    """Clears up after a `staged` that was killed. Nothing else may be writing there."""
    for scratch in folder.glob(PARTIAL):
        shutil.rmtree(scratch)


def has_content(path: Path) -> bool:
    """Whether writing a folder at `path` would destroy something."""
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def decode_text(content: bytes, source: object) -> str:
    """UTF-8, with or without a byte-order mark, to text whose lines end in a line feed."""
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in content:  # As in UTF-16, which would otherwise decode.
            return re.sub("\r\n?", "\n", content.decode("utf-8-sig"))
    raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.")


def read_text(path: Path) -> str:
    return decode_text(path.read_bytes(), path)


def write_bytes(path: Path, content: bytes) -> None:
    with staged(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=2, ensure_ascii=False) + "\n")


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    """Writes a safetensors file."""
    # safetensors copies an array's memory as it lies, so a transposed view would be scrambled.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with staged(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode
        try:
            safetensors.numpy.save_file(contiguous, draft)
        except safetensors.SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from None
        draft.chmod(usual_mode)  # The library makes its files private to the owner.
