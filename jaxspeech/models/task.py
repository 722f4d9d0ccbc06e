"""All that the trainer knows of a family."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxspeech.data.batches import Batches, BatchPlan, CropBatches
from jaxspeech.data.corpus import Recording, read_corpus
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import InputError, some_of
from jaxspeech.models.base import Model, ModelConfig, Params

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Preview:
    """What a validation lets the user hear and see."""

    draw: Callable[[Path], None]  # Saves the picture.
    audio: np.ndarray | None = None  # [samples]
    sample_rate: int = 0


class Task(abc.ABC):
    """Made from a model config. The defaults suit a family that trains on crops of audio."""

    config: ModelConfig
    stores_text: ClassVar[bool] = False  # Whether its features depend on the transcripts.

    def check_plan(self, plan: BatchPlan) -> None:  # noqa: B027
        """Refuses, before any features are computed, batches that it could learn nothing from."""

    def recordings(self, path: Path) -> list[Recording]:
        return read_corpus(path)

    @property
    @abc.abstractmethod
    def feature_settings(self) -> dict[str, Any]:
        """Everything that `extract` depends on. Stored features are rebuilt when it changes."""

    @abc.abstractmethod
    def extract(self, recording: Recording) -> Features:
        """One recording's features."""

    def for_corpus(self, store: FeatureStore, resumed: Any = None) -> Self:
        """The task with what the corpus decides, such as speakers, filled into its config.

        `resumed` is the config of the run that is being continued, if there is one.
        """
        return self

    def usable(self, clips: Sequence[Clip], plan: BatchPlan) -> Sequence[Clip]:
        """The clips that it can train on. It says which it leaves out."""
        return clips

    @staticmethod
    def _without(clips: Sequence[Clip], faults: Mapping[Clip, str | None]) -> list[Clip]:
        named = [f"{clip.name} {fault}" for clip, fault in faults.items() if fault]
        if len(named) == len(clips):
            raise InputError(f"No clip can be used: {some_of(named, 2)}. Check the corpus.")
        for fault in named:
            log.warning("Left out: %s.", fault)
        return [clip for clip in clips if not faults.get(clip)]

    def batches(self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan) -> Batches:
        return CropBatches(store, clips, plan.size, plan.crop_frames, plan.seed)

    def calibrate(self, params: Params, batch: Mapping[str, Array]) -> Params:
        """New parameters, fitted to the first batch before any step is taken."""
        return params

    @abc.abstractmethod
    def loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        """The mean loss on one of `batches`, given a key per row."""

    def validation_loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        return self.loss(params, batch, keys)

    @abc.abstractmethod
    def model(self, params: Params) -> Model[Any]: ...

    @abc.abstractmethod
    def preview(self, params: Params, store: FeatureStore, clip: Clip) -> Preview: ...
