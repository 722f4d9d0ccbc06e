"""Imports HiFi-GAN generators. Sizes come from the tensors, and the config must agree."""

import re
from collections.abc import Iterator
from typing import Any

from jaxspeech.errors import CheckpointError, ConfigError
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import POINTWISE, Key, fill_params, layer_keys
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.model import HifiGanModel

IMPORTS = "HiFi-GAN generators, NSF-HiFiGAN and transformers' SpeechT5HifiGan among them"

_MEL_FIELDS = {"n_fft": "n_fft", "window": "win_size", "hop": "hop_size", "fmin": "fmin"}
# What SpeechT5's feature extractor makes. The vocoder's own config does not say.
_SPEECHT5_MEL = {
    "n_fft": 1024,
    "window": 1024,
    "hop": 256,
    "fmin": 80,
    "fmax": 7600,
    "floor": 1e-10,
    "centred": True,
    "log10": True,
}
_STATISTICS = "mean", "scale"  # transformers stores them even where it does not use them.
_CONVS = {1: {"convs1": "dilated", "convs2": "plain"}, 2: {"convs": "dilated"}}


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> HifiGanModel | None:
    """The model, or None if the checkpoint is not a HiFi-GAN generator."""
    if not (checkpoint.has("conv_pre.", "conv_post.") and checkpoint.has("ups.", "upsampler.")):
        return None
    if checkpoint.has("source_conv."):
        raise CheckpointError(
            f"{checkpoint.path} is DiffSinger's mini NSF-HiFiGAN, which is another network. "
            "jaxspeech imports the plain one, and NSF-HiFiGAN."
        )
    upstream = UpstreamConfig.beside(checkpoint.path, "config.json", given)
    ups = "upsampler" if checkpoint.has("upsampler.") else "ups"
    values = network_settings(checkpoint, upstream, ups)
    if checkpoint.has("m_source."):
        values["harmonics"] = checkpoint.tensor("m_source.l_linear.weight", 2).shape[1]
    bins = checkpoint.tensor("conv_pre.weight", 3).shape[1]
    for key in ("num_mels", "model_in_dim"):
        upstream.check(key, bins, checkpoint.path)
    mel = {"sample_rate": upstream.require("sampling_rate"), "bins": bins}
    if ups == "upsampler":
        mel |= _SPEECHT5_MEL
        values["slope"] = upstream.get("leaky_relu_slope", 0.1)
        values["standardise"] = upstream.get("normalize_before", True)
    else:
        mel |= {ours: upstream.require(key) for ours, key in _MEL_FIELDS.items()}
        mel["fmax"] = upstream.upper_edge("fmax", "sampling_rate")

    config = HifiGanConfig.parse(values | {"mel": mel}, upstream.source)
    shapes, table = HifiGanModel.param_shapes(config), list(key_table(config, ups))
    # A convolution of one channel is a dense layer on its taps.
    tensors = {
        n: x.reshape(len(x), -1) if re.fullmatch(r"noise_convs.\d+.weight", n) else x
        for n, x in checkpoint.tensors.items()
    }
    params = fill_params(tensors, table, shapes, checkpoint.path, _STATISTICS)
    return HifiGanModel(config, params)


def network_settings(checkpoint: Checkpoint, upstream: UpstreamConfig, ups: str) -> dict[str, Any]:
    def width(name: str) -> int:
        return checkpoint.tensor(f"{name}.weight", 3).shape[2]

    channels = len(checkpoint.tensor("conv_pre.weight", 3))
    block_type = 2 if checkpoint.has("resblocks.0.convs.") else 1
    stages, first = checkpoint.count(f"{ups}."), next(iter(_CONVS[block_type]))
    blocks = range(-(-checkpoint.count("resblocks.") // stages))
    upsample_widths = [width(f"{ups}.{i}") for i in range(stages)]
    block_widths = [width(f"resblocks.{i}.{first}.0") for i in blocks]
    for key, found in (
        ("upsample_initial_channel", channels),
        ("resblock", block_type if isinstance(upstream.get("resblock"), int) else str(block_type)),
        ("upsample_kernel_sizes", upsample_widths),
        ("resblock_kernel_sizes", block_widths),
    ):
        upstream.check(key, found, checkpoint.path)

    dilations = upstream.require("resblock_dilation_sizes")
    if not (isinstance(dilations, list) and all(isinstance(each, list) for each in dilations)):
        raise ConfigError(f"{upstream.source}: resblock_dilation_sizes must be a list of lists.")
    depth = checkpoint.count(f"resblocks.0.{first}.")
    return {
        "channels": channels,
        "upsample_rates": upstream.require("upsample_rates"),
        "upsample_widths": upsample_widths,
        "block_type": block_type,
        "block_widths": block_widths,
        # Upstream passes over dilations that it has no convolution for.
        "block_dilations": [each[:depth] for each in dilations],
    }


def key_table(config: HifiGanConfig, ups: str = "ups") -> Iterator[Key]:
    """Upstream's names for our parameters."""
    if config.standardise:
        yield from (Key(name, name) for name in _STATISTICS)
    yield from layer_keys("conv_pre", "input")
    if config.harmonics:
        yield from layer_keys("m_source.l_linear", "merge")
    if config.voice_width:
        yield from layer_keys("cond", "voice", POINTWISE)
    for stage in range(len(config.upsample_rates)):
        yield from layer_keys(f"{ups}.{stage}", f"stage_{stage}/upsample")
        if config.harmonics:
            yield from layer_keys(f"noise_convs.{stage}", f"stage_{stage}/source")
        for block, dilations in enumerate(config.block_dilations):
            number = stage * len(config.block_dilations) + block
            for stored, ours in _CONVS[config.block_type].items():
                for i in range(len(dilations)):
                    yield from layer_keys(
                        f"resblocks.{number}.{stored}.{i}",
                        f"stage_{stage}/block_{block}/{ours}_{i}",
                    )
    yield from layer_keys("conv_post", "output")
