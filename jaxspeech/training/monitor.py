"""Watches the steps: the progress bar, `metrics.jsonl`, and steps that were not finite."""

import contextlib
import json
import logging
import math
import time
from pathlib import Path

from tqdm.auto import tqdm

from jaxspeech import storage
from jaxspeech.errors import UserError
from jaxspeech.training.recipe import TrainConfig
from jaxspeech.training.step import Report

log = logging.getLogger(__name__)

MOST_SKIPS_IN_A_ROW = 10


class Monitor:
    def __init__(self, path: Path, config: TrainConfig, start: int) -> None:
        self._path, self._config = path, config
        self._forget_after(start)
        self._bar = tqdm(desc="training", initial=start, total=config.steps, disable=None)
        self._pending: tuple[int, Report] | None = None
        self._skips = 0
        self._last_line = start, time.monotonic()

    def record(self, step: int, report: Report) -> None:
        """Reads each report one step late, so that the device never waits for the host."""
        self.catch_up()
        self._pending = step, report

    def catch_up(self) -> None:
        """Waits for the last recorded step and accounts for it."""
        if self._pending is None:
            return
        (step, report), self._pending = self._pending, None
        loss, grad_norm = float(report.loss), float(report.grad_norm)
        self._bar.update()
        if not math.isfinite(loss + grad_norm):
            self._note_skip(step)
            return
        self._skips = 0
        if step % self._config.log_every == 0 or step == self._config.steps:
            (last_step, then), now = self._last_line, time.monotonic()
            self._last_line = step, now
            speed = (step - last_step) / (now - then)
            self.write(step, loss=loss, grad_norm=grad_norm, steps_per_second=speed)
            self._bar.set_postfix(loss=f"{loss:.4f}")
            if self._bar.disable:  # A log file gets lines in place of the bar.
                log.info("step %d of %d: loss %.4f", step, self._config.steps, loss)

    def write(self, step: int, **values: float) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step} | finite) + "\n")

    def close(self) -> None:
        self._bar.close()

    def _note_skip(self, step: int) -> None:
        self._skips += 1
        self.write(step, skipped=True)
        log.warning("Skipped step %d: its loss or gradient is not finite.", step)
        if self._skips == MOST_SKIPS_IN_A_ROW:
            raise UserError(
                f"Stopped after {self._skips} steps in a row that were not finite. Saved steps are "
                "untouched. Lower train.learning_rate, or set train.max_grad_norm."
            )

    def _forget_after(self, start: int) -> None:
        """Drops the lines of steps that a killed run never saved, since they will be run again."""
        kept = []
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            with contextlib.suppress(ValueError):  # A kill can cut the last line short.
                if json.loads(line)["step"] <= start:
                    kept.append(line + b"\n")
        with storage.staged(self._path) as draft:
            draft.write_bytes(b"".join(kept))
