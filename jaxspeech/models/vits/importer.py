"""Imports a Piper voice: its `.onnx`, and the `.onnx.json` beside it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxspeech.errors import CheckpointError, ConfigError
from jaxspeech.interop.checkpoint import Checkpoint, Tensors
from jaxspeech.interop.key_table import POINTWISE, TRANSPOSED, Key, Layout, fill_params, layer_keys
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.encoder_keys import encoder_layer_keys, norm_keys
from jaxspeech.models.hifigan import importer as hifigan
from jaxspeech.models.vits.config import VitsConfig
from jaxspeech.models.vits.model import VitsModel

IMPORTS = "Piper's voices"

_ENCODER = "enc_p.encoder"
_COLUMN = Layout(unit_axes=1)


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> VitsModel | None:
    """The model, or None if the checkpoint is another's."""
    if not ("convolutions" in checkpoint.extras and checkpoint.has("dp.flows.")):
        return None
    upstream = UpstreamConfig.beside(checkpoint.path, f"{checkpoint.path.name}.json", given)
    own = Checkpoint(checkpoint.path, _named(checkpoint), {})

    def shape(name: str, rank: int = 3) -> tuple[int, ...]:
        return own.tensor(name, rank).shape

    tokens, channels = shape("enc_p.emb.weight", 2)
    filter_channels, _, kernel_size = shape(f"{_ENCODER}.ffn_layers.0.conv_1.weight")
    _, offsets, depth = shape(f"{_ENCODER}.attn_layers.0.emb_rel_k")
    rows, width = shape("emb_g.weight", 2) if own.has("emb_g.") else (1, None)
    upstream.check("num_speakers", rows, own.path)
    values = {
        "text": _text(upstream),
        "tokens": tokens,
        "speakers": _speakers(upstream, rows),
        "speaker_width": width,
        "encoder": {
            "channels": channels,
            "layers": own.count(f"{_ENCODER}.attn_layers."),
            "heads": channels // depth,
            "filter_channels": filter_channels,
            "kernel_size": kernel_size,
            "window": offsets // 2,
        },
        "durations": {"splines": own.count("dp.flows.") - 1},
        "flow": {
            "blocks": own.count("flow.flows."),
            "layers": own.count("flow.flows.0.enc.in_layers."),
            "kernel_size": shape("flow.flows.0.enc.in_layers.0.weight")[2],
        },
        "generator": _generator(own, checkpoint.extras["convolutions"], upstream)
        | {"voice_width": width},
        "sampling": {
            name: value
            for name in ("noise_scale", "length_scale", "noise_w")
            if (value := upstream.get(f"inference.{name}")) is not None
        },
    }
    config = VitsConfig.parse(values, upstream.source)
    shapes, table = VitsModel.param_shapes(config), list(key_table(config))
    return VitsModel(config, fill_params(own.tensors, table, shapes, own.path))


def _named(checkpoint: Checkpoint) -> Tensors:
    """The tensors under their modules' names, and without the graph's other constants."""
    tensors = {
        name: x for name, x in checkpoint.stored.items() if ":" not in name and "/" not in name
    }
    for name, tensor in checkpoint.stored.items():
        operator = name.partition(":")[0]
        if operator == "Gather" and tensor.ndim == 2 and tensor.dtype.kind == "f":
            tensors.setdefault("enc_p.emb.weight", tensor)  # With one speaker it is called `sid`.
        elif operator in ("Exp", "Mul") and tensor.shape == (2, 1):
            tensors["dp.flows.0.scale"] = np.exp(tensor) if operator == "Exp" else tensor
    if "dp.flows.0.logs" in tensors:
        tensors["dp.flows.0.scale"] = np.exp(-tensors.pop("dp.flows.0.logs"))
    tensors.setdefault("dec.conv_post.bias", np.zeros(1, np.float32))
    return tensors


def _text(upstream: UpstreamConfig) -> dict[str, Any]:
    kind = str(upstream.get("phoneme_type", "espeak")).rpartition(".")[2].lower()
    if kind not in ("espeak", "text") or upstream.get("vowel_clusters"):
        raise ConfigError(
            f"{upstream.source} spells by {kind}, or with vowel clusters. jaxspeech has only "
            "eSpeak's plain phonemes, and letters."
        )
    voice = upstream.require("espeak.voice") if kind == "espeak" else None
    return {"espeak_voice": voice, "ids": list(_mapping(upstream, "phoneme_id_map").items())}


def _speakers(upstream: UpstreamConfig, rows: int) -> list[str]:
    names = {str(row): name for name, row in _mapping(upstream, "speaker_id_map").items()}
    return [names.get(str(row), f"row {row}" if rows > 1 else "default") for row in range(rows)]


def _mapping(upstream: UpstreamConfig, key: str) -> Mapping[str, Any]:
    if not isinstance(value := upstream.get(key, {}), Mapping):
        raise ConfigError(f"{upstream.source}: {key} must map names to ids.")
    return value


def _generator(own: Checkpoint, convolutions: Any, upstream: UpstreamConfig) -> dict[str, Any]:
    """The graph gives the strides and dilations that HiFi-GAN has in its config."""
    tensors = {n.removeprefix("dec."): x for n, x in own.tensors.items() if n.startswith("dec.")}
    generator = Checkpoint(own.path, tensors, {})
    if not (stages := generator.count("ups.")):
        raise CheckpointError(f"{own.path} has no HiFi-GAN generator. jaxspeech imports {IMPORTS}.")
    first = "convs" if generator.has("resblocks.0.convs.") else "convs1"

    def sizes(name: str) -> tuple[int, int]:
        return convolutions.get(f"dec.{name}.weight", (0, 0))

    rates = [sizes(f"ups.{i}")[0] for i in range(stages)]
    dilations = [
        [
            sizes(f"resblocks.{block}.{first}.{i}")[1]
            for i in range(generator.count(f"resblocks.0.{first}."))
        ]
        for block in range(generator.count("resblocks.") // stages)
    ]
    stated = UpstreamConfig(
        {"upsample_rates": rates, "resblock_dilation_sizes": dilations}, own.path
    )
    rate, hop = upstream.number("audio.sample_rate"), math.prod(rates)
    latent = {
        "sample_rate": rate,
        "hop": hop,
        "n_fft": hop,
        "window": hop,
        "fmin": 0,
        "fmax": rate / 2,
    }
    latent["bins"] = generator.tensor("conv_pre.weight", 3).shape[1]
    return hifigan.network_settings(generator, stated, "ups") | {"mel": latent}


def key_table(config: VitsConfig) -> Iterator[Key]:
    """Piper's names for our parameters."""
    yield Key("enc_p.emb.weight", "embedding")
    for i in range(config.encoder.layers):
        yield from encoder_layer_keys(_ENCODER, "encoder", i, relative=True)
    yield from layer_keys("enc_p.proj", "prior", POINTWISE)
    yield from _duration_keys(config)
    for i in range(config.flow.blocks):
        stored, stack = f"flow.flows.{2 * i}", f"flow/stack_{i}"
        yield from layer_keys(f"{stored}.pre", f"flow/input_{i}", POINTWISE)
        yield from layer_keys(f"{stored}.post", f"flow/output_{i}", POINTWISE)
        for layer in range(config.flow.layers):
            yield from layer_keys(f"{stored}.enc.in_layers.{layer}", f"{stack}/conv_{layer}")
            yield from layer_keys(
                f"{stored}.enc.res_skip_layers.{layer}", f"{stack}/output_{layer}"
            )
        if config.speaker_width:
            yield from layer_keys(f"{stored}.enc.cond_layer", f"{stack}/condition")
    for key in hifigan.key_table(config.generator):
        yield Key(f"dec.{key.stored}", f"generator/{key.ours}", key.layout)
    if config.speaker_width:
        yield Key("emb_g.weight", "speakers")
        yield from layer_keys("dp.cond", "durations/voice", POINTWISE)


def _duration_keys(config: VitsConfig) -> Iterator[Key]:
    yield Key("dp.flows.0.m", "durations/shift", _COLUMN)
    yield Key("dp.flows.0.scale", "durations/scale", _COLUMN)
    # Inference never uses the first spline, so the graph lacks it.
    splines = {f"dp.flows.{2 * i + 3}": f"_{i}" for i in range(config.durations.splines)}
    for stored, suffix in ({"dp": ""} | splines).items():
        yield from layer_keys(f"{stored}.pre", f"durations/input{suffix}", POINTWISE)
        yield from layer_keys(f"{stored}.proj", f"durations/output{suffix}", POINTWISE)
        convs, ours = f"{stored}.convs", f"durations/context{suffix}"
        for i in range(config.durations.layers):
            yield Key(f"{convs}.convs_sep.{i}.weight", f"{ours}/kernel_{i}", TRANSPOSED)
            yield Key(f"{convs}.convs_sep.{i}.bias", f"{ours}/bias_{i}")
            yield from layer_keys(f"{convs}.convs_1x1.{i}", f"{ours}/mix_{i}", POINTWISE)
            yield from norm_keys(f"{convs}.norms_1.{i}", f"{ours}/first_norm_{i}")
            yield from norm_keys(f"{convs}.norms_2.{i}", f"{ours}/second_norm_{i}")
