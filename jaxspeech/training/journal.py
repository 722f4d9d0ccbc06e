"""What a run records for people: `metrics.jsonl`, TensorBoard's events, samples and profiles."""

import contextlib
import json
import logging
import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxspeech import storage
from jaxspeech.audio.files import write_audio
from jaxspeech.audio.pictures import encode_figure
from jaxspeech.models.task import Preview
from jaxspeech.training.run_folder import METRICS, SAMPLES

log = logging.getLogger(__name__)

_UPLOAD_EVERY = 60.0  # Seconds.


def read_metrics(root: Path, last_step: int) -> list[dict[str, Any]]:
    """The lines up to a step. Later ones are of steps that a killed run never saved."""
    lines, path = [], root / METRICS
    for text in path.read_bytes().splitlines() if path.exists() else []:
        with contextlib.suppress(ValueError):  # A kill can cut the last line short.
            if (line := json.loads(text))["step"] <= last_step:
                lines.append(line)
    return lines


class Journal:
    """For one host. A bucket cannot be appended to, so there it writes locally and uploads."""

    def __init__(self, root: Path, start: int, lines: list[dict[str, Any]]) -> None:
        from tensorboardX import SummaryWriter  # Slow to import.

        self._root, self._scratch = root, tempfile.TemporaryDirectory()
        self._folder = Path(self._scratch.name) if storage.is_remote(root) else root
        self._uploaded: dict[Path, tuple[int, int]] = {}
        self._last_upload = time.monotonic()
        storage.write_text(self._folder / METRICS, "".join(json.dumps(x) + "\n" for x in lines))
        self._board = SummaryWriter(
            str(self._folder / "tensorboard"), purge_step=start + 1, filename_suffix=f".{start}"
        )

    def write(self, step: int, **values: float) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        with (self._folder / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step} | finite) + "\n")
        for name, value in values.items():
            self._board.add_scalar(name, value, step)
        if time.monotonic() > self._last_upload + _UPLOAD_EVERY:
            self.flush()

    def show(self, step: int, name: str, preview: Preview) -> None:
        from matplotlib.image import imread

        sound, picture = (
            Path(SAMPLES, f"step-{step:08d}-{name:.50}.{end}") for end in ("wav", "png")
        )
        storage.write_bytes(self._folder / picture, encode_figure(preview.figure))
        self._board.add_image(
            "sample", imread(self._folder / picture)[..., :3], step, dataformats="HWC"
        )
        if preview.audio is None:
            log.info("Look at %s", self._root / picture)
            return
        write_audio(self._folder / sound, preview.audio, preview.sample_rate)
        audio = np.nan_to_num(preview.audio / np.abs(preview.audio).max(initial=1.0))
        self._board.add_audio("sound", audio, step, preview.sample_rate)
        log.info("Listen to %s and look at %s", self._root / sound, self._root / picture)

    @contextlib.contextmanager
    def profile(self) -> Iterator[None]:
        with jax.profiler.trace(self._folder / "tensorboard"):
            yield
        log.info("The profile is in %s.", self._root / "tensorboard/plugins/profile")

    def flush(self) -> None:
        self._board.flush()
        self._last_upload = time.monotonic()
        for path in Path(self._scratch.name).rglob("*"):
            version = (file := path.stat()).st_size, file.st_mtime_ns
            if path.is_file() and self._uploaded.get(path) != version:
                storage.copy(path, self._root / path.relative_to(self._folder))
                self._uploaded[path] = version

    def close(self) -> None:
        self._board.close()
        self.flush()
        self._scratch.cleanup()
