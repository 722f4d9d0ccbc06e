"""Lets Ctrl-C and SIGTERM wait for the end of a step, so that it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yields an event that either signal sets. If one did, leaving raises KeyboardInterrupt."""
    requested = threading.Event()
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # No other may set handlers.
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, lambda *_: requested.set())
                restore.callback(signal.signal, number, previous)
        yield requested
    if requested.is_set():
        raise KeyboardInterrupt
