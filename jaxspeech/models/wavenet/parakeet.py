"""Imports Parakeet's `.pdparams`, in the layouts of its versions 0.1 and 0.2."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxspeech.errors import ConfigError
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import POINTWISE, SAME, TRANSPOSED, Key, Layout, fill_params
from jaxspeech.interop.upstream_config import ConfigSource, UpstreamConfig
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.model import WaveNetModel

UPSAMPLING = Layout(reversed_axes=True, leading_unit_axes=1)  # [1, 1, bins, width]

CONFIG_NAME = "config.yaml"
_ONLY_IN_OLD_NAMES = re.compile(r"\.(upsample_convs|residual_blocks|layer)(?=\.)")
KINDS = {"mog": "gaussian", "softmax": "softmax"}
MEL_FIELDS = {
    "sample_rate": "sample_rate",
    "n_fft": "n_fft",
    "window": "win_length",
    "hop": "hop_length",
    "bins": "n_mels",
}


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> WaveNetModel | None:
    """The model, with its weight norm kept, or None if the checkpoint is another's."""
    if not checkpoint.has("decoder.resnet."):
        return None
    tensors = dict(map(_as_in_new_layout, checkpoint.stored.items()))
    # A run keeps its checkpoints in a folder beside its config.
    path = checkpoint.path
    above = (
        path.absolute().parent.with_name(CONFIG_NAME) if len(path.absolute().parents) > 1 else path
    )
    if given is None and not path.with_name(CONFIG_NAME).is_file() and above.is_file():
        given = above
    upstream = UpstreamConfig.beside(path, CONFIG_NAME, given)

    def setting(name: str, old_name: str = "") -> Any:
        return upstream.get(f"model.{old_name}") or upstream.require(f"model.{name}")

    if (kind := KINDS.get(str(setting("loss_type")))) is None:
        raise ConfigError(f"{upstream.source}: model.loss_type must be mog or softmax.")
    mel = {ours: upstream.require(f"data.{key}") for ours, key in MEL_FIELDS.items()}
    weight_norm = any(name.endswith("weight_g") for name in tensors)
    is_old = checkpoint.has("decoder.resnet.residual_blocks.")
    values = {
        "mel": mel | {"fmax": upstream.upper_edge("data.fmax", "data.sample_rate")},
        "upsampler": {"factors": setting("upsample_factors", "upsampling_factors")},
        "network": {
            "stacks": setting("n_stack", "n_layer"),
            "layers_per_stack": setting("n_loop"),
            "filter_size": setting("filter_size"),
            "channels": setting("residual_channels"),
            "weight_norm": weight_norm,
        },
        "origin": {"version": "0.1" if is_old else "0.2", "weight_norm": weight_norm},
        "output": {
            "kind": kind,
            "size": setting("output_dim"),
            "log_scale_min": upstream.get("model.log_scale_min", -9.0),
        },
    }
    config = WaveNetConfig.parse(values, upstream.source)
    shapes, table = WaveNetModel.param_shapes(config), list(key_table(config))
    return WaveNetModel(config, fill_params(tensors, table, shapes, path))


def _as_in_new_layout(item: tuple[str, np.ndarray]) -> tuple[str, np.ndarray]:
    name, tensor = item
    if name.startswith("decoder.") and tensor.ndim == 4 and tensor.shape[2] == 1:
        tensor = tensor[:, :, 0]
    return _ONLY_IN_OLD_NAMES.sub("", name), tensor


def as_in_old_layout(item: tuple[str, np.ndarray]) -> tuple[str, np.ndarray]:
    """The inverse of `_as_in_new_layout`, for a network with weight norm."""
    name, tensor = item
    name = re.sub(r"^encoder\.", "encoder.upsample_convs.", name)
    name = name.replace(".resnet.", ".resnet.residual_blocks.").replace(".bias", ".layer.bias")
    return name, tensor[:, :, None] if tensor.ndim == 3 else tensor


def key_table(config: WaveNetConfig) -> Iterator[Key]:
    """Upstream's names for our parameters."""

    def keys(stored: str, ours: str, layout: Layout, layer: int | None = None) -> Iterator[Key]:
        weight = "weight_v" if config.network.weight_norm else "weight"
        yield Key(f"{stored}.{weight}", f"{ours}/kernel", layout, layer)
        yield Key(f"{stored}.bias", f"{ours}/bias", SAME, layer)
        if config.network.weight_norm:
            yield Key(f"{stored}.weight_g", f"{ours}/gain", SAME, layer)

    for i in range(len(config.upsampler.factors) if config.upsampler else 0):
        yield from keys(f"encoder.{i}", f"upsampler/stage_{i}", UPSAMPLING)
    if config.output.kind == "softmax":
        yield Key("decoder.embed.weight", "embedding/kernel")
    else:
        yield from keys("decoder.embed", "embedding", SAME)
    for i in range(len(config.network.dilations)):
        yield from keys(f"decoder.resnet.{i}.conv", "conv", TRANSPOSED, i)
        yield from keys(f"decoder.resnet.{i}.condition_proj", "condition", POINTWISE, i)
    for i in range(3):
        yield from keys(f"decoder.proj{i + 1}", f"head_{i}", SAME)
