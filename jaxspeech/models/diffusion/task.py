"""How the trainer trains a diffusion model."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxspeech.audio.files import read_audio
from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.pictures import mel_figure
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.corpus import Recording
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import ConfigError, InputError
from jaxspeech.models.base import Params
from jaxspeech.models.diffusion import features, upstream_features
from jaxspeech.models.diffusion.config import CEPSTRA, DiffusionConfig
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.module import GaussianDiffusion
from jaxspeech.models.diffusion.named_models import find_encoder
from jaxspeech.models.diffusion.units import CONTENTVEC, UnitEncoder
from jaxspeech.models.task import Preview, Shapes, Task, grown_speakers, shapes_of
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import sequence_mask
from jaxspeech.randomness import fold_each, frame_noise

_DROPOUT_DRAW, _NOISE_DRAW, _AUGMENTATION_DRAW = range(3)
_LONGEST_PREVIEW = 1024  # Frames: 12 s at the usual rates.


class DiffusionTask(Task):
    model_type = DiffusionModel
    config: DiffusionConfig

    def __init__(self, config: DiffusionConfig) -> None:
        if config.mel is None or config.conditioner is None:
            raise ConfigError("Training on audio needs model.mel and model.conditioner. Set both.")
        self.config, self.spec, self.conditioner = config, config.mel, config.conditioner
        if self.conditioner.speaker_embedding_width:
            raise ConfigError(
                "jaxspeech cannot compute speaker embeddings, so it cannot train a model with "
                "model.conditioner.speaker_embedding_width."
            )
        if self.conditioner.encoder == CEPSTRA and self.conditioner.unit_width > self.spec.bins:
            raise ConfigError(
                f"A mel of {self.spec.bins} bins has no {self.conditioner.unit_width} cepstra. "
                "Lower model.conditioner.unit_width."
            )

    def recordings(self, path: Path) -> list[Recording]:
        conditioner = self.conditioner
        computes = conditioner.encoder == CEPSTRA or conditioner.encoder_source
        if not computes and (stored := upstream_features.find_features(path)):
            return stored
        recordings = super().recordings(path)
        if not computes:
            raise ConfigError(
                f"{path} holds no features of so-vits-svc (made with --use_diff) or DDSP-SVC. To "
                f"compute {conditioner.encoder} units, set model.conditioner.encoder_source to "
                f"that encoder's weights, such as {CONTENTVEC}."
            )
        return recordings

    @property
    def needs_accelerator(self) -> bool:
        return bool(self.conditioner.encoder_source)

    @functools.cached_property
    def _encoder(self) -> UnitEncoder | None:
        try:
            model = find_encoder(self.config)
            return model and UnitEncoder.of(self.config, model)
        except (InputError, OSError) as error:  # It is not the fault of the recording at hand.
            raise ConfigError(str(error)) from None

    @property
    def feature_settings(self) -> dict[str, Any]:
        optional = {
            "augmented": self.conditioner.key_shift,
            "source": self.conditioner.encoder_source,
        }
        return {
            "revision": features.REVISION,
            "mel": self.spec.as_feature_settings(),
            "encoder": self.conditioner.encoder,
            "unit_width": self.conditioner.unit_width,
        } | {name: value for name, value in optional.items() if value}

    def extract(self, recording: Recording) -> Features:
        conditioner = self.conditioner
        if recording.extras:
            return upstream_features.read_features(recording, self.spec.bins, conditioner)
        audio = read_audio(recording.path, self.spec.sample_rate)
        augmented = (
            features.augment(audio, self.spec, recording.name) if conditioner.key_shift else {}
        )
        analysed = features.analyse(audio, self.spec, conditioner)
        if self._encoder:
            analysed["units"] = self._encoder(audio, len(analysed["mel"]))
        return analysed | augmented

    def for_corpus(self, store: FeatureStore, resumed: Any = None, grow: bool = False) -> Self:
        speakers = grown_speakers(self.speakers if grow else (), store.speakers)
        conditioner = dataclasses.replace(self.conditioner, speakers=speakers)
        return type(self)(dataclasses.replace(self.config, conditioner=conditioner))

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.conditioner.speakers

    @property
    def tables(self) -> dict[str, tuple[str, ...]]:
        return {"conditioner/speakers": self.speakers}

    def batch_shapes(self, plan: BatchPlan) -> Shapes:
        track, mel = (plan.crop_frames,), (plan.crop_frames, self.spec.bins)
        rows = {"mel": mel, "units": (*track, self.conditioner.unit_width), "f0": track}
        if self.conditioner.key_shift:
            rows |= {"augmented_mel": mel, "augmented_volume": track, "key_shift": track}
        return shapes_of(plan, (), **rows, volume=track, quantile=())

    def losses(
        self, params: Params, batch: Mapping[str, Array], keys: Array, training: bool
    ) -> Array:
        module = GaussianDiffusion(self.config).bind({"params": params})
        dropout = Dropout.from_keys(fold_each(keys, _DROPOUT_DRAW)) if training else NO_DROPOUT
        mel, f0, volume, shift = batch["mel"], batch["f0"], batch["volume"], None
        if training and self.conditioner.key_shift:
            chosen = jax.vmap(jax.random.bernoulli)(fold_each(keys, _AUGMENTATION_DRAW))[:, None]
            mel = jnp.where(chosen[..., None], batch["augmented_mel"], mel)
            volume = jnp.where(chosen, batch["augmented_volume"], volume)
            shift = jnp.where(chosen, batch["key_shift"], 0)[:, 0]
            f0 = f0 * 2 ** (shift[:, None] / 12)
        t = self.config.build_objective().times(batch["quantile"])
        noise = frame_noise(fold_each(keys, _NOISE_DRAW), mel.shape)
        condition = module.condition(batch["units"], f0, volume, batch["speaker"], shift)
        mask = sequence_mask(batch["lengths"], mel.shape[1])
        return module.loss(mel, condition, t, noise, mask, dropout)[None]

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
        figure = mel_figure(mels, self.spec, recorded["f0"])
        return Preview(figure, mel_to_audio(result.mel[0], self.spec), self.spec.sample_rate)
