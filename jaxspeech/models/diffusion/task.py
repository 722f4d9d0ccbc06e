"""How the trainer trains a diffusion model."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self

from jax import Array

from jaxspeech.audio.files import read_audio
from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.pictures import draw_mels
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import ConfigError
from jaxspeech.models.base import Params
from jaxspeech.models.diffusion import features
from jaxspeech.models.diffusion.config import CEPSTRA, DiffusionConfig
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.module import GaussianDiffusion
from jaxspeech.models.task import Preview, Task
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import sequence_mask
from jaxspeech.randomness import fold_each, frame_noise

_DROPOUT_DRAW, _NOISE_DRAW = 0, 1
_LONGEST_PREVIEW = 1024  # Frames: 12 s at the usual rates.


class DiffusionTask(Task):
    config: DiffusionConfig

    def __init__(self, config: DiffusionConfig) -> None:
        if config.mel is None or config.conditioner is None:
            raise ConfigError("Training on audio needs model.mel and model.conditioner. Set both.")
        self.config, self.spec, self.conditioner = config, config.mel, config.conditioner

    @property
    def feature_settings(self) -> dict[str, Any]:
        return {
            "revision": features.REVISION,
            "mel": self.spec.as_feature_settings(),
            "encoder": self.conditioner.encoder,
            "unit_width": self.conditioner.unit_width,
        }

    def extract(self, recording: Recording) -> Features:
        conditioner = self.conditioner
        if conditioner.encoder != CEPSTRA or conditioner.speaker_embedding_width:
            raise ConfigError(
                f"jaxspeech cannot compute {conditioner.encoder} units or speaker embeddings. "
                f"Set model.conditioner.encoder to {CEPSTRA}, with no speaker_embedding_width."
            )
        if conditioner.unit_width > self.spec.bins:
            raise ConfigError(
                f"A mel of {self.spec.bins} bins has no {conditioner.unit_width} cepstra. "
                "Lower model.conditioner.unit_width."
            )
        audio = read_audio(recording.path, self.spec.sample_rate)
        return features.analyse(audio, self.spec, conditioner)

    def for_corpus(self, store: FeatureStore, resumed: Any = None) -> Self:
        conditioner = dataclasses.replace(self.conditioner, speakers=store.speakers)
        return type(self)(dataclasses.replace(self.config, conditioner=conditioner))

    def loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        return self._loss(params, batch, keys, Dropout.from_keys(fold_each(keys, _DROPOUT_DRAW)))

    def validation_loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        return self._loss(params, batch, keys, NO_DROPOUT)

    def _loss(
        self, params: Params, batch: Mapping[str, Array], keys: Array, dropout: Dropout
    ) -> Array:
        module = GaussianDiffusion(self.config).bind({"params": params})
        mel, t = batch["mel"], self.config.build_objective().times(batch["quantile"])
        noise = frame_noise(fold_each(keys, _NOISE_DRAW), mel.shape)
        condition = module.condition(batch["units"], batch["f0"], batch["volume"], batch["speaker"])
        mask = sequence_mask(batch["lengths"], mel.shape[1])
        return module.loss(mel, condition, t, noise, mask, dropout)

    def model(self, params: Params) -> DiffusionModel:
        return DiffusionModel(self.config, params)

    def preview(self, params: Params, store: FeatureStore, clip: Clip) -> Preview:
        process, recorded = self.config.diffusion, store.read(clip, frames=_LONGEST_PREVIEW)
        shallow = process.trained_levels < process.timesteps
        result = self.model(params).generate(
            recorded["units"][None],
            recorded["f0"][None],
            recorded["volume"][None],
            clip.speaker,
            mel=recorded["mel"][None] if shallow else None,
        )
        title = "shallow run from the recording" if shallow else "sampled from pure noise"
        mels = {"recording": recorded["mel"], title: result.mel[0]}
        draw = functools.partial(draw_mels, mels=mels, spec=self.spec)
        return Preview(draw, mel_to_audio(result.mel[0], self.spec), self.spec.sample_rate)
