"""Imports r9y9/wavenet_vocoder's checkpoints: those of version 0.1 ("old"), and later ones."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxspeech.errors import ConfigError, suggest
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import POINTWISE, TRANSPOSED, Key, fill_params, layer_keys
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.model import WaveNetModel
from jaxspeech.models.wavenet.parakeet import UPSAMPLING

CONFIG_NAME = "hparams.json"
_FIRST, _SMOOTHING = "conv_layers.0", "upsample_net.upsample.up_layers"
PREEMPHASIS = {"": 0, "none": 0, "preemphasis": 0.85}
_MIXTURES = {"Logistic": "logistic", "Normal": "gaussian"}
_IS_COMPANDED = {"raw": False, "mulaw": True, "mulaw-quantize": True}


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> WaveNetModel | None:
    """The model, or None if the checkpoint is another's."""
    if not (checkpoint.has("first_conv.") and checkpoint.has(f"{_FIRST}.conv1x1_skip.")):
        return None
    upstream = UpstreamConfig.beside(checkpoint.path, CONFIG_NAME, given)
    is_old = _is_old(checkpoint, upstream)
    values: dict[str, Any] = {
        "mel": _mel(upstream, is_old),
        "peak": upstream.get("rescaling_max", 0.999) if upstream.get("rescaling", is_old) else None,
        "network": _network(checkpoint, upstream, is_old),
        "output": _output(checkpoint, upstream, is_old),
        "origin": {
            "version": "0.1" if is_old else "0.2",
            "weight_norm": f"{_FIRST}.conv.weight" not in checkpoint.stored,
        },
    }
    values["upsampler"] = _upsampler(checkpoint, upstream, values["mel"]["hop"])

    tensors = dict(checkpoint.tensors)
    if checkpoint.has(f"{_FIRST}.conv1x1g."):
        # Without a table, each channel of the global condition serves as a speaker.
        width = checkpoint.tensor(f"{_FIRST}.conv1x1g.weight", 3).shape[1]
        table = tensors.setdefault("embed_speakers.weight", np.eye(width, dtype=np.float32))
        values |= {"speaker_width": width, "speakers": list(map(str, range(len(table))))}
    if values["output"]["kind"] == "softmax":  # A layer on one-hot vectors is a table.
        bias = checkpoint.tensor("first_conv.bias", 1)
        tensors["first_conv.weight"] = tensors["first_conv.weight"] + bias[:, None, None]

    config = WaveNetConfig.parse(values, upstream.source)
    shapes, keys = WaveNetModel.param_shapes(config), list(key_table(config))
    params = fill_params(tensors, keys, shapes, checkpoint.path, ["first_conv.bias"])
    return WaveNetModel(config, params)


def _is_old(checkpoint: Checkpoint, upstream: UpstreamConfig) -> bool:
    """Only the old version gives its conditions a bias."""
    is_old = upstream.get("cin_pad") is None and upstream.get("output_distribution") is None
    for name in (f"{_FIRST}.conv1x1c", f"{_FIRST}.conv1x1g"):
        if checkpoint.has(f"{name}.") and checkpoint.has(f"{name}.bias") != is_old:
            raise ConfigError(
                f"{upstream.source} is of another version of wavenet_vocoder than "
                f"{checkpoint.path}. Give this checkpoint's own config."
            )
    return is_old


def _choice(upstream: UpstreamConfig, key: str, default: str, meanings: dict[str, Any]) -> Any:
    if (value := str(upstream.get(key, default))) not in meanings:
        raise ConfigError(f"{upstream.source}: {key} is {value!r}. {suggest(value, meanings)}")
    return meanings[value]


def _samples(upstream: UpstreamConfig, key: str, in_milliseconds: str) -> int:
    if (samples := upstream.number(key, -1)) > 0:
        return int(samples)
    return int(upstream.number(in_milliseconds) / 1000 * upstream.number("sample_rate"))


def _mel(upstream: UpstreamConfig, is_old: bool) -> dict[str, Any]:
    mel = {
        "sample_rate": upstream.require("sample_rate"),
        "n_fft": upstream.require("fft_size"),
        "hop": _samples(upstream, "hop_size", "frame_shift_ms"),
        "bins": upstream.require("num_mels"),
        "fmin": upstream.require("fmin"),
        "fmax": upstream.upper_edge("fmax", "sample_rate"),
    }
    if is_old:
        reference, lowest = upstream.number("ref_level_db"), upstream.number("min_level_db")
        scale = {"decibels": (reference + lowest, reference), "floor": 10 ** (lowest / 20)}
        return mel | scale | {"window": mel["n_fft"], "lws": True}
    _choice(upstream, "window", "hann", {"hann": None})
    means, spreads = (np.ravel(upstream.get(key, [])).tolist() for key in ("mel_mean", "mel_scale"))
    if len(means) != len(spreads):
        raise ConfigError(f"{upstream.source}: mel_mean and mel_scale differ in length.")
    return mel | {
        "window": _samples(upstream, "win_length", "win_length_ms"),
        "floor": 1e-10,
        "centred": True,
        "log10": True,
        "decibels": None,
        "statistics": list(zip(means, spreads, strict=True)),
    }


def _network(checkpoint: Checkpoint, upstream: UpstreamConfig, is_old: bool) -> dict[str, Any]:
    _, channels, filter_size = checkpoint.tensor(f"{_FIRST}.conv.weight", 3).shape
    skip, gated, _ = checkpoint.tensor(f"{_FIRST}.conv1x1_skip.weight", 3).shape
    layers, stacks = checkpoint.count("conv_layers."), upstream.number("stacks")
    for key, found in {
        "layers": layers,
        "kernel_size": filter_size,
        "residual_channels": channels,
        "gate_channels": 2 * gated,
        "skip_out_channels": skip,
    }.items():
        upstream.check(key, found, checkpoint.path)
    if stacks < 1 or layers % stacks:
        raise ConfigError(f"{upstream.source}: {layers} layers do not make {stacks} stacks.")
    return {
        "stacks": stacks,
        "layers_per_stack": layers // stacks,
        "filter_size": filter_size,
        "channels": channels,
        "projections": {"gated_channels": gated, "skip_channels": skip},
        "skip_sum": ("running" if upstream.get("legacy", True) else "plain")
        if is_old
        else "scaled",
        "head_layers": 2,
        "condition_bias": is_old,
        "weight_norm": False,
    }


def _output(checkpoint: Checkpoint, upstream: UpstreamConfig, is_old: bool) -> dict[str, Any]:
    size = len(checkpoint.tensor("last_conv_layers.3.weight", 3))
    upstream.check("out_channels", size, checkpoint.path)
    has_classes = checkpoint.tensor("first_conv.weight", 3).shape[1] > 1
    if has_classes != (upstream.require("input_type") == "mulaw-quantize"):
        raise ConfigError(
            f"The input_type in {upstream.source} does not fit the tensors in {checkpoint.path}. "
            "Give this checkpoint's own config."
        )
    levels, mixture = upstream.number("quantize_channels"), "output_distribution"
    return {
        "kind": "softmax" if has_classes else _choice(upstream, mixture, "Logistic", _MIXTURES),
        "size": size,
        "levels": levels,
        "log_scale_min": upstream.require("log_scale_min"),
        "gain": max(upstream.number("global_gain_scale", 1), 0) or 1,
        "preemphasis": _choice(upstream, "preprocess", "", PREEMPHASIS),
        "mu": levels - (not is_old) if _choice(upstream, "input_type", "", _IS_COMPANDED) else None,
    }


def _upsampler(checkpoint: Checkpoint, upstream: UpstreamConfig, hop: int) -> dict[str, Any] | None:
    if not checkpoint.has(f"{_FIRST}.conv1x1c."):
        return None
    if checkpoint.has("upsample_conv."):
        bins = checkpoint.tensor("upsample_conv.0.weight", 4).shape[2]
        return {"kind": "transposed", "factors": upstream.require("upsample_scales"), "bins": bins}
    if not checkpoint.has("upsample_net."):
        return {"kind": "repeated", "factors": [hop]}
    _choice(upstream, "upsample_params.upsample_activation", "none", {"none": None})
    _choice(upstream, "upsample_params.mode", "nearest", {"nearest": None})
    return {
        "kind": "smoothed",
        "factors": upstream.require("upsample_params.upsample_scales"),
        "bins": checkpoint.tensor(f"{_SMOOTHING}.1.weight", 4).shape[2],
        "context": checkpoint.tensor("upsample_net.conv_in.weight", 3).shape[2] // 2,
    }


def key_table(config: WaveNetConfig) -> Iterator[Key]:
    """Upstream's names for our parameters."""
    upsampler, conditions = config.upsampler, {}
    if upsampler:
        conditions["conv1x1c"] = "condition"
        for i in range(len(upsampler.factors)):
            if upsampler.kind == "transposed":
                yield from layer_keys(f"upsample_conv.{2 * i}", f"upsampler/stage_{i}", UPSAMPLING)
            elif upsampler.kind == "smoothed":
                stored = f"{_SMOOTHING}.{2 * i + 1}.weight"
                yield Key(stored, f"upsampler/stage_{i}/kernel", UPSAMPLING)
        if upsampler.context is not None:
            yield Key("upsample_net.conv_in.weight", "upsampler/context/kernel", TRANSPOSED)
    if config.speaker_width:
        conditions["conv1x1g"] = "speaker"
        yield Key("embed_speakers.weight", "speakers")

    kernel, bias = layer_keys("first_conv", "embedding", POINTWISE)
    yield from [kernel] if config.output.kind == "softmax" else [kernel, bias]
    for i in range(len(config.network.dilations)):
        yield from layer_keys(f"conv_layers.{i}.conv", "conv", TRANSPOSED, i)
        yield from layer_keys(f"conv_layers.{i}.conv1x1_out", "residual", POINTWISE, i)
        yield from layer_keys(f"conv_layers.{i}.conv1x1_skip", "skip", POINTWISE, i)
        for stored, ours in conditions.items():
            kernel, bias = layer_keys(f"conv_layers.{i}.{stored}", ours, POINTWISE, i)
            yield from [kernel, bias] if config.network.condition_bias else [kernel]
    for i in range(2):
        yield from layer_keys(f"last_conv_layers.{2 * i + 1}", f"head_{i}", POINTWISE)
