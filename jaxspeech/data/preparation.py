"""Brings a feature store up to date, computing only what no shard in its folder holds."""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxspeech import locking, storage
from jaxspeech.data import shards
from jaxspeech.data.corpus import LISTING, Recording
from jaxspeech.data.extraction import Extract, extract_all
from jaxspeech.data.store import DERIVED, INDEX, LARGE, Clip, Features, FeatureStore, write_index
from jaxspeech.errors import InputError
from jaxspeech.progress import Progress

log = logging.getLogger(__name__)

SHARD_BYTES = 1 << 28
_OURS = INDEX, shards.PATTERN, DERIVED, locking.LOCK, storage.PARTIAL, ".DS_Store", "._*"
_DAMAGE = OSError, ValueError, LookupError, TypeError

Place = tuple[str, int, int]
"""A clip's shard, first frame and frames."""


def open_store(folder: Path) -> FeatureStore | None:
    """The store in `folder`, if there is one and it is whole."""
    if not (folder / INDEX).exists():
        return None
    try:
        (store := FeatureStore(folder)).check_whole()
    except _DAMAGE:
        log.warning("The features in %s are damaged.", folder)
        return None
    return store


def looks_current(store: FeatureStore, corpus: Path, settings: Mapping[str, Any]) -> bool:
    """Whether a large store's list and folders are unchanged. Its files are not looked at."""
    witnesses = store.witnesses
    return (
        store.settings == settings
        and str(corpus.absolute()) in witnesses
        and all(_witness(path) == seen for path, seen in witnesses.items())
    )


def prepare_features(
    folder: Path,
    recordings: Sequence[Recording],
    extract: Extract,
    settings: Mapping[str, Any],
    *,
    stores_text: bool = False,
    workers: int | None = None,
    corpus: Path | None = None,
) -> FeatureStore:
    """Opens the store in `folder`, once it is whole and up to date.

    `corpus` is the folder or list that the recordings come from, for `looks_current`.
    """
    witnesses = _witnesses(corpus, recordings) if corpus and len(recordings) > LARGE else {}
    # The 1 stays for good: any other would make every store out of date.
    prefix = json.dumps([1, settings], sort_keys=True)
    stamps = [_stamp(recording, stores_text) for recording in recordings]
    fingerprint = hashlib.sha256((prefix + "".join(stamps)).encode()).hexdigest()
    store, places = open_store(folder), None
    if store and store.fingerprint == fingerprint:
        texts = {recording.name: recording.text for recording in recordings}
        if store.witnesses == witnesses and all(c.text == texts[c.name] for c in store.clips):
            return store
        places = {c.name: (store.shards[c.shard], c.start, c.frames) for c in store.clips}
    elif store:
        log.info("The recordings or the settings have changed; updating the features.")

    _check_replaceable(folder)
    with locking.locked(folder, f"Another job is preparing features in {folder}. Let it finish."):
        if places is None:
            keys = [hashlib.sha256((prefix + stamp).encode()).hexdigest()[:24] for stamp in stamps]
            places = _fill(folder, dict(zip(keys, recordings, strict=True)), extract, workers)
        names = sorted({shard for shard, _, _ in places.values()})
        numbers = {name: number for number, name in enumerate(names)}
        clips = [
            Clip(each.name, each.speaker, numbers[place[0]], *place[1:], each.text)
            for each in recordings
            if (place := places.get(each.name))
        ]
        facts = {"settings": settings, "fingerprint": fingerprint, "witnesses": witnesses}
        write_index(folder, clips, shards=names, **facts)
        for path in folder.glob(shards.PATTERN):
            if path.name not in numbers:
                path.unlink()
        storage.remove_partial(folder)
    return FeatureStore(folder)


def _stamp(recording: Recording, stores_text: bool) -> str:
    stamp: list[Any] = [recording.name, recording.speaker]
    for path in (recording.path, *recording.extras):
        # The change time catches edits by tools that put the modification time back.
        with contextlib.suppress(FileNotFoundError):
            stamp += (file := path.stat()).st_size, file.st_mtime_ns, file.st_ctime_ns
    return repr((*stamp, recording.text) if stores_text else tuple(stamp))


def _witnesses(corpus: Path, recordings: Sequence[Recording]) -> dict[str, Any]:
    """What changes when a recording comes, goes or is replaced, or the list is edited."""
    root = corpus.absolute()
    folders = {path.parent for each in recordings for path in (each.path, *each.extras)}
    folders = {folder.absolute() for folder in folders}
    between = {above for each in folders for above in each.parents if above.is_relative_to(root)}
    return {
        path: _witness(path)
        for path in sorted(map(str, {root, root / LISTING, *folders, *between}))
    }


def _witness(path: str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(path).st_ctime_ns  # noqa: PTH116
    return None


def _check_replaceable(folder: Path) -> None:
    for path in folder.iterdir() if folder.exists() else ():
        if not any(map(Path(path.name).match, _OURS)):
            raise InputError(
                f"{folder} holds {path.name}, which is not part of stored features. "
                "Set data.features_dir to a folder of their own."
            )


def _fill(
    folder: Path, wanted: Mapping[str, Recording], extract: Extract, workers: int | None
) -> dict[str, Place]:
    """Where each recording's features lie, by its name. `wanted` is by a key of its content."""
    places: dict[str, Place] = {}
    for path in sorted(folder.glob(shards.PATTERN)):
        with contextlib.suppress(*_DAMAGE):
            held = dict(_places(path.name, shards.read_contents(path)))
            # A shard that is mostly out of date is not worth its space.
            if 2 * len(live := [key for key in held if key in wanted]) > len(held):
                places |= {key: held[key] for key in live}

    missing, failures = [key for key in wanted if key not in places], []

    def readable() -> Iterator[tuple[str, Features]]:
        results = extract_all([wanted[key] for key in missing], extract, workers)
        bar = Progress(results, "features", len(missing), unit="clip")
        for key, result in zip(missing, bar, strict=True):
            if isinstance(result, InputError):
                failures.append(result)
            else:
                yield key, result

    for group in _shards_of(readable()):
        contents = [(key, len(next(iter(features.values())))) for key, features in group.items()]
        places |= _places(shards.write_shard(folder, list(group.values()), contents), contents)
    if not places:
        raise InputError(f"No recording could be read. {failures[0]}")
    for failure in failures:
        log.warning("Left out: %s", failure)
    return {wanted[key].name: place for key, place in places.items()}


def _places(shard: str, contents: Iterable[tuple[str, int]]) -> Iterator[tuple[str, Place]]:
    start = 0
    for key, frames in contents:
        yield key, (shard, start, frames)
        start += frames


def _shards_of(clips: Iterable[tuple[str, Features]]) -> Iterator[dict[str, Features]]:
    group, size = {}, 0
    for key, features in clips:
        group[key] = features
        size += sum(array.nbytes for array in features.values())
        if size >= SHARD_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group
