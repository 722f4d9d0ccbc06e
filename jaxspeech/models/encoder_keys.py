"""Upstream's names for the encoder that Glow-TTS's descendants share."""

from collections.abc import Iterator

from jaxspeech.interop.key_table import POINTWISE, Key, Layout, layer_keys

_SHARED_BY_HEADS = Layout(leading_unit_axes=1)  # [1, offsets, depth]


def norm_keys(stored: str, ours: str) -> list[Key]:
    return [Key(f"{stored}.gamma", f"{ours}/scale"), Key(f"{stored}.beta", f"{ours}/bias")]


def encoder_layer_keys(stored: str, ours: str, i: int, relative: bool) -> Iterator[Key]:
    attention, ours = f"{stored}.attn_layers.{i}", f"{ours}/layer_{i}"
    for name in ("query", "key", "value", "output"):
        yield from layer_keys(f"{attention}.conv_{name[0]}", f"{ours}/attention/{name}", POINTWISE)
    for name in ("keys", "values") if relative else ():
        yield Key(
            f"{attention}.emb_rel_{name[0]}", f"{ours}/attention/relative_{name}", _SHARED_BY_HEADS
        )
    yield from norm_keys(f"{stored}.norm_layers_1.{i}", f"{ours}/attention_norm")
    yield from layer_keys(f"{stored}.ffn_layers.{i}.conv_1", f"{ours}/expand")
    yield from layer_keys(f"{stored}.ffn_layers.{i}.conv_2", f"{ours}/contract")
    yield from norm_keys(f"{stored}.norm_layers_2.{i}", f"{ours}/filter_norm")
