"""Finds the recordings in a folder: LJSpeech's layout, or one subfolder per speaker."""

import dataclasses
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Set
from pathlib import Path, PurePath, PureWindowsPath

from jaxspeech.audio.files import AUDIO_SUFFIXES
from jaxspeech.errors import InputError, some_of
from jaxspeech.storage import read_text

log = logging.getLogger(__name__)

DEFAULT_SPEAKER = "default"
LISTING = "metadata.csv"
RUN_MANIFEST = "run.json"
_UNREADABLE_SUFFIXES = {".aac", ".m4a", ".mp4", ".webm", ".wma"}


@dataclasses.dataclass(frozen=True, slots=True)
class Recording:
    path: Path
    name: str  # The path within the corpus, the same on every system.
    speaker: str
    text: str = ""
    extras: tuple[Path, ...] = ()  # Other files that its features come from.


def read_corpus(root: Path) -> list[Recording]:
    """The recordings under `root`, in an order that does not depend on the file system."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Set data.path to a folder of recordings.")
    if (root / LISTING).is_file() and (root / "wavs").is_dir():
        recordings = _read_ljspeech(root)
    else:
        recordings = by_subfolder(audio_files(root))
    if not recordings:
        raise InputError(f"{root} holds no recordings. Put WAV, FLAC, OGG or MP3 files in it.")
    return sorted(recordings, key=lambda recording: recording.name)


def read_array_corpus(root: Path) -> list[Recording]:
    """The `.npz` files under `root`, one for each utterance."""
    files = files_ending(root, ".npz")
    if not files:
        raise InputError(
            f"{root} is not a folder with .npz files in it. Set data.path to one, with a file of "
            "`phones`, `latent` and optional `bert` arrays for each utterance."
        )
    return by_subfolder(files)


def files_ending(root: Path, suffix: str) -> dict[str, Path]:
    """By portable name, in order."""
    files = _named(root, _visible_files(root), {suffix}) if root.is_dir() else {}
    return dict(sorted(files.items()))


def by_subfolder(files: Mapping[str, Path]) -> list[Recording]:
    return [
        Recording(path, name, name.partition("/")[0] if "/" in name else DEFAULT_SPEAKER)
        for name, path in files.items()
    ]


def _read_ljspeech(root: Path) -> list[Recording]:
    """The recordings that `metadata.csv` lists."""
    listing = root / LISTING
    lines = read_text(listing).split("\n")
    files = audio_files(root / "wavs")
    by_id = {_clip_id(name): name for name in files}
    listed, absent = set(), []
    for number, line in enumerate(lines, 1):
        # A spreadsheet may have changed the bars to tabs, commas or semicolons.
        separator = next((mark for mark in "|\t" if mark in line), None)
        first = line.partition(separator)[0] if separator else re.split("[,;]", line)[0]
        clip_id = _clip_id(first.strip().strip('"'))
        if clip_id in by_id:
            listed.add(by_id[clip_id])
        elif clip_id:
            absent.append(f"{number} ({clip_id:.40})")
    if files and not listed:
        raise InputError(f"No line of {listing} names a file in wavs/. Write them as `name|text`.")
    if absent:
        log.warning(
            "%s: passing over what names no recording, at line %s.", listing, some_of(absent, 5)
        )
    if unlisted := sorted(files.keys() - listed):
        log.warning("Leaving out what %s does not list: %s.", listing, some_of(unlisted, 5))
    return [Recording(files[name], name, DEFAULT_SPEAKER) for name in listed]


def _clip_id(text: str) -> str:
    path = PureWindowsPath(unicodedata.normalize("NFC", text))  # Reads both kinds of separator.
    if path.suffix.lower() in AUDIO_SUFFIXES:
        path = path.with_suffix("")
    return path.as_posix().rpartition("wavs/")[2] if text else ""


def audio_files(root: Path) -> dict[str, Path]:
    paths = list(_visible_files(root))
    if foreign := [path.name for path in paths if path.suffix.lower() in _UNREADABLE_SUFFIXES]:
        log.warning("Leaving out %s: convert them to WAV or FLAC.", some_of(foreign, 5))
    return _named(root, paths, AUDIO_SUFFIXES)


def _named(root: Path, paths: Iterable[Path], suffixes: Set[str]) -> dict[str, Path]:
    chosen = (path for path in paths if path.suffix.lower() in suffixes)
    return {portable_name(path.relative_to(root)): path for path in chosen}


def portable_name(path: PurePath) -> str:
    return unicodedata.normalize(
        "NFC", os.fsencode(path.as_posix()).decode(errors="backslashreplace")
    )


def _visible_files(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    # A run's own samples are not training data, and a link back up would never end.
    if folder.resolve() in ancestors or (ancestors and (folder / RUN_MANIFEST).exists()):
        return
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__MACOSX":
            continue
        if path.is_dir():
            yield from _visible_files(path, (*ancestors, folder.resolve()))
        else:
            yield path
