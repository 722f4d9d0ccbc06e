"""Validation: a loss on fixed batches with fixed noise, and a sample to hear and see."""

import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from jaxspeech.audio.files import write_audio
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.store import Clip, FeatureStore
from jaxspeech.models.base import Params
from jaxspeech.models.task import Task
from jaxspeech.training.step import Stepper

log = logging.getLogger(__name__)


class Validator:
    def __init__(
        self,
        task: Task,
        stepper: Stepper,
        store: FeatureStore,
        clips: Sequence[Clip],
        plan: BatchPlan,
    ) -> None:
        self._task, self._stepper, self._store, self._clip = task, stepper, store, clips[0]
        # Padding costs less here than compiling for several shapes.
        self._batches = task.batches(store, clips, dataclasses.replace(plan, buckets=1))

    def loss(self, params: Params) -> float:
        stepper, losses, frames = self._stepper, [], []
        for index, batch in enumerate(self._batches.for_validation()):
            losses.append(stepper.validation_loss(params, stepper.place(batch), index))
            frames.append(batch["lengths"].sum())
        return float(np.average(losses, weights=frames))

    def write_sample(self, params: Params, step: int, folder: Path) -> None:
        preview = self._task.preview(params, self._store, self._clip)
        stem = f"step-{step:08d}-{PurePosixPath(self._clip.name).stem:.50}"
        sound, picture = folder / f"{stem}.wav", folder / f"{stem}.png"
        preview.draw(picture)
        if preview.audio is None:
            log.info("Look at %s", picture)
        else:
            write_audio(sound, preview.audio, preview.sample_rate)
            log.info("Listen to %s and look at %s", sound, picture)
