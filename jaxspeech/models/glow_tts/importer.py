"""Imports Glow-TTS and Vakyansh checkpoints. Sizes come from the tensors; the config must agree."""

import logging
from pathlib import Path, PureWindowsPath
from typing import Any

from jaxspeech.errors import ConfigError, suggest
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import fill_params
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import DICTIONARY, GlowModel
from jaxspeech.models.glow_tts.upstream_config import (
    CLEANERS,
    CONFIG_NAME,
    ENGLISH_SYMBOLS,
    MEL_FIELDS,
    VAKYANSH_CLEANERS,
)
from jaxspeech.models.glow_tts.upstream_keys import key_table
from jaxspeech.text import arpabet

log = logging.getLogger(__name__)

IMPORTS = "Glow-TTS and Vakyansh's Glow-TTS"


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> GlowModel | None:
    """The model, or None if the checkpoint is from neither project."""
    if not checkpoint.has("encoder.proj_w.", "decoder.flows.0.logs"):
        return None
    upstream = UpstreamConfig.beside(checkpoint.path, CONFIG_NAME, given)
    dictionary = _find_dictionary(upstream, checkpoint.path)
    values = _network_settings(checkpoint, upstream)
    values["text"] = _text_settings(checkpoint, upstream)
    values["text"]["dictionary"] = dictionary and dictionary.name
    config = GlowConfig.parse(values, upstream.source)
    shapes = GlowModel.param_shapes(config)
    params = fill_params(checkpoint.tensors, key_table(config), shapes, checkpoint.path)
    attachments = {DICTIONARY: arpabet.read_dictionary(dictionary)} if dictionary else {}
    return GlowModel(config, params, attachments)


def _network_settings(checkpoint: Checkpoint, upstream: UpstreamConfig) -> dict[str, Any]:
    def found(key: str, value: Any) -> Any:
        upstream.check(key if "." in key else f"model.{key}", value, checkpoint.path)
        return value

    def channels(part: str, value: int) -> int:
        own = f"hidden_channels_{part}"
        return found(own if upstream.get(f"model.{own}") else "hidden_channels", value)

    def shape(name: str, rank: int = 3) -> tuple[int, ...]:
        return checkpoint.tensor(name, rank).shape

    bins, encoder_channels, _ = shape("encoder.proj_m.weight")
    filter_channels, _, encoder_kernel = shape("encoder.encoder.ffn_layers.0.conv_1.weight")
    _, decoder_channels, decoder_kernel = shape("decoder.flows.2.wn.in_layers.0.weight")
    relative, window = "encoder.encoder.attn_layers.0.emb_rel_k", None
    heads = upstream.get("model.n_heads", 2)
    if checkpoint.has(relative):
        _, offsets, depth = shape(relative)
        window, heads = offsets // 2, found("n_heads", encoder_channels // depth)

    mel = {ours: upstream.require(f"data.{key}") for ours, key in MEL_FIELDS.items()}
    settings: dict[str, Any] = {
        "mel": mel | {"bins": found("data.n_mel_channels", bins)},
        "encoder": {
            "channels": channels("enc", encoder_channels),
            "layers": found("n_layers_enc", checkpoint.count("encoder.encoder.attn_layers.")),
            "heads": heads,
            "filter_channels": found("filter_channels", filter_channels),
            "kernel_size": found("kernel_size", encoder_kernel),
            "window": found("window_size", window),
            "reach": upstream.get("model.block_length"),
            "dropout": upstream.get("model.p_dropout", 0),
        },
        "prior": {
            "prenet": found("prenet", checkpoint.has("encoder.pre.")),
            "mean_only": found("mean_only", not checkpoint.has("encoder.proj_s.")),
            "duration_channels": found(
                "filter_channels_dp", shape("encoder.proj_w.proj.weight")[1]
            ),
        },
        "decoder": {
            "blocks": found("n_blocks_dec", -(-checkpoint.count("decoder.flows.") // 3)),
            "layers": found("n_block_layers", checkpoint.count("decoder.flows.2.wn.in_layers.")),
            "channels": channels("dec", decoder_channels),
            "kernel_size": found("kernel_size_dec", decoder_kernel),
            "dilation_rate": upstream.get("model.dilation_rate", 5),
            "squeeze": found("n_sqz", shape("decoder.flows.0.logs")[1] // bins),
            "mixed_channels": found("n_split", shape("decoder.flows.1.weight", 2)[0]),
            "sigmoid_scale": upstream.get("model.sigmoid_scale", False),
            "dropout": upstream.get("model.p_dropout_dec", 0),
            "weight_norm": False,
        },
    }
    settings["mel"]["fmax"] = upstream.upper_edge("data.mel_fmax", "data.sampling_rate")
    if checkpoint.has("emb_g.") or upstream.get("model.n_speakers", 0) not in (0, 1):
        speakers, width = shape("emb_g.weight", 2)
        settings["speakers"] = list(map(str, range(found("n_speakers", speakers))))
        settings["speaker_width"] = found("gin_channels", width)
    return settings


def _text_settings(checkpoint: Checkpoint, upstream: UpstreamConfig) -> dict[str, Any]:
    symbols, known = ENGLISH_SYMBOLS, CLEANERS
    if is_vakyansh := upstream.get("data.chars") is not None:
        symbols = (*str(upstream.get("data.punc", "")), *str(upstream.get("data.chars")))
        known = VAKYANSH_CLEANERS
    names = upstream.require("data.text_cleaners")
    cleaners = []
    for name in map(str, names if isinstance(names, list) else [names]):
        if name not in known:
            raise ConfigError(
                f"{upstream.source}: data.text_cleaners has {name!r}. {suggest(name, known)}"
            )
        cleaners += known[name]

    add_blank = bool(upstream.get("data.add_blank"))
    rows = len(checkpoint.tensor("encoder.emb.weight", 2))
    if rows != len(symbols) + add_blank:
        table = "data.punc and data.chars" if is_vakyansh else "English table (no data.chars)"
        raise ConfigError(
            f"{upstream.source} gives {len(symbols) + add_blank} token ids by its {table} and "
            f"data.add_blank ({add_blank}), but the tensors in {checkpoint.path} have {rows}. "
            "Give this checkpoint's own config: the order of the symbols is recorded nowhere else."
        )
    return {"cleaners": cleaners, "symbols": symbols, "add_blank": add_blank}


def _find_dictionary(upstream: UpstreamConfig, checkpoint: Path) -> Path | None:
    if not (stated := upstream.get("data.cmudict_path")):
        return None
    # The path is relative to the project's root, which lies above the checkpoint or the config.
    relative = Path(PureWindowsPath(str(stated)).as_posix())
    anchors = [checkpoint, *([upstream.source] if isinstance(upstream.source, Path) else [])]
    candidates = [anchor.with_name(relative.name or "_") for anchor in anchors]
    candidates += [root / relative for anchor in anchors for root in anchor.absolute().parents]
    if found := next(filter(Path.is_file, [*candidates, relative]), None):
        return found
    log.warning(
        "The dictionary %s was not found, so words will be read from their letters, which this "
        "model has seen less of. To use it, put that file beside %s.",
        stated,
        checkpoint,
    )
    return None
