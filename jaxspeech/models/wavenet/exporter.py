"""Writes Parakeet's or wavenet_vocoder's checkpoint and config, whichever has this network."""

import json
import math
from typing import Any

import jax
import numpy as np
import yaml

from jaxspeech.interop.checkpoint import Tensors
from jaxspeech.interop.key_table import drain_params
from jaxspeech.interop.upstream_files import (
    PADDLE_SUFFIX,
    UpstreamFiles,
    gain_and_direction,
    with_weight_norm,
)
from jaxspeech.models.export_form import Exported, cannot_express, check_form, example
from jaxspeech.models.wavenet import parakeet, r9y9
from jaxspeech.models.wavenet.config import OutputConfig, WaveNetConfig, WaveNetMel
from jaxspeech.models.wavenet.model import WaveNetModel

PROJECTS = PARAKEET, R9Y9 = "Parakeet", "wavenet_vocoder"
_PARAKEET_FORM = {
    "upsampler.kind": "overlapping",
    "upsampler.bins": 3,
    "upsampler.context": None,
    "network.projections": None,
    "network.skip_sum": "running",
    "network.head_layers": 3,
    "network.condition_bias": True,
    "output.gain": 1,
    "output.preemphasis": 0,
    "output.mu": None,
    "speaker_width": None,
} | {
    f"mel.{name}": getattr(WaveNetMel, name)
    for name in ("fmin", "floor", "centred", "decibels", "statistics", "lws")
}
_OLD_FORM = {
    "upsampler.context": None,
    "output.gain": 1,
    "output.preemphasis": 0,
    "mel.lws": True,
    "mel.statistics": None,
}
_NEW_FORM = {"network.skip_sum": "scaled", "mel.log10": True, "mel.centred": True, "mel.lws": False}
_R9Y9_NORMED = r"(?!embed_speakers|upsample_net\.conv_in).*"


def to_upstream(model: WaveNetModel, project: str | None) -> Exported:
    project = project or (R9Y9 if model.config.network.projections else PARAKEET)
    return Exported(project, (_for_r9y9 if project == R9Y9 else _for_parakeet)(model), _probe)


def _for_parakeet(model: WaveNetModel) -> UpstreamFiles:
    config, sizes, output = model.config, model.config.network, model.config.output
    check_form(config, PARAKEET, _PARAKEET_FORM | {"mel.fmax": config.mel.sample_rate / 2})
    kinds = {ours: theirs for theirs, ours in parakeet.KINDS.items()}
    if not config.upsampler:
        raise cannot_express(PARAKEET, "model.upsampler is not set")
    if output.kind not in kinds or (output.kind == "gaussian" and output.size == 2):
        raise cannot_express(PARAKEET, f"model.output is a {output.kind} of size {output.size}")
    tensors = drain_params(model.params, parakeet.key_table(config))
    if not (sizes.weight_norm or config.origin):
        tensors = _with_paddles_weight_norm(tensors, output)
    is_old = bool(config.origin and config.origin.version == "0.1")
    values = {
        "data": {theirs: getattr(config.mel, ours) for ours, theirs in parakeet.MEL_FIELDS.items()},
        "model": {
            "upsampling_factors" if is_old else "upsample_factors": list(config.upsampler.factors),
            "n_layer" if is_old else "n_stack": sizes.stacks,
            "n_loop": sizes.layers_per_stack,
            "filter_size": sizes.filter_size,
            "residual_channels": sizes.channels,
            "loss_type": kinds[output.kind],
            "output_dim": output.size,
            "log_scale_min": output.log_scale_min,
        },
    }
    content = dict(map(parakeet.as_in_old_layout, tensors.items())) if is_old else tensors
    beside = {parakeet.CONFIG_NAME: yaml.safe_dump(values, sort_keys=False).encode()}
    return UpstreamFiles(f"step-0{PADDLE_SUFFIX}", content, beside)


def _with_paddles_weight_norm(tensors: Tensors, output: OutputConfig) -> Tensors:
    spelt = dict(tensors)
    for name, tensor in tensors.items():
        is_table = output.kind == "softmax" and name.startswith("decoder.embed.")
        if name.endswith(".weight") and not is_table:
            gain, direction = gain_and_direction(spelt.pop(name), int(tensor.ndim == 2))
            spelt |= {f"{name}_g": gain.ravel(), f"{name}_v": direction}
    return spelt


def _for_r9y9(model: WaveNetModel) -> UpstreamFiles:
    config, sizes = model.config, model.config.network
    is_old = sizes.condition_bias
    target = f"{R9Y9} {'0.1' if is_old else '0.2'}"
    if not sizes.projections:
        raise cannot_express(R9Y9, "model.network.projections is not set")
    check_form(config, target, {"network.head_layers": 2} | (_OLD_FORM if is_old else _NEW_FORM))
    weight_norm = config.origin.weight_norm if is_old and config.origin else True
    values = {
        "name": R9Y9,
        "layers": len(sizes.dilations),
        "stacks": sizes.stacks,
        "kernel_size": sizes.filter_size,
        "residual_channels": sizes.channels,
        "gate_channels": 2 * sizes.projections.gated_channels,
        "skip_out_channels": sizes.projections.skip_channels,
        "gin_channels": (config.speaker_width if is_old else len(config.speakers))
        if config.speaker_width
        else -1,
        "n_speakers": len(config.speakers),
    }
    values |= _mel_values(config, is_old, target) | _upsampler_values(config, is_old, target)
    values |= _output_values(config.output, is_old, target)
    if is_old:
        if sizes.skip_sum == "scaled":
            raise cannot_express(target, "model.network.skip_sum is 'scaled'")
        values |= {"legacy": sizes.skip_sum == "running", "weight_normalization": weight_norm}
    tensors = drain_params(model.params, r9y9.key_table(config))
    tensors.setdefault("first_conv.bias", np.zeros(sizes.channels, np.float32))
    if config.speaker_width and not is_old:  # It has no table, and takes a one-hot speaker.
        table = tensors.pop("embed_speakers.weight")
        for name in [name for name in tensors if ".conv1x1g." in name]:
            tensors[name] = (tensors[name][..., 0] @ table.T)[..., None]
    tensors = with_weight_norm(tensors, _R9Y9_NORMED if weight_norm else "first_conv")
    counts = dict.fromkeys(["global_step", "global_epoch", "global_test_step"], 0)
    content = {"state_dict": tensors, "optimizer": None} | counts
    beside = {r9y9.CONFIG_NAME: json.dumps(values, indent=2).encode()}
    return UpstreamFiles("checkpoint_step000000000.pth", content, beside)


def _mel_values(config: WaveNetConfig, is_old: bool, target: str) -> dict[str, Any]:
    spec = config.mel
    values = {
        "sample_rate": spec.sample_rate,
        "num_mels": spec.bins,
        "fft_size": spec.n_fft,
        "hop_size": spec.hop,
        # Upstream's parser refuses a float where its default is whole.
        "fmin": round(spec.fmin),
        "fmax": round(spec.fmax),
    }
    if not is_old:
        return values | {"win_length": spec.window}
    if not spec.decibels:
        raise cannot_express(target, "model.mel.decibels is not set")
    low, high = map(round, spec.decibels)
    level = {"rescaling": bool(config.peak), "rescaling_max": config.peak or 0.999}
    return values | level | {"ref_level_db": high, "min_level_db": low - high}


def _upsampler_values(config: WaveNetConfig, is_old: bool, target: str) -> dict[str, Any]:
    upsampler = config.upsampler
    is_learnt = bool(upsampler and upsampler.kind != "repeated")
    values: dict[str, Any] = {
        "cin_channels": config.mel.bins if upsampler else -1,
        "upsample_conditional_features": is_learnt,
    }
    if not (upsampler and is_learnt):
        check_form(config, target, {"upsampler.context": None})
        return values | ({} if is_old else {"cin_pad": 0})
    check_form(config, target, {"upsampler.kind": "transposed" if is_old else "smoothed"})
    shape = {"upsample_scales": list(upsampler.factors), "freq_axis_kernel_size": upsampler.bins}
    if is_old:
        return values | shape
    if upsampler.context is None:
        raise cannot_express(target, "model.upsampler.context is not set")
    return values | {"cin_pad": upsampler.context, "upsample_params": shape}


def _output_values(output: OutputConfig, is_old: bool, target: str) -> dict[str, Any]:
    levels = output.mu + (not is_old) if output.mu else output.levels
    wanted = {"softmax": output.size, "logistic": output.levels}.get(output.kind, levels)
    is_linear_classes = output.kind == "softmax" and not output.mu
    if is_linear_classes or levels != wanted or (is_old and output.kind == "gaussian"):
        raise cannot_express(target, f"model.output is a {output.kind} with mu = {output.mu}")
    if output.preemphasis not in r9y9.PREEMPHASIS.values():
        raise cannot_express(target, f"model.output.preemphasis is {output.preemphasis}, not 0.85")
    coding = "mulaw-quantize" if output.kind == "softmax" else "mulaw" if output.mu else "raw"
    values = {
        "input_type": coding,
        "quantize_channels": levels,
        "out_channels": output.size,
        "log_scale_min": output.log_scale_min,
    }
    if is_old:
        return values
    return values | {
        "output_distribution": "Normal" if output.kind == "gaussian" else "Logistic",
        "global_gain_scale": output.gain,
        "preprocess": "preemphasis" if output.preemphasis else "",
        "postprocess": "inv_preemphasis" if output.preemphasis else "",
    }


def _probe(model: WaveNetModel) -> np.ndarray:
    config = model.config
    frames = math.ceil((config.network.receptive_field + 1) / config.mel.hop)
    audio = 0.2 * example(1, frames * config.mel.hop)
    mel, speaker = example(1, frames, config.mel.bins), example(1, len(config.speakers))
    apply = jax.jit(model.module.apply)
    return np.asarray(apply({"params": model.params}, audio, mel, None, speaker))
