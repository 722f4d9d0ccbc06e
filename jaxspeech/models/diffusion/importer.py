"""Imports upstream checkpoints. Sizes come from the tensors, and the config must agree."""

from typing import Any

import numpy as np

from jaxspeech.errors import CheckpointError
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.key_table import fill_params, missing_tensors
from jaxspeech.interop.upstream_config import ConfigSource, missing_config
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.upstream_config import CONFIG_NAME, SvcConfig, find_config
from jaxspeech.models.diffusion.upstream_keys import buffers, diffusion_prefix, key_table
from jaxspeech.sampling.schedule import FIRST_BETA, Schedule

IMPORTS = (
    "the `Diffusion` models of so-vits-svc, DDSP-SVC and Diffusion-SVC v1, "
    "and bare GaussianDiffusion state dicts"
)

# The other networks of these projects, by a prefix that only their tensors have.
_OTHER_MODELS = {
    "diff_model.": "DDSP-SVC's DiffusionNew or DiffusionFast",
    "reflow_model.": "DDSP-SVC's RectifiedFlow",
    "unit2ctrl.": "DDSP-SVC's Sins or CombSub",
    "decoder._layers.": "Diffusion-SVC's Naive or NaiveFS",
    "enc_p.f0_emb.": "so-vits-svc's first-stage VITS",
    "fs2.": "DiffSinger's acoustic",
}


def import_checkpoint(checkpoint: Checkpoint, given: ConfigSource) -> DiffusionModel | None:
    """The model, or None if the checkpoint is from none of these projects."""
    has = checkpoint.has
    other = next((name for prefix, name in _OTHER_MODELS.items() if has(prefix)), None)
    has_conditioner = has("unit_embed.", "decoder.denoise_fn.")
    if not (other or has_conditioner or has("denoise_fn.")):
        return None
    upstream = find_config(checkpoint, given)
    stated = upstream.get("model.type") if upstream else None
    if refused := other if stated in (None, "Diffusion") else stated:
        raise CheckpointError(
            f"{checkpoint.path} is a {refused} model, which is another network. "
            f"jaxspeech imports {IMPORTS}."
        )
    if upstream is None and has_conditioner:
        raise missing_config(checkpoint.path, CONFIG_NAME)
    upstream = upstream or SvcConfig({}, checkpoint.path)

    values = _diffusion_settings(checkpoint, upstream, diffusion_prefix(has_conditioner))
    if has_conditioner:
        values["mel"] = upstream.mel(values.pop("output_width"), checkpoint.path)
        values["conditioner"] = _conditioner_settings(checkpoint, upstream)
        values["origin"] = _origin(checkpoint, upstream)
    config = DiffusionConfig.parse(values, upstream.source)
    shapes = DiffusionModel.param_shapes(config)
    params = fill_params(
        checkpoint.tensors, key_table(config), shapes, checkpoint.path, buffers(config)
    )
    return DiffusionModel(config, params)


def _diffusion_settings(checkpoint: Checkpoint, upstream: SvcConfig, prefix: str) -> dict[str, Any]:
    network = f"{prefix}denoise_fn"
    channels, bins, _ = checkpoint.tensor(f"{network}.input_projection.weight", 3).shape
    projection = f"{network}.residual_layers.0.conditioner_projection.weight"
    condition_width = checkpoint.tensor(projection, 3).shape[1]
    layers = checkpoint.count(f"{network}.residual_layers.")
    betas = checkpoint.tensor(f"{prefix}betas", 1)
    for key, found in (
        ("model.n_chans", channels),
        ("model.n_hidden", condition_width),
        ("model.n_layers", layers),
        ("model.timesteps", len(betas)),
    ):
        upstream.check(key, found, checkpoint.path)

    process = _schedule_settings(betas, checkpoint)
    for bound in ("spec_min", "spec_max"):
        values = checkpoint.tensor(prefix + bound, 3).ravel().tolist()
        process[bound] = values[0] if len(set(values)) == 1 else values
    depth = upstream.get("model.k_step_max")
    is_full = depth is None or (isinstance(depth, int) and not 0 < depth < len(betas))
    process["k_step_max"] = None if is_full else depth
    cycle = upstream.get("model.dilation_cycle_length") or upstream.get("dilation_cycle_length")
    return {
        "mel": None,
        "output_width": bins,
        "conditioner": None,
        "network": {
            "channels": channels,
            "layers": layers,
            "condition_width": condition_width,
            "dilation_cycle": cycle or 1,
        },
        "diffusion": process,
        "sampling": upstream.sampling(),
    }


def _schedule_settings(betas: np.ndarray, checkpoint: Checkpoint) -> dict[str, Any]:
    """The schedule that gives these betas, allowing for a file saved in half precision."""
    timesteps = len(betas)
    # Half precision keeps two or three digits, so look for the round number that was meant.
    exact = np.allclose(betas[0], FIRST_BETA, rtol=1e-6, atol=0)
    max_beta = float(f"{betas[-1]:.{7 if exact else 2}g}")
    for settings, schedule in (
        ({"schedule": "linear", "max_beta": max_beta}, Schedule.linear(timesteps, max_beta)),
        ({"schedule": "cosine"}, Schedule.cosine(timesteps)),
    ):
        if np.allclose(betas, schedule.betas, rtol=1e-5 if exact else 2**-8, atol=0):
            return settings | {"timesteps": timesteps}
    raise CheckpointError(
        f"{checkpoint.path}: its betas follow neither the linear schedule from {FIRST_BETA} nor "
        "the cosine schedule, and jaxspeech has only those two."
    )


def _conditioner_settings(checkpoint: Checkpoint, upstream: SvcConfig) -> dict[str, Any]:
    unit_width = checkpoint.tensor("unit_embed.weight", 2).shape[1]
    upstream.check("data.encoder_out_channels", unit_width, checkpoint.path)
    key_shift = "aug_shift_embed.weight" in checkpoint.tensors
    if upstream.get("model.use_pitch_aug") and not key_shift:
        raise missing_tensors(checkpoint.path, ["aug_shift_embed.weight"])
    upstream.check("model.use_pitch_aug", key_shift, checkpoint.path)
    settings = {
        "encoder": upstream.get("data.encoder") or "unnamed",
        "unit_width": unit_width,
        "key_shift": key_shift,
    }
    if upstream.get("model.use_speaker_encoder"):
        width = checkpoint.tensor("spk_embed.weight", 2).shape[1]
        return settings | {"speaker_embedding_width": width}
    rows = 1
    if "spk_embed.weight" in checkpoint.tensors or upstream.get("model.n_spk") not in (None, 0, 1):
        rows = len(checkpoint.tensor("spk_embed.weight", 2))
        upstream.check("model.n_spk", rows, checkpoint.path)
    return settings | {"speakers": upstream.speakers(rows)}


def _origin(checkpoint: Checkpoint, upstream: SvcConfig) -> dict[str, Any]:
    step = checkpoint.extras.get("global_step")
    interpolation = upstream.get("data.unit_interpolate_mode")
    return {
        "project": upstream.project,
        "step": step if isinstance(step, int) else None,
        "vocoder": upstream.get("vocoder.type"),
        "vocoder_path": upstream.get("vocoder.ckpt"),
        "encoder_path": upstream.get("data.encoder_ckpt"),
        "unit_interpolation": interpolation or upstream.get("data.units_forced_mode"),
    }
