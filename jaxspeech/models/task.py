"""All that the trainer knows of a family."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from jax import Array

from jaxspeech.data.batches import Batches, BatchPlan, CropBatches
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.models.base import Model, ModelConfig, Params


@dataclasses.dataclass(frozen=True)
class Preview:
    """What a validation lets the user hear and see."""

    audio: np.ndarray  # [samples]
    sample_rate: int
    draw: Callable[[Path], None]  # Saves the picture.


class Task(abc.ABC):
    """Made from a model config. The defaults suit a family that trains on crops of audio."""

    config: ModelConfig
    needs_text: ClassVar[bool] = False

    @property
    @abc.abstractmethod
    def feature_settings(self) -> dict[str, Any]:
        """Everything that `extract` depends on. Stored features are rebuilt when it changes."""

    @abc.abstractmethod
    def extract(self, path: Path) -> Features:
        """One recording's features."""

    @abc.abstractmethod
    def for_corpus(self, store: FeatureStore, resumed: Any = None) -> Self:
        """The task with what the corpus decides, such as speakers, filled into its config.

        `resumed` is the config of the run that is being continued, if there is one.
        """

    def usable(self, clips: Sequence[Clip], plan: BatchPlan) -> Sequence[Clip]:
        """The clips that it can train on. It says which it leaves out."""
        return clips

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
