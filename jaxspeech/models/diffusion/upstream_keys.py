"""Upstream's names for our parameters."""

from collections.abc import Iterator

from jaxspeech.interop.key_table import POINTWISE, SAME, TRANSPOSED, Key, layer_keys
from jaxspeech.models.diffusion.config import ConditionerConfig, DiffusionConfig

_RESIDUAL_LAYER = (
    ("dilated_conv", "conv", TRANSPOSED),
    ("diffusion_projection", "time", TRANSPOSED),
    ("conditioner_projection", "condition", POINTWISE),
    ("output_projection", "output", POINTWISE),
)
# These are settings here.
_SETTING_BUFFERS = ("betas", "spec_min", "spec_max")
# These follow from `betas`.
_DERIVED_BUFFERS = (
    "alphas_cumprod",
    "alphas_cumprod_prev",
    "sqrt_alphas_cumprod",
    "sqrt_one_minus_alphas_cumprod",
    "log_one_minus_alphas_cumprod",
    "sqrt_recip_alphas_cumprod",
    "sqrt_recipm1_alphas_cumprod",
    "posterior_variance",
    "posterior_log_variance_clipped",
    "posterior_mean_coef1",
    "posterior_mean_coef2",
)


def diffusion_prefix(has_conditioner: bool) -> str:
    """Where upstream's `GaussianDiffusion` stands in the state dict."""
    return "decoder." if has_conditioner else ""


def buffer_names(config: DiffusionConfig) -> list[str]:
    prefix = diffusion_prefix(config.conditioner is not None)
    return [prefix + name for name in (*_SETTING_BUFFERS, *_DERIVED_BUFFERS)]


def key_table(config: DiffusionConfig) -> list[Key]:
    prefix = diffusion_prefix(config.conditioner is not None)
    table = list(_network_keys(f"{prefix}denoise_fn", config.network.layers))
    if config.conditioner:
        table += _conditioner_keys(config.conditioner)
    return table


def _network_keys(network: str, layers: int) -> Iterator[Key]:
    yield from layer_keys(f"{network}.input_projection", "network/input", POINTWISE)
    yield from layer_keys(f"{network}.mlp.0", "network/time_in")
    yield from layer_keys(f"{network}.mlp.2", "network/time_out")
    for i in range(layers):
        for stored, ours, layout in _RESIDUAL_LAYER:
            yield from layer_keys(
                f"{network}.residual_layers.{i}.{stored}", f"network/stack/{ours}", layout, i
            )
    yield from layer_keys(f"{network}.skip_projection", "network/skip", POINTWISE)
    yield from layer_keys(f"{network}.output_projection", "network/output", POINTWISE)


def _conditioner_keys(conditioner: ConditionerConfig) -> Iterator[Key]:
    yield from layer_keys("unit_embed", "conditioner/units")
    yield from layer_keys("f0_embed", "conditioner/f0")
    yield from layer_keys("volume_embed", "conditioner/volume")
    if conditioner.key_shift:
        yield Key("aug_shift_embed.weight", "conditioner/key_shift/kernel", TRANSPOSED)
    if conditioner.speaker_embedding_width or len(conditioner.speakers) > 1:
        layout = TRANSPOSED if conditioner.speaker_embedding_width else SAME
        yield Key("spk_embed.weight", "conditioner/speakers", layout)
