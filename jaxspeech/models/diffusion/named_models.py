"""Finds the encoder and the vocoder that a diffusion model's config names."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import jaxspeech
from jaxspeech.errors import InputError
from jaxspeech.models.diffusion.config import CEPSTRA, DiffusionConfig
from jaxspeech.models.diffusion.units import CONTENTVEC, check_known
from jaxspeech.models.diffusion.upstream_config import SOVITS, named_files
from jaxspeech.storage import StrPath

log = logging.getLogger(__name__)

_SOVITS_CONTENTVEC = "pretrain/checkpoint_best_legacy_500.pt"


def find_encoder(config: DiffusionConfig, near: StrPath = ".") -> Any:
    """None where the units need none. `near` is where the model lies."""
    conditioner, origin = config.conditioner, config.origin
    if conditioner is None or conditioner.encoder == CEPSTRA:
        return None
    check_known(conditioner.encoder)
    if conditioner.encoder_source:
        return jaxspeech.load(conditioner.encoder_source)
    named = origin.encoder_path if origin else None
    if origin and origin.project == SOVITS:
        named = _SOVITS_CONTENTVEC
    if path := next(named_files(named, Path(near)), None):
        log.info("The encoder is %s.", path)
        return jaxspeech.load(path)
    weights = (
        "HuBERT base"
        if conditioner.encoder.startswith("hubert")
        else f"ContentVec, such as {CONTENTVEC}"
    )
    raise InputError(
        f"This model takes its units from the {conditioner.encoder} encoder"
        f"{f', and {named} was not found' if named else ''}. Give {weights} with --encoder "
        "(model.conditioner.encoder_source in a recipe), or its output with --units."
    )


def find_vocoder(config: DiffusionConfig, near: StrPath = ".") -> Any:
    """None where the config names none, or it is not there."""
    if not (named := config.origin and config.origin.vocoder_path):
        return None
    if path := next(named_files(named, Path(near)), None):
        log.info("The vocoder is %s.", path)
        return jaxspeech.load(path)
    return None


def as_configured(config: DiffusionConfig, vocoder: Any) -> Any:
    """An NSF-HiFiGAN's own files do not say that it takes log10 mels. The model's config does."""
    is_nsf = getattr(getattr(vocoder, "config", None), "harmonics", None)
    if not (is_nsf and config.origin and config.origin.vocoder == "nsf-hifigan-log10"):
        return vocoder
    mel = dataclasses.replace(vocoder.mel, log10=True)
    return dataclasses.replace(vocoder, config=dataclasses.replace(vocoder.config, mel=mel))
