"""Lets Ctrl-C and SIGTERM wait for the end of a step, so that it can be saved."""

import contextlib
import signal
import threading
from collections.abc import Iterator


class Interrupted(KeyboardInterrupt):
    """A Ctrl-C that has waited for its step to be saved."""


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yields an event that either signal sets. If it is set, leaving raises KeyboardInterrupt."""
    requested, received = threading.Event(), set[int]()

    def note(number: int, _frame: object) -> None:
        received.add(number)
        requested.set()

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # No other may set handlers.
            for number in (signal.SIGINT, signal.SIGTERM):
                restore.callback(signal.signal, number, signal.signal(number, note))
        yield requested
    if requested.is_set():
        raise Interrupted if received == {signal.SIGINT} else KeyboardInterrupt
