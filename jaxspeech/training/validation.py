"""Validation: a loss on fixed crops with fixed noise, and a sample to hear and see."""

import logging
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from jaxspeech.audio.files import write_audio
from jaxspeech.audio.pictures import draw_mels
from jaxspeech.data.batches import CropBatches
from jaxspeech.data.store import Clip, FeatureStore
from jaxspeech.models.base import Params, Task
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.step import Stepper

log = logging.getLogger(__name__)

_BATCHES = 4
_LONGEST_SAMPLE = 1024  # Frames: 12 s at the usual rates.


class Validator:
    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        stepper: Stepper,
        store: FeatureStore,
        clips: Sequence[Clip],
    ) -> None:
        self._task, self._stepper, self._store, self._clip = task, stepper, store, clips[0]
        train = recipe.train
        self._batches = CropBatches(
            store, clips, train.batch_size, recipe.data.crop_frames, train.seed
        )

    def loss(self, params: Params) -> float:
        stepper = self._stepper
        losses = [
            stepper.validation_loss(params, stepper.place(self._batches.at(index)), index)
            for index in range(_BATCHES)
        ]
        return float(np.mean(losses))

    def write_sample(self, params: Params, step: int, folder: Path) -> None:
        features = self._store.read(self._clip, frames=_LONGEST_SAMPLE)
        preview = self._task.preview(
            params, features, self._store.speakers.index(self._clip.speaker)
        )
        stem = f"step-{step:08d}-{PurePosixPath(self._clip.name).stem:.50}"
        sound, picture = folder / f"{stem}.wav", folder / f"{stem}.png"
        write_audio(sound, preview.audio, preview.spec.sample_rate)
        draw_mels(picture, preview.mels, preview.spec)
        log.info("Listen to %s and look at %s", sound, picture)
