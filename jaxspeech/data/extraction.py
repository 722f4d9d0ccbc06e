"""Computes many recordings' features, in several processes where that pays."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence

from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Features
from jaxspeech.errors import InputError

Extract = Callable[[Recording], Features]

CLIPS_PER_WORKER = 200  # Fewer take less time than a process needs to start.
_IDLE_SECONDS = 60  # After which a worker ends, should its parent have been killed.
_extract: Extract


def extract_all(
    recordings: Sequence[Recording], extract: Extract, workers: int | None = None
) -> Iterator[Features | InputError]:
    """Each recording's features, or what is wrong with it, in order. By default on every core."""
    import loky

    workers = min(workers or loky.cpu_count(), len(recordings) // CLIPS_PER_WORKER)
    if workers <= 1:
        yield from (_attempt(recording, extract) for recording in recordings)
        return
    pool = loky.ProcessPoolExecutor(
        workers,
        timeout=_IDLE_SECONDS,
        initializer=_adopt,
        initargs=(extract,),
        env={"JAX_PLATFORMS": "cpu"},  # An accelerator belongs to one process.
    )
    try:
        # Only a few are under way at once, so that results cannot pile up in memory.
        submitted = (pool.submit(_attempt, recording) for recording in recordings)
        pending = collections.deque(itertools.islice(submitted, 4 * workers))
        while pending:
            pending.extend(itertools.islice(submitted, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(kill_workers=True)


def _adopt(extract: Extract) -> None:
    global _extract
    _extract = extract


def _attempt(recording: Recording, extract: Extract | None = None) -> Features | InputError:
    try:
        return (extract or _extract)(recording)
    except InputError as error:
        return error
    except OSError as error:
        return InputError(f"{error.filename or recording.path}: {error.strerror or error}.")
