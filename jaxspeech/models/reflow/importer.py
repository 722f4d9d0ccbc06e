"""Imports upstream's Lightning checkpoint. It has no config, so every size comes from a tensor."""

from collections.abc import Iterator

from jaxspeech.errors import InputError
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import POINTWISE, Key, fill_params, layer_keys
from jaxspeech.interop.upstream_config import ConfigSource
from jaxspeech.models.denoising.dit import UPSTREAM_FORM
from jaxspeech.models.encoder_keys import encoder_layer_keys
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.model import ReflowModel
from jaxspeech.models.reflow.style import DEPTH

IMPORTS = "the rectified-flow Wav2TTS"

_DIT, _ENCODER = "reflow.model", "reflow.model.encoder"
_STYLE_ATTENTION = {"w_qs": "query", "w_ks": "key", "w_vs": "value", "fc": "mix"}


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> ReflowModel | None:
    """The model, or None if the checkpoint is another's."""
    if not checkpoint.has(f"{_DIT}."):
        return None
    if given is not None:
        raise InputError(f"{checkpoint.path} takes no config: its tensors give every size.")

    def shape(name: str, rank: int) -> tuple[int, ...]:
        return checkpoint.tensor(name, rank).shape

    phones, condition_width = shape("x_emb.weight", 2)
    latent_width, channels, _ = shape(f"{_DIT}.proj.weight", 3)
    filter_channels, _, kernel_size = shape(f"{_ENCODER}.ffn_layers.0.conv_1.weight", 3)
    _, offsets, depth = shape(f"{_ENCODER}.attn_layers.0.emb_rel_k", 3)
    _, style_channels, style_kernel = shape("ref_enc.temporal.0.conv1.conv.weight", 3)
    values = {
        "latent_width": latent_width,
        "phones": phones,
        "bert_width": shape("bert_proj.weight", 2)[1],
        "style": {"channels": style_channels, "kernel_size": style_kernel},
        "condition_dropout": 0,
        "network": UPSTREAM_FORM
        | {
            "channels": channels,
            "layers": checkpoint.count(f"{_ENCODER}.attn_layers."),
            "heads": channels // depth,
            "filter_channels": filter_channels,
            "kernel_size": kernel_size,
            "window": offsets // 2,
            "condition_width": condition_width,
        },
    }
    config = ReflowConfig.parse(values, checkpoint.path)
    shapes, table = ReflowModel.param_shapes(config), list(key_table(config))
    return ReflowModel(config, fill_params(checkpoint.tensors, table, shapes, checkpoint.path))


def key_table(config: ReflowConfig) -> Iterator[Key]:
    """Upstream's names for our parameters."""
    yield Key("x_emb.weight", "phones")
    yield from layer_keys("bert_proj", "bert")
    for i in range(DEPTH):
        yield from layer_keys(f"ref_enc.spectral.{3 * i}.fc", f"style_encoder/dense_{i}")
        yield from layer_keys(f"ref_enc.temporal.{i}.conv1.conv", f"style_encoder/conv_{i}")
    for stored, ours in _STYLE_ATTENTION.items():
        yield from layer_keys(f"ref_enc.slf_attn.{stored}", f"style_encoder/{ours}")
    yield from layer_keys("ref_enc.fc.fc", "style_encoder/output")
    yield from layer_keys(f"{_DIT}.in_proj", "network/input", POINTWISE)
    for i in range(config.network.layers):
        yield from encoder_layer_keys(_ENCODER, "network/encoder", i, relative=True)
    yield from layer_keys(f"{_DIT}.proj", "network/output", POINTWISE)
