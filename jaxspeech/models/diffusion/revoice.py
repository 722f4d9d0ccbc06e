"""Audio to audio: analyse a recording, sample a mel for it, and make that audible."""

from typing import Any

import numpy as np

from jaxspeech.audio.prosody import SILENT_VOLUME
from jaxspeech.buckets import resize
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.diffusion.config import CEPSTRA
from jaxspeech.models.diffusion.features import analyse, stretch
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.vocoder import Vocoder, check_vocoder, make_audible

MAX_KEY = 48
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
    key: float = 0.0,
    units: np.ndarray | None = None,
    k_step: int | None = None,
    **options: Any,
) -> np.ndarray:
    """Says `audio` again in the model's voice, at the same length.

    Args:
        model: A model with a conditioner.
        audio: `[samples]` at the model's sample rate.
        vocoder: A model that turns mels into sound. Without one, Griffin-Lim does.
        key: Semitones to raise the pitch by.
        units: `[any length, unit_width]` from the model's encoder, stretched to fit the recording.
            Needed unless that encoder is the built-in cepstra.
        k_step: Makes the run shallow, starting from the recording's own mel.
        **options: Passed to `generate`, such as `speaker`, `sampler`, `steps` and `seed`.
    """
    sample_rate_of(model)
    spec, conditioner = model.config.mel, model.config.conditioner
    assert spec is not None and conditioner is not None
    if vocoder is not None:
        check_vocoder(vocoder, spec)
    if not abs(key) <= MAX_KEY:
        raise InputError(
            f"key is in semitones and must be from -{MAX_KEY} to {MAX_KEY}, not {key}."
        )
    if units is None and conditioner.encoder != CEPSTRA:
        raise InputError(
            f"This model takes its units from the {conditioner.encoder} encoder, which jaxspeech "
            "does not include. Pass that encoder's output for this recording with --units."
        )
    audio = inputs.check_finite("audio", inputs.float_array("audio", audio, samples=None))
    frames = -(-len(audio) // spec.hop)
    features = analyse(resize(audio, frames * spec.hop), spec, conditioner)
    if units is not None:
        units = inputs.float_array("units", units, time=None, channels=conditioner.unit_width)
        features["units"] = stretch(units, frames)

    mel = model.generate(
        features["units"][None],
        features["f0"][None] * 2 ** (key / 12),
        features["volume"][None],
        mel=None if k_step is None else features["mel"][None],
        k_step=k_step,
        **options,
    ).mel[0]
    # Few training sets hold true silence, so a model would fill it with breath or babble.
    sounding = np.convolve(features["volume"] > SILENT_VOLUME, np.ones(2 * _SILENCE_MARGIN + 1))
    mel[sounding[_SILENCE_MARGIN:-_SILENCE_MARGIN] == 0] = np.log(spec.floor)
    return make_audible([mel], spec, vocoder, options.get("seed"))[0][: len(audio)]
