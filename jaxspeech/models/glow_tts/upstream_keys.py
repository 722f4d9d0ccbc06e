"""Upstream's names for our parameters."""

from collections.abc import Iterator

from jaxspeech.interop.key_table import POINTWISE, TRANSPOSED, Key, Layout, layer_keys
from jaxspeech.models.encoder_keys import encoder_layer_keys, norm_keys
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.prior import DURATION_LAYERS, PRENET_LAYERS

WEIGHT_NORMED = r"decoder\.flows\.\d+\.(start|wn\..*)"
_PER_CHANNEL = Layout(leading_unit_axes=1, unit_axes=1)  # [1, channels, 1]


def key_table(config: GlowConfig) -> list[Key]:
    table = list(_text_keys(config))
    for layer in range(config.encoder.layers):
        table += encoder_layer_keys(
            "encoder.encoder", "text/encoder", layer, config.encoder.window is not None
        )
    for block in range(config.decoder.blocks):
        table += _block_keys(config, block)
    if len(config.speakers) > 1:
        table.append(Key("emb_g.weight", "speakers"))
    return table


def _text_keys(config: GlowConfig) -> Iterator[Key]:
    yield Key("encoder.emb.weight", "text/embedding")
    if config.prior.prenet:
        for i in range(PRENET_LAYERS):
            yield from layer_keys(f"encoder.pre.conv_layers.{i}", f"text/prenet/conv_{i}")
            yield from norm_keys(f"encoder.pre.norm_layers.{i}", f"text/prenet/norm_{i}")
        yield from layer_keys("encoder.pre.proj", "text/prenet/output", POINTWISE)
    yield from layer_keys("encoder.proj_m", "text/mean", POINTWISE)
    if not config.prior.mean_only:
        yield from layer_keys("encoder.proj_s", "text/log_std", POINTWISE)
    for i in range(DURATION_LAYERS):
        yield from layer_keys(f"encoder.proj_w.conv_{i + 1}", f"text/durations/conv_{i}")
        yield from norm_keys(f"encoder.proj_w.norm_{i + 1}", f"text/durations/norm_{i}")
    yield from layer_keys("encoder.proj_w.proj", "text/durations/output", POINTWISE)


def _block_keys(config: GlowConfig, block: int) -> Iterator[Key]:
    actnorm, mixing, coupling = (f"decoder.flows.{3 * block + i}" for i in range(3))
    ours = "decoder/blocks"
    yield Key(f"{actnorm}.logs", f"{ours}/actnorm/log_scale", _PER_CHANNEL, block)
    yield Key(f"{actnorm}.bias", f"{ours}/actnorm/bias", _PER_CHANNEL, block)
    yield Key(f"{mixing}.weight", f"{ours}/mixing/matrix", layer=block)
    yield from layer_keys(f"{coupling}.end", f"{ours}/coupling/end", POINTWISE, block)
    convs = {"start": "start"}
    for i in range(config.decoder.layers):
        convs[f"wn.in_layers.{i}"] = f"stack/conv_{i}"
        convs[f"wn.res_skip_layers.{i}"] = f"stack/output_{i}"
    if len(config.speakers) > 1:
        convs["wn.cond_layer"] = "stack/condition"
    for stored, name in convs.items():
        yield from layer_keys(f"{coupling}.{stored}", f"{ours}/coupling/{name}", TRANSPOSED, block)
