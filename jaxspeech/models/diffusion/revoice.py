"""Audio to audio: analyse a recording, sample a mel for it, and make that audible."""

import logging
from typing import Any

import numpy as np

from jaxspeech.audio.mel import MelSpec, mel_spectrogram
from jaxspeech.audio.prosody import SILENT_VOLUME
from jaxspeech.buckets import resize
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.diffusion.config import CEPSTRA
from jaxspeech.models.diffusion.features import analyse, stretch
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.named_models import as_configured, find_encoder
from jaxspeech.models.diffusion.units import UnitEncoder
from jaxspeech.models.vocoder import Vocoder, check_vocoder, make_audible

log = logging.getLogger(__name__)

MAX_KEY, USUAL_K_STEP = 48, 100
_MOST_MISMATCH = 0.25  # Seconds.
_SILENCE_MARGIN = 4  # Frames around any sound that are left as the model made them.


def sample_rate_of(model: DiffusionModel) -> int:
    """The rate at which `revoice` takes and gives audio."""
    if not isinstance(model, DiffusionModel):
        raise InputError(f"A {model.config.family} model cannot revoice. Give a diffusion model.")
    if model.config.mel is None or model.config.conditioner is None:
        raise InputError(
            "This model has no conditioner, so it cannot follow a recording. "
            "Call its `generate(condition=...)` from Python."
        )
    return model.config.mel.sample_rate


def revoice(
    model: DiffusionModel,
    audio: np.ndarray,
    *,
    vocoder: Vocoder[Any] | None = None,
    encoder: Any = None,
    key: float = 0.0,
    units: np.ndarray | None = None,
    k_step: int | None = None,
    start_from: np.ndarray | None = None,
    **options: Any,
) -> np.ndarray:
    """Says `audio` again in the model's voice, at the same length.

    Args:
        model: A model with a conditioner.
        audio: `[samples]` at the model's sample rate.
        vocoder: A model that turns mels into sound. Without one, Griffin-Lim does.
        encoder: A loaded ContentVec or HuBERT. By default, the one that the model's config names.
        key: Semitones to raise the pitch by.
        units: `[any length, unit_width]` in place of the encoder's, stretched to fit.
        k_step: Makes the run shallow, starting from the recording's own mel.
        start_from: `[samples]` as long as `audio`, whose mel a shallow run starts from instead.
        **options: Passed to `generate`, such as `speaker`, `sampler`, `steps` and `seed`.
    """
    sample_rate_of(model)
    spec, conditioner = model.config.mel, model.config.conditioner
    assert spec is not None and conditioner is not None
    if (vocoder := as_configured(model.config, vocoder)) is not None:
        check_vocoder(vocoder, spec)
    if not abs(key) <= MAX_KEY:
        raise InputError(
            f"key is in semitones and must be from -{MAX_KEY} to {MAX_KEY}, not {key}."
        )
    audio = _samples("audio", audio)
    frames = -(-len(audio) // spec.hop)
    whole_hops = resize(audio, frames * spec.hop)
    features = analyse(whole_hops, spec, conditioner)
    if units is not None:
        units = inputs.float_array("units", units, time=None, channels=conditioner.unit_width)
        features["units"] = stretch(units, frames)
    elif conditioner.encoder != CEPSTRA:
        encoder = encoder or find_encoder(model.config)
        features["units"] = UnitEncoder.of(model.config, encoder)(whole_hops, frames)
    elif encoder is not None:
        raise InputError("This model's units are cepstra, so it takes no encoder. Leave it out.")
    if start_from is not None:
        features["mel"] = _start_mel(_samples("start_from", start_from), len(whole_hops), spec)
    process = model.config.diffusion
    if k_step is None and (start_from is not None or process.trained_levels < process.timesteps):
        k_step = process.k_step_max or min(USUAL_K_STEP, process.timesteps)

    f0 = features["f0"] * 2 ** (key / 12)
    mel = model.generate(
        features.pop("units")[None],
        f0[None],
        features["volume"][None],
        mel=None if k_step is None else features["mel"][None],
        k_step=k_step,
        **options,
    ).mel[0]
    # Few training sets hold true silence, so a model would fill it with breath or babble.
    sounding = np.convolve(features["volume"] > SILENT_VOLUME, np.ones(2 * _SILENCE_MARGIN + 1))
    sounding = sounding[_SILENCE_MARGIN:-_SILENCE_MARGIN] > 0
    mel[~sounding] = np.log(spec.floor)
    if vocoder is None and (origin := model.config.origin) and origin.vocoder_path:
        log.warning("Griffin-Lim makes the sound. Give %s with --vocoder.", origin.vocoder_path)
    sound = make_audible([mel], spec, vocoder, options.get("seed"), [f0])[0]
    _fade_silences(sound.reshape(frames, spec.hop), sounding)
    return sound[: len(audio)]


def _fade_silences(sound: np.ndarray, sounding: np.ndarray) -> None:
    """Takes out, in `[frames, hop]`, whatever hum a vocoder makes of an empty mel."""
    level = np.pad(sounding, 1, "edge").astype(np.float32)
    edges, quiet = np.maximum(level[:-1], level[1:]), np.flatnonzero(~sounding)
    sound[quiet] *= np.linspace(edges[quiet], edges[quiet + 1], sound.shape[1], axis=1)


def _samples(name: str, audio: Any) -> np.ndarray:
    return inputs.check_finite(name, inputs.float_array(name, audio, samples=None))


def _start_mel(start: np.ndarray, samples: int, spec: MelSpec) -> np.ndarray:
    if abs(len(start) - samples) > _MOST_MISMATCH * spec.sample_rate + spec.hop:
        raise InputError(
            f"The recording to start from lasts {len(start) / spec.sample_rate:.2f} s, but the "
            f"input {samples / spec.sample_rate:.2f} s. Give one that follows the input."
        )
    return mel_spectrogram(resize(start, samples), spec)
