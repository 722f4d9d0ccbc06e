"""Imports HiFi-GAN generators. Sizes come from the tensors, and the config must agree."""

from collections.abc import Iterator
from typing import Any

from jaxspeech.errors import CheckpointError, ConfigError
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import Key, fill_params, layer_keys
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.model import HifiGanModel

IMPORTS = "HiFi-GAN generators"

_MEL_FIELDS = {
    "sample_rate": "sampling_rate",
    "n_fft": "n_fft",
    "window": "win_size",
    "hop": "hop_size",
    "fmin": "fmin",
}
_CONVS = {1: {"convs1": "dilated", "convs2": "plain"}, 2: {"convs": "dilated"}}


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> HifiGanModel | None:
    """The model, or None if the checkpoint is not a HiFi-GAN generator."""
    if not (checkpoint.has("conv_pre.", "conv_post.") and checkpoint.has("ups.")):
        return None
    if checkpoint.has("m_source."):
        raise CheckpointError(
            f"{checkpoint.path} is an NSF-HiFiGAN, which is another network. "
            "jaxspeech imports the plain HiFi-GAN."
        )
    upstream = UpstreamConfig.beside(checkpoint.path, "config.json", given)
    config = HifiGanConfig.parse(_settings(checkpoint, upstream), upstream.source)
    shapes = HifiGanModel.param_shapes(config)
    table = list(key_table(config))
    return HifiGanModel(config, fill_params(checkpoint.tensors, table, shapes, checkpoint.path))


def _settings(checkpoint: Checkpoint, upstream: UpstreamConfig) -> dict[str, Any]:
    def width(name: str) -> int:
        return checkpoint.tensor(f"{name}.weight", 3).shape[2]

    channels, bins, _ = checkpoint.tensor("conv_pre.weight", 3).shape
    block_type = 2 if checkpoint.has("resblocks.0.convs.") else 1
    stages, first = checkpoint.count("ups."), next(iter(_CONVS[block_type]))
    blocks = range(-(-checkpoint.count("resblocks.") // stages))
    upsample_widths = [width(f"ups.{i}") for i in range(stages)]
    block_widths = [width(f"resblocks.{i}.{first}.0") for i in blocks]
    for key, found in (
        ("upsample_initial_channel", channels),
        ("num_mels", bins),
        ("resblock", block_type if isinstance(upstream.get("resblock"), int) else str(block_type)),
        ("upsample_kernel_sizes", upsample_widths),
        ("resblock_kernel_sizes", block_widths),
    ):
        upstream.check(key, found, checkpoint.path)

    dilations = upstream.require("resblock_dilation_sizes")
    if not (isinstance(dilations, list) and all(isinstance(each, list) for each in dilations)):
        raise ConfigError(f"{upstream.source}: resblock_dilation_sizes must be a list of lists.")
    depth = checkpoint.count(f"resblocks.0.{first}.")
    mel = {ours: upstream.require(key) for ours, key in _MEL_FIELDS.items()}
    return {
        "mel": mel | {"bins": bins, "fmax": upstream.upper_edge("fmax", "sampling_rate")},
        "channels": channels,
        "upsample_rates": upstream.require("upsample_rates"),
        "upsample_widths": upsample_widths,
        "block_type": block_type,
        "block_widths": block_widths,
        # Upstream passes over dilations that it has no convolution for.
        "block_dilations": [each[:depth] for each in dilations],
    }


def key_table(config: HifiGanConfig) -> Iterator[Key]:
    """Upstream's names for our parameters."""
    yield from layer_keys("conv_pre", "input")
    for stage in range(len(config.upsample_rates)):
        yield from layer_keys(f"ups.{stage}", f"stage_{stage}/upsample")
        for block, dilations in enumerate(config.block_dilations):
            number = stage * len(config.block_dilations) + block
            for stored, ours in _CONVS[config.block_type].items():
                for i in range(len(dilations)):
                    yield from layer_keys(
                        f"resblocks.{number}.{stored}.{i}",
                        f"stage_{stage}/block_{block}/{ours}_{i}",
                    )
    yield from layer_keys("conv_post", "output")
