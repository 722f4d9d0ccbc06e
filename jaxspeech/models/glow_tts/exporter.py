"""Writes the checkpoint and `config.json` that Glow-TTS or Vakyansh loads."""

import dataclasses
import functools
import json
import logging
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxspeech.interop.key_table import drain_params
from jaxspeech.interop.upstream_files import UpstreamFiles, with_weight_norm
from jaxspeech.models.export_form import Exported, cannot_express, check_form, example
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import DICTIONARY, GlowModel
from jaxspeech.models.glow_tts.upstream_config import (
    CLEANERS,
    CONFIG_NAME,
    ENGLISH_SYMBOLS,
    MEL_FIELDS,
    VAKYANSH_CLEANERS,
)
from jaxspeech.models.glow_tts.upstream_keys import WEIGHT_NORMED, key_table
from jaxspeech.text import arpabet
from jaxspeech.text.tokenizer import BLANK, TextConfig, name_symbols

log = logging.getLogger(__name__)

PROJECTS = ORIGINAL, VAKYANSH = "Glow-TTS", "Vakyansh"
_FORM = {
    "encoder.rotary": False,
    "mel.centred": True,
    "mel.log10": False,
    "mel.decibels": None,
    "mel.statistics": None,
    "mel.lws": False,
    "mel.floor": 1e-5,
}
_OWN_CLEANERS = {
    ORIGINAL: ("english_cleaners", "transliteration_cleaners", "basic_cleaners"),
    VAKYANSH: ("english_cleaners", "english_cleaner", "basic_indic_cleaners"),
}
_HARMLESS_STEPS = {"nfc", "apostrophes"}  # They leave tidy text as it is.
_DICTIONARY = "cmu_dictionary"


def to_upstream(model: GlowModel, project: str | None) -> Exported:
    """By default for Vakyansh, whose config can hold any table of single characters."""
    config, text = model.config, model.config.text
    has_phones = text.dictionary or any(len(symbol) > 1 for symbol in text.symbols)
    project = project or (ORIGINAL if has_phones else VAKYANSH)
    check_form(config, project, _FORM)
    tensors = with_weight_norm(drain_params(model.params, key_table(config)), WEIGHT_NORMED)
    data: dict[str, Any] = {"text_cleaners": _cleaners(text, project), "add_blank": text.add_blank}
    beside, symbols = {}, text.symbols
    if project == ORIGINAL:
        symbols = ENGLISH_SYMBOLS
        tensors["encoder.emb.weight"] = _in_english_order(tensors["encoder.emb.weight"], text)
    elif has_phones:
        raise cannot_express(project, "it reads phones, by model.text.dictionary or its symbols")
    else:
        data |= {"punc": "", "chars": "".join(symbols)}
    if text.dictionary:
        entries = arpabet.parse_dictionary(model.attachments[DICTIONARY]).items()
        lines = "".join(f"{word}  {phones}\n" for word, phones in entries)
        beside[_DICTIONARY], data["cmudict_path"] = lines.encode("latin-1", "replace"), _DICTIONARY
        log.info("Upstream looks for data.cmudict_path from its working folder.")
    values = {"data": _mel_values(config) | data, "model": _network_values(config)}
    beside[CONFIG_NAME] = json.dumps(values, indent=2).encode()
    files = UpstreamFiles(
        "G_1.pth", {"model": tensors, "iteration": 1, "learning_rate": 1.0}, beside
    )
    shared = [label for label in text.labels if label in (*symbols, BLANK)]
    return Exported(project, files, functools.partial(_probe, shared))


def _cleaners(text: TextConfig, project: str) -> list[str]:
    """The project's cleaners that take the model's steps between them."""
    # The two English cleaners differ only in how they spell out three abbreviations.
    left = {step.removeprefix("vakyansh-") for step in text.cleaners}
    table, names = VAKYANSH_CLEANERS if project == VAKYANSH else CLEANERS, []
    for name in _OWN_CLEANERS[project]:
        steps = {step.removeprefix("vakyansh-") for step in table[name]}
        if steps & left and steps <= left | _HARMLESS_STEPS:
            names.append(name)
            left -= steps
    if lacking := sorted(left - _HARMLESS_STEPS):
        raise cannot_express(project, f"it has no cleaner for {lacking} in model.text.cleaners")
    return names


def _in_english_order(table: np.ndarray, text: TextConfig) -> np.ndarray:
    """The embedding for upstream's fixed symbols. One that the model never had is zeros."""
    lost = [symbol for symbol in text.symbols if symbol not in ENGLISH_SYMBOLS]
    if spoken := [symbol for symbol in lost if any(map(str.isalnum, symbol))]:
        raise cannot_express(ORIGINAL, f"its table lacks the symbols {name_symbols(spoken)}")
    if lost:
        log.warning("%s drops %s from a text.", ORIGINAL, name_symbols(lost))
    rows = dict(zip(text.labels, table, strict=True))
    labels = dataclasses.replace(text, symbols=ENGLISH_SYMBOLS).labels
    return np.stack([rows.get(label, np.zeros_like(table[0])) for label in labels])


def _mel_values(config: GlowConfig) -> dict[str, Any]:
    fields = MEL_FIELDS | {"fmax": "mel_fmax", "bins": "n_mel_channels"}
    values = {theirs: getattr(config.mel, ours) for ours, theirs in fields.items()}
    return values | {"max_wav_value": 32768.0, "load_mel_from_disk": False, "add_noise": True}


def _network_values(config: GlowConfig) -> dict[str, Any]:
    encoder, prior, decoder = config.encoder, config.prior, config.decoder
    values = {
        "hidden_channels": encoder.channels,
        "hidden_channels_enc": encoder.channels,
        "n_layers_enc": encoder.layers,
        "n_heads": encoder.heads,
        "filter_channels": encoder.filter_channels,
        "kernel_size": encoder.kernel_size,
        "window_size": encoder.window,
        "block_length": encoder.reach,
        "p_dropout": encoder.dropout,
        "prenet": prior.prenet,
        "mean_only": prior.mean_only,
        "filter_channels_dp": prior.duration_channels,
        "hidden_channels_dec": decoder.channels,
        "n_blocks_dec": decoder.blocks,
        "n_block_layers": decoder.layers,
        "kernel_size_dec": decoder.kernel_size,
        "dilation_rate": decoder.dilation_rate,
        "n_sqz": decoder.squeeze,
        "n_split": decoder.mixed_channels,
        "sigmoid_scale": decoder.sigmoid_scale,
        "p_dropout_dec": decoder.dropout,
    }
    if len(config.speakers) > 1:
        values |= {"n_speakers": len(config.speakers), "gin_channels": config.speaker_width}
        if config.speakers != tuple(map(str, range(len(config.speakers)))):
            log.info("Upstream's speaker ids are %s.", dict(enumerate(config.speakers)))
    return values


def _probe(labels: Sequence[str], model: GlowModel) -> np.ndarray:
    """What the encoder makes of those labels, and the flow of noise. Neither is rounded."""
    config, rows = model.config, {label: i for i, label in enumerate(model.config.text.labels)}
    tokens, frames = np.array([[rows[label] for label in labels]]), 8 * config.decoder.squeeze
    speaker = np.abs(example(1, len(config.speakers)))

    @jax.jit
    def run(params: Any) -> Any:
        module: Any = model.module.bind({"params": params})
        prior = module.encode(tokens, np.array([len(labels)]), speaker)
        return prior, module.to_latent(
            example(1, frames, config.mel.bins), np.array([frames]), speaker
        )[0]

    return np.concatenate([np.ravel(part) for part in jax.tree.leaves(run(model.params))])
