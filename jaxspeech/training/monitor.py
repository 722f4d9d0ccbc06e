"""Watches the steps: progress, speed, steps that were not finite, and requests to stop."""

import collections
import logging
import math
import time
from typing import NamedTuple

import jax

from jaxspeech.errors import UserError
from jaxspeech.progress import Progress
from jaxspeech.training.journal import Journal
from jaxspeech.training.recipe import TrainConfig
from jaxspeech.training.step import Report

log = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 10


class Taken(NamedTuple):
    """A step that has been started."""

    step: int
    report: Report
    waited: float  # Seconds, for its batch.
    at_peak: float  # The seconds that its arithmetic would take at the devices' peak, or 0.


class Monitor:
    """Every host has one, and they decide alike. Only the leader's has a journal."""

    def __init__(
        self, journal: Journal | None, config: TrainConfig, start: int, frame_seconds: float
    ) -> None:
        self._journal, self._config, self._frame_seconds = journal, config, frame_seconds
        self._bar = Progress(
            desc="training", initial=start, total=config.steps, leave=True, disable=not journal
        )
        self._pending: Taken | None = None
        self._skips, self.must_stop = 0, False
        self._since, self._sums = time.monotonic(), collections.defaultdict[str, float](float)

    def record(self, taken: Taken) -> None:
        """Reads each report one step late, so that the device never waits for the host."""
        self.catch_up()
        self._pending = taken

    def catch_up(self) -> None:
        """Waits for the last recorded step and accounts for it."""
        taken, self._pending = self._pending, None
        if taken is None:
            return
        step, (loss, grad_norm, frames, stop) = taken.step, map(float, jax.device_get(taken.report))
        self.must_stop |= bool(stop)
        self._bar.update()
        for name, amount in {
            "steps_per_second": 1,
            "audio_seconds_per_second": frames * self._frame_seconds,
            "data_wait": taken.waited,
            "flop_utilisation": taken.at_peak,
        }.items():
            if amount or name == "data_wait":
                self._sums[name] += amount
        if not math.isfinite(loss + grad_norm):
            self._note_skip(step)
            return
        self._skips = 0
        if self._journal and (step % self._config.log_every == 0 or step == self._config.steps):
            then, self._since = self._since, time.monotonic()
            rates = {name: total / (self._since - then) for name, total in self._sums.items()}
            self._sums.clear()
            self._journal.write(step, loss=loss, grad_norm=grad_norm, **rates)
            self._bar.set_postfix(loss=f"{loss:.4f}")
            if self._bar.disable:  # A log file gets lines in place of the bar.
                log.info("step %d of %d: loss %.4f", step, self._config.steps, loss)

    def close(self) -> None:
        self._bar.close()

    def _note_skip(self, step: int) -> None:
        self._skips += 1
        if self._journal:
            self._journal.write(step, skipped=True)
            log.warning("Skipped step %d: its loss or gradient is not finite.", step)
        if self._skips == MOST_SKIPS_IN_A_ROW:
            raise UserError(
                f"Stopped after {self._skips} steps in a row that were not finite. Saved steps are "
                "untouched. Lower train.learning_rate, or set train.max_grad_norm."
            )
