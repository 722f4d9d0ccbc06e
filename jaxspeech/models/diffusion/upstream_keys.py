"""Upstream's names for our parameters."""

from collections.abc import Iterator

import numpy as np

from jaxspeech.interop.key_table import POINTWISE, SAME, TRANSPOSED, Key, layer_keys
from jaxspeech.models.diffusion.config import ConditionerConfig, DiffusionConfig

_RESIDUAL_LAYER = (
    ("dilated_conv", "conv", TRANSPOSED),
    ("diffusion_projection", "time", TRANSPOSED),
    ("conditioner_projection", "condition", POINTWISE),
    ("output_projection", "output", POINTWISE),
)


def diffusion_prefix(has_conditioner: bool) -> str:
    """Where upstream's `GaussianDiffusion` stands in the state dict."""
    return "decoder." if has_conditioner else ""


def buffers(config: DiffusionConfig) -> dict[str, np.ndarray]:
    """The tensors that are settings here, or follow from those."""
    process, betas = config.diffusion, config.diffusion.noise_schedule.betas
    signal = np.cumprod(1 - betas).clip(1e-70)  # So that its reciprocal root fits float32.
    before = np.append(1, signal[:-1])
    variance = betas * (1 - before) / (1 - signal)
    tables = {
        "betas": betas,
        "alphas_cumprod": signal,
        "alphas_cumprod_prev": before,
        "sqrt_alphas_cumprod": np.sqrt(signal),
        "sqrt_one_minus_alphas_cumprod": np.sqrt(1 - signal),
        "log_one_minus_alphas_cumprod": np.log(1 - signal),
        "sqrt_recip_alphas_cumprod": np.sqrt(1 / signal),
        "sqrt_recipm1_alphas_cumprod": np.sqrt(1 / signal - 1),
        "posterior_variance": variance,
        "posterior_log_variance_clipped": np.log(variance.clip(1e-20)),
        "posterior_mean_coef1": betas * np.sqrt(before) / (1 - signal),
        "posterior_mean_coef2": (1 - before) * np.sqrt(1 - betas) / (1 - signal),
        "spec_min": np.reshape(process.spec_min, (1, 1, -1)),
        "spec_max": np.reshape(process.spec_max, (1, 1, -1)),
    }
    prefix = diffusion_prefix(config.conditioner is not None)
    return {prefix + name: table.astype(np.float32) for name, table in tables.items()}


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
