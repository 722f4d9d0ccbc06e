"""Times several sides of one piece of work, alternating between them, and prints the ratios."""

import contextlib
import itertools
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

OURS = "jaxspeech"
SHORTEST_TURN = 0.3  # Seconds.
LONGEST_RACE = 40  # Seconds, after which no further round starts.

results: list[dict[str, object]] = []
"""Every race so far."""


def check_agreement(name: str, actual: object, expected: object, tolerance: float) -> float:
    """The largest difference, relative to the largest value. Stops the benchmark if too large."""
    expected = expected.cpu().numpy() if hasattr(expected, "is_cuda") else expected
    error = float(np.abs(np.subtract(actual, expected)).max() / np.abs(expected).max())
    if not error <= tolerance:
        raise SystemExit(f"{name} differs by {error:.1e}, more than {tolerance:.0e}.")
    return error


def resident_megabytes(field: str, process: object = "self") -> float:
    with contextlib.suppress(OSError):
        status = Path(f"/proc/{process}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024
    return float("nan")


def first_call(call: Callable[[], object]) -> tuple[object, float, float]:
    """The result, the seconds, and the most host memory in MB that the call added (Linux only)."""
    process = getattr(call, "process", "self")
    with contextlib.suppress(OSError):
        Path(f"/proc/{process}/clear_refs").write_text("5")  # Resets the peak.
    before, start = resident_megabytes("VmRSS", process), time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    return result, seconds, getattr(call, "peak", resident_megabytes("VmHWM", process) - before)


def _seconds_per_call(call: Callable[[], object]) -> float:
    """Repeats a short call, which would otherwise mostly measure the cores waking up."""
    start, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SHORTEST_TURN:
        call()
        calls += 1
    return elapsed / calls


def race(
    title: str, sides: Mapping[str, Callable[[], object]], rounds: int, tolerance: float | None
) -> None:
    """Each side must wait for its device. With a tolerance, the results are compared first."""
    firsts = {name: first_call(call) for name, call in sides.items()}
    if tolerance is not None:
        error = max(
            check_agreement(f"{title}: {name}", firsts[OURS][0], result, tolerance)
            for name, (result, _, _) in firsts.items()
        )
        title += f" (outputs agree to {error:.0e})"
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    deadline = time.monotonic() + LONGEST_RACE
    for _ in itertools.takewhile(lambda _: time.monotonic() < deadline, range(rounds)):
        for name, call in sides.items():
            time.sleep(0.2)  # The previous side's threads spin for a while before they sleep.
            seconds[name].append(_seconds_per_call(call))

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    results.append(
        {"title": title.partition(" (")[0], "seconds": medians}
        | {"first": firsts[OURS][1], "megabytes": firsts[OURS][2]}
    )
    print(f"\n{title}")
    print(
        f"  {'':<15}{'median':>11}{'fastest':>11}"
        f"{'first call':>12}{'host peak':>12}{'our lead':>10}"
    )
    for name, times in seconds.items():
        median, (_, first, memory) = medians[name], firsts[name]
        lead = "" if name == OURS else f"{median / medians[OURS]:.2f}x"
        print(
            f"  {name:<15}{1e3 * median:>8.1f} ms{1e3 * min(times):>8.1f} ms"
            f"{first:>10.1f} s{memory:>+9.0f} MB{lead:>10}",
            flush=True,
        )
