"""Imports the encoder from transformers' and fairseq's files."""

import re
from collections.abc import Iterator
from typing import Any

from jaxspeech.errors import CheckpointError, ConfigError
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import TRANSPOSED, Key, fill_params, layer_keys
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.hubert.config import HubertConfig
from jaxspeech.models.hubert.model import HubertModel

IMPORTS = "HuBERT base, ContentVec and wav2vec 2.0 base, from transformers and fairseq"

_CONVS, _POSITIONS = "feature_extractor.conv_layers", "encoder.pos_conv_embed.conv"
# transformers' names for what is called otherwise in its wrappers, and in fairseq.
_RENAMED = {
    r"^(hubert|wav2vec2|w2v_encoder\.w2v_model)\.": "",
    r"^layer_norm\.": "feature_projection.layer_norm.",
    r"^post_extract_proj\.": "feature_projection.projection.",
    r"(conv_layers\.\d+)\.0\.": r"\1.conv.",
    r"(conv_layers\.\d+)\.2\.": r"\1.layer_norm.",
    r"\.pos_conv\.0\.": ".pos_conv_embed.conv.",
    r"\.self_attn_layer_norm\.": ".layer_norm.",
    r"\.self_attn\.": ".attention.",
    r"\.fc1\.": ".feed_forward.intermediate_dense.",
    r"\.fc2\.": ".feed_forward.output_dense.",
}
# What only training or a task's head uses.
_UNUSED = "lm_head.", "mask", "label_embs", "quantizer.", "project_", "w2v_encoder.proj."
_HEAD_DEPTH = 64  # fairseq's file keeps its config in objects that are not read.


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> HubertModel | None:
    """The model, or None if the checkpoint is another's."""
    if not any(f"{_CONVS}.0." in name for name in checkpoint.stored):
        return None
    own = Checkpoint(checkpoint.path, {_renamed(n): x for n, x in checkpoint.tensors.items()}, {})
    if own.has(f"{_CONVS}.1.layer_norm.") or any("rel_" in name for name in own.tensors):
        raise CheckpointError(
            f"{own.path} is a large encoder or a WavLM, which are other networks. "
            f"jaxspeech imports {IMPORTS}."
        )
    convs = [
        own.tensor(f"{_CONVS}.{i}.conv.weight", 3).shape for i in range(own.count(f"{_CONVS}."))
    ]
    channels, per_group, position_width = own.tensor(f"{_POSITIONS}.weight", 3).shape
    hidden = own.tensor("encoder.layers.0.feed_forward.intermediate_dense.weight", 2)
    values: dict[str, Any] = {
        "conv_channels": [shape[0] for shape in convs],
        "conv_widths": [shape[2] for shape in convs],
        "position_width": position_width,
        "position_groups": channels // per_group,
        "transformer": {
            "channels": channels,
            "layers": own.count("encoder.layers."),
            "heads": channels // _HEAD_DEPTH,
            "filter_channels": len(hidden),
        },
        "projection": len(own.tensor("final_proj.weight", 2)) if own.has("final_proj.") else None,
    }
    if any("feature_projection." in name for name in checkpoint.stored):
        upstream = UpstreamConfig.beside(own.path, "config.json", given)
        for key, usual in {
            "do_stable_layer_norm": False,
            "hidden_act": "gelu",
            "feat_extract_activation": "gelu",
        }.items():
            if upstream.get(key, usual) != usual:
                raise ConfigError(f"{upstream.source}: jaxspeech needs {key} to be {usual}.")
        values["conv_strides"] = upstream.require("conv_stride")
        values["transformer"]["heads"] = upstream.require("num_attention_heads")

    config = HubertConfig.parse(values, own.path)
    # The encoder's dense layers are convolutions of width 1.
    tensors = {n: x[..., None] if n.endswith("dense.weight") else x for n, x in own.tensors.items()}
    shapes, unused = HubertModel.param_shapes(config), [n for n in tensors if n.startswith(_UNUSED)]
    return HubertModel(
        config, fill_params(tensors, list(key_table(config)), shapes, own.path, unused)
    )


def _renamed(name: str) -> str:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name


def key_table(config: HubertConfig) -> Iterator[Key]:
    """transformers' names for our parameters."""

    def norm(stored: str, ours: str) -> list[Key]:
        return [Key(f"{stored}.weight", f"{ours}scale"), Key(f"{stored}.bias", f"{ours}bias")]

    for i in range(len(config.conv_widths)):
        yield Key(f"{_CONVS}.{i}.conv.weight", f"conv_{i}", TRANSPOSED)
    yield from norm(f"{_CONVS}.0.layer_norm", "norm_")
    yield from norm("feature_projection.layer_norm", "feature_norm/")
    yield from layer_keys("feature_projection.projection", "input")
    yield Key(f"{_POSITIONS}.weight", "position_kernel", TRANSPOSED)
    yield Key(f"{_POSITIONS}.bias", "position_bias")
    yield from norm("encoder.layer_norm", "input_norm/")
    for i in range(config.transformer.layers):
        stored, ours = f"encoder.layers.{i}", f"transformer/layer_{i}"
        for part, name in {"q": "query", "k": "key", "v": "value", "out": "output"}.items():
            yield from layer_keys(f"{stored}.attention.{part}_proj", f"{ours}/attention/{name}")
        yield from norm(f"{stored}.layer_norm", f"{ours}/attention_norm/")
        yield from layer_keys(f"{stored}.feed_forward.intermediate_dense", f"{ours}/expand")
        yield from layer_keys(f"{stored}.feed_forward.output_dense", f"{ours}/contract")
        yield from norm(f"{stored}.final_layer_norm", f"{ours}/filter_norm/")
    if config.projection:
        yield from layer_keys("final_proj", "projection")
