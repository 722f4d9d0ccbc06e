"""Keeping a second job out of a folder, on a disk or in a bucket."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxspeech import storage
from jaxspeech.errors import CheckpointError

LOCK = ".lock"
HEARTBEAT = 10.0  # Seconds between the renewals of a lease.


@contextlib.contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Holds the folder for as long as this process lives, or raises `refusal`."""
    hold = _lease if storage.is_remote(folder) else _file_lock
    with hold(folder / LOCK, CheckpointError(refusal)):
        yield


@contextlib.contextmanager
def _file_lock(path: Path, refusal: Exception) -> Iterator[None]:
    with storage.tentative_folder(path.parent):
        try:
            lock = filelock.FileLock(path).acquire(blocking=False)
        except filelock.Timeout:
            raise refusal from None
        with lock:
            try:
                yield
            finally:
                if list(path.parent.iterdir()) == [path]:  # No work began, so leave nothing behind.
                    path.unlink()


@contextlib.contextmanager
def _lease(path: Path, refusal: Exception) -> Iterator[None]:
    """A bucket has no locks. A living holder keeps changing a file, so no clocks need agree."""

    def read() -> bytes | None:
        return path.read_bytes() if path.exists() else None

    def renew() -> bytes:
        path.write_bytes(token := uuid.uuid4().hex.encode())
        return token

    if found := read():
        for _ in range(3):
            time.sleep(HEARTBEAT)
            if read() not in (found, None):
                raise refusal
    path.parent.mkdir(parents=True, exist_ok=True)
    ours = renew()
    time.sleep(HEARTBEAT / 5)  # Of two jobs that start together, the later write wins.
    if read() != ours:
        raise refusal

    released = threading.Event()

    def keep_alive() -> None:
        while not released.wait(HEARTBEAT):
            with contextlib.suppress(OSError):
                renew()

    heart = threading.Thread(target=keep_alive, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        path.unlink(missing_ok=True)
