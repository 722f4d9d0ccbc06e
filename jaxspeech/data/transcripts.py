"""Reads lists of recordings and their words: `wav|text`, `wav|speaker|text`, or LJSpeech's."""

import collections
import functools
import itertools
import logging
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath

from jaxspeech.audio.files import AUDIO_SUFFIXES, MEL_SUFFIX
from jaxspeech.data.corpus import DEFAULT_SPEAKER, LISTING, Recording, portable_name
from jaxspeech.errors import InputError, some_of
from jaxspeech.storage import read_text

log = logging.getLogger(__name__)

_SUFFIXES = AUDIO_SUFFIXES | {MEL_SUFFIX}
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def read_transcribed(path: Path) -> list[Recording]:
    """The recordings of a list, or of a folder's `metadata.csv`, in the order of their names."""
    listing = path / LISTING if path.is_dir() else path
    if not listing.is_file():
        raise InputError(
            f"There is no {listing}. Give a list with a `wav|text` or `wav|speaker|text` line for "
            f"each recording, or a folder that holds one as {LISTING}."
        )
    lines = enumerate(read_text(listing).split("\n"), 1)
    rows = {number: fields for number, line in lines if any(fields := _fields(line))}
    has_speakers, find = _has_speakers(list(rows.values())), _finder(listing)
    # A third field beside a few lines of two is a bar within the text, which would be lost.
    allows_three = has_speakers or 2 * sum(len(row) == 3 for row in rows.values()) >= len(rows)
    form = "wav|speaker|text" if has_speakers else "wav|text"

    recordings: dict[Path, tuple[int, Recording]] = {}
    absent = []
    for number, row in rows.items():
        if not (2 + has_speakers <= len(row) <= 2 + allows_three and row[0] and row[1]):
            raise InputError(
                f"{listing}, line {number}: {'|'.join(row)!r:.80} is not of the form `{form}`."
            )
        if (found := find(row[0])) is None:
            absent.append(f"{number} ({row[0]:.60})")
            continue
        speaker = unicodedata.normalize("NFC", row[1]) if has_speakers else DEFAULT_SPEAKER
        recording = Recording(*found, speaker, row[-1])
        first, kept = recordings.setdefault(recording.path, (number, recording))
        if (kept.speaker, kept.text) != (speaker, recording.text):
            raise InputError(
                f"{listing}: line {first} and line {number} both name {row[0]}, but differ. "
                "Remove one."
            )
    if not recordings:
        raise InputError(
            f"No line of {listing} names a file that exists"
            + (f", such as line {absent[0]}" if absent else "")
            + f". Write lines as `{form}`, with paths from the list's own folder."
        )
    if absent:
        log.warning("%s: left out what names no file, at line %s.", listing, some_of(absent, 5))
    return sorted((recording for _, recording in recordings.values()), key=lambda each: each.name)


def _fields(line: str) -> list[str]:
    """A quote is part of the text, unless a spreadsheet put it around the line or a field."""
    line = line.strip()
    if whole := _QUOTED.fullmatch(line):
        line = whole[1].replace('""', '"')
    first, *rest = line.split("|" if "|" in line else "\t")
    fields = [first.strip().strip('"')]
    for field in (" ".join(field.split()) for field in rest):
        quoted = _QUOTED.fullmatch(field)
        was_added = quoted and (first.startswith('"') or '""' in quoted[1])
        fields.append(field[1:-1].replace('""', '"') if was_added else field)
    while len(fields) > 1 and not fields[-1]:
        fields.pop()
    return fields


def _has_speakers(rows: Sequence[list[str]]) -> bool:
    """Whether the middle of three fields is a speaker, and not LJSpeech's unnormalised text."""
    triples = [row for row in rows if len(row) == 3]
    uses = collections.Counter(middle for _, middle, _ in triples)
    votes = sum(
        middle != text
        and len(middle.split()) <= 3
        and (uses[middle] > 1 or middle.isdecimal() or _suffix(name) in _SUFFIXES)
        for name, middle, text in triples
    )
    return bool(votes) and 2 * votes >= len(rows)


def _suffix(name: str) -> str:
    return PureWindowsPath(name).suffix.lower()


def _finder(listing: Path) -> Callable[[str], tuple[Path, str] | None]:
    """Finds a listed file and its portable name, with or without its suffix."""
    # Upstream's lists lie in a subfolder of the project, and their paths start from its root.
    home = listing.absolute().parent
    bases = home, home / "wavs", home.parent, Path.cwd()

    @functools.cache
    def contents(folder: Path) -> dict[str, Path]:
        return dict(_named_files(folder)) if folder.is_dir() else {}

    def find(listed: str) -> tuple[Path, str] | None:
        path = PurePosixPath(listed.replace("\\", "/"))
        if max(map(len, listed.encode().split(b"/"))) > 255:  # Too long to ask the system about.
            return None
        names = [portable_name(PurePosixPath(name)) for name in (path.name, _lower_suffix(path))]
        for base, name in itertools.product(bases, names):
            if file := contents(base / path.parent).get(name):
                return file, portable_name(path.parent / file.name)
        return None

    return find


def _named_files(folder: Path) -> Iterator[tuple[str, Path]]:
    """By whole name and by stem. Later ones win, and a stem prefers a recording to a mel."""
    files = [path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES]
    files.sort(key=lambda path: (path.suffix.lower() != MEL_SUFFIX, path.name))
    for spell in (lambda path: path.stem, _lower_suffix, lambda path: path.name):
        yield from ((portable_name(PurePosixPath(spell(file))), file) for file in files)


def _lower_suffix(path: PurePath) -> str:
    """A list from Windows or macOS may have its suffixes in another case than the files."""
    return path.stem + path.suffix.lower()
