"""Stored features: a few safetensors files of clips laid end to end, and an index of them."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from tqdm.auto import tqdm

from jaxspeech import storage
from jaxspeech.data.corpus import Recording
from jaxspeech.errors import InputError

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
INDEX = "features.json"
SHARD_BYTES = 1 << 28

Features = Mapping[str, np.ndarray]
"""One clip's arrays by name, each `[frames, ...]`."""


@dataclasses.dataclass(frozen=True)
class Clip:
    name: str
    speaker: str
    shard: int
    start: int
    frames: int
    # Not in the index, so that mending a transcript need not rebuild anything.
    text: str = ""


class FeatureStore:
    """Random access to stored features, which stay on disk."""

    def __init__(self, folder: Path, recordings: Sequence[Recording] = ()) -> None:
        texts = {recording.name: recording.text for recording in recordings}
        index = json.loads((folder / INDEX).read_bytes())
        self.fingerprint: str = index["fingerprint"]
        self.clips = [Clip(**clip, text=texts.get(clip["name"], "")) for clip in index["clips"]]
        self.speakers = tuple(sorted({clip.speaker for clip in self.clips}))
        self._shards = [
            safetensors.safe_open(folder / _shard_name(shard), framework="numpy")
            for shard in range(self.clips[-1].shard + 1)
        ]

    def read(self, clip: Clip, start: int = 0, frames: int | None = None) -> dict[str, np.ndarray]:
        """Each feature's `[frames, ...]` from `start` on, or less where the clip ends."""
        stop = clip.frames if frames is None else min(start + frames, clip.frames)
        shard, span = self._shards[clip.shard], slice(clip.start + start, clip.start + stop)
        return {name: shard.get_slice(name)[span] for name in shard.keys()}  # noqa: SIM118


def prepare_features(
    folder: Path,
    recordings: Sequence[Recording],
    extract: Callable[[Recording], Features],
    settings: Mapping[str, Any],
    stores_text: bool = False,
) -> FeatureStore:
    """Opens the store in `folder`, building it first unless it is whole and up to date."""
    fingerprint = _fingerprint(recordings, settings, stores_text)
    if (folder / INDEX).is_file():
        try:
            if (store := FeatureStore(folder, recordings)).fingerprint == fingerprint:
                return store
            log.info("The recordings or the settings have changed; rebuilding the features.")
        except (OSError, ValueError, LookupError, TypeError, safetensors.SafetensorError):
            log.warning("The features in %s are damaged; rebuilding them.", folder)
    _check_replaceable(folder)
    with storage.staged(folder) as draft:
        clips = _write_shards(draft, _extract_all(recordings, extract))
        index = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, "settings": settings}
        storage.write_json(draft / INDEX, index | {"clips": clips})
    return FeatureStore(folder, recordings)


def _shard_name(shard: int) -> str:
    return f"features-{shard:05d}.safetensors"


def _check_replaceable(folder: Path) -> None:
    for path in folder.glob("*"):
        if not any(map(path.match, (INDEX, "features-*.safetensors", ".DS_Store", "._*"))):
            raise InputError(
                f"{folder} holds {path.name}, which building features there would delete. "
                "Set data.features_dir to a folder of their own."
            )


def _fingerprint(
    recordings: Sequence[Recording], settings: Mapping[str, Any], stores_text: bool
) -> str:
    digest = hashlib.sha256(json.dumps([FORMAT_VERSION, settings], sort_keys=True).encode())
    for recording in recordings:
        # The change time catches edits by tools that put the modification time back.
        file = recording.path.stat()
        stamp = recording.name, recording.speaker, file.st_size, file.st_mtime_ns, file.st_ctime_ns
        digest.update(repr((*stamp, recording.text) if stores_text else stamp).encode())
    return digest.hexdigest()


def _extract_all(
    recordings: Sequence[Recording], extract: Callable[[Recording], Features]
) -> Iterator[tuple[Recording, Features]]:
    failures = []
    for recording in tqdm(recordings, "features", unit="clip", disable=None, leave=False):
        try:
            yield recording, extract(recording)
        except InputError as error:
            failures.append(error)
    if len(failures) == len(recordings):
        raise InputError(f"No recording could be read. {failures[0]}")
    for failure in failures:
        log.warning("Left out: %s", failure)


def _write_shards(
    folder: Path, extracted: Iterator[tuple[Recording, Features]]
) -> list[dict[str, Any]]:
    """Returns each clip's entry in the index."""
    clips = []
    pending: list[Features] = []
    shard = start = size = 0

    def flush() -> None:
        joined = {name: np.concatenate([clip[name] for clip in pending]) for name in pending[0]}
        storage.write_arrays(folder / _shard_name(shard), joined)
        pending.clear()

    for recording, features in extracted:
        if size >= SHARD_BYTES:
            flush()
            shard, start, size = shard + 1, 0, 0
        frames = len(next(iter(features.values())))
        place = {"shard": shard, "start": start, "frames": frames}
        clips.append({"name": recording.name, "speaker": recording.speaker} | place)
        pending.append(features)
        start += frames
        size += sum(array.nbytes for array in features.values())
    flush()
    return clips
