"""Writes the checkpoint and `config.yaml` that the SVC projects load."""

import dataclasses
import logging
from typing import Any

import numpy as np
import yaml

from jaxspeech.audio.mel import MelSpec
from jaxspeech.interop.key_table import drain_params
from jaxspeech.interop.upstream_files import UpstreamFiles
from jaxspeech.models.diffusion.config import CEPSTRA, DiffusionConfig, Origin
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.units import ENCODERS
from jaxspeech.models.diffusion.upstream_config import (
    CONFIG_NAME,
    DDSP,
    DIFFUSION_SVC,
    SOVITS,
    VOCODER_FIELDS,
    samplers_by_method,
)
from jaxspeech.models.diffusion.upstream_keys import buffers, key_table
from jaxspeech.models.export_form import Exported, cannot_express, check_form, example

log = logging.getLogger(__name__)

PROJECTS = SOVITS, DDSP, DIFFUSION_SVC
_FORM = {"network.kind": "diffnet", "objective": "diffusion", "diffusion.prediction": "noise"}
_SVC_FORM = {"network.dilation_cycle": 1, "conditioner.harmonics": False, "mel.floor": 1e-5}
_NO_EMBEDDINGS = {"conditioner.speaker_embedding_width": None}
_OWN_FORM: dict[str, dict[str, Any]] = {
    SOVITS: _NO_EMBEDDINGS,
    DDSP: _NO_EMBEDDINGS | {"diffusion.timesteps": 1000, "diffusion.k_step_max": None},
    DIFFUSION_SVC: {"diffusion.timesteps": 1000},
}
_USUAL_VOCODER = "pretrain/nsf_hifigan/model"
_USUAL_ENCODER = "pretrain/contentvec/checkpoint_best_legacy_500.pt"


def to_upstream(model: DiffusionModel, project: str | None) -> Exported:
    config = model.config
    origin = config.origin or Origin(project=project or SOVITS)
    project = project or origin.project
    svc_form = _SVC_FORM | _OWN_FORM[project] if config.conditioner else {}
    check_form(config, project, _FORM | svc_form)
    for bound in ("spec_min", "spec_max"):
        if config.conditioner and np.size(getattr(config.diffusion, bound)) > 1:
            raise cannot_express(project, f"model.diffusion.{bound} has a value for each bin")
    values = _network_values(config, project)
    if config.conditioner:
        values = _svc_values(config, origin, project, values)
    tensors = drain_params(model.params, key_table(config)) | buffers(config)
    step, text = origin.step or 0, yaml.safe_dump(values, sort_keys=False)
    content = {"global_step": step, "model": tensors}
    files = UpstreamFiles(f"model_{step}.pt", content, {CONFIG_NAME: text.encode()})
    return Exported(project, files, _probe)


def _network_values(config: DiffusionConfig, project: str) -> dict[str, Any]:
    network, process, sampling = config.network, config.diffusion, config.sampling
    sizes = {
        "type": "Diffusion",
        "n_layers": network.layers,
        "n_chans": network.channels,
        "n_hidden": network.condition_width,
        "timesteps": process.timesteps,
        "k_step_max": process.k_step_max,
    }
    if (cycle := getattr(network, "dilation_cycle", 1)) > 1:
        sizes["dilation_cycle_length"] = cycle
    methods = {ours: theirs for theirs, ours in samplers_by_method(project).items()}
    if sampling.sampler not in (*methods, "ddpm"):
        log.warning("%s has no %s sampler, so infer.method is pndm.", project, sampling.sampler)
    speedup = process.timesteps // sampling.steps if sampling.steps else sampling.speedup
    infer = {
        "method": methods.get(sampling.sampler, "pndm"),
        "speedup": 1 if sampling.sampler == "ddpm" else max(speedup, 1),
    }
    return {"model": sizes, "infer": infer}


def _svc_values(
    config: DiffusionConfig, origin: Origin, project: str, values: dict[str, Any]
) -> dict[str, Any]:
    conditioner, spec = config.conditioner, config.mel
    assert conditioner and spec
    # Paths and modes mean something only in the project that they come from.
    own = origin if origin.project == project else Origin(project=project)
    data = {
        "sampling_rate": spec.sample_rate,
        "block_size": spec.hop,
        "duration": 2,
        "encoder": _encoder_name(conditioner.encoder, project),
        "encoder_sample_rate": 16000,
        "encoder_hop_size": 320,
        "encoder_out_channels": conditioner.unit_width,
    }
    model = values["model"] | {
        "use_pitch_aug": conditioner.key_shift,
        "n_spk": len(conditioner.speakers),
    }
    if project == SOVITS:
        data["unit_interpolate_mode"] = own.unit_interpolation or "nearest"
        values["spk"] = {name: row for row, name in enumerate(conditioner.speakers)}
    else:
        data["encoder_ckpt"] = own.encoder_path or _USUAL_ENCODER
        ids = {name: str(row) for row, name in enumerate(conditioner.speakers, 1)}
        if len(ids) > 1 and list(ids) != list(ids.values()):
            log.info("%s has no names. Its speaker ids are %s.", project, ids)
    if project == DIFFUSION_SVC:
        data["units_forced_mode"] = own.unit_interpolation or "nearest"
        model["use_speaker_encoder"] = bool(conditioner.speaker_embedding_width)
        model["speaker_encoder_out_channels"] = conditioner.speaker_embedding_width
    return values | {"data": data, "model": model, "vocoder": _vocoder(spec, origin)}


def _encoder_name(name: str, project: str) -> str:
    """The project's own name for the same units."""
    if name == CEPSTRA:
        log.warning("%s cannot compute cepstra. Give its model the units yourself.", project)
    if name not in ENCODERS or name.startswith("vec") == (project == SOVITS):
        return name
    start = "vec" if project == SOVITS else "contentvec"
    same = [
        each for each in ENCODERS if each.startswith(start) and ENCODERS[each] == ENCODERS[name]
    ]
    if not same or name.startswith("hubert"):
        raise cannot_express(project, f"it lacks the units of model.conditioner.encoder, {name}")
    return same[0]


def _vocoder(spec: MelSpec, origin: Origin) -> dict[str, Any]:
    """Upstream takes the mel from its vocoder, so the usual one would mislead another model."""
    is_usual = spec == dataclasses.replace(MelSpec(), bins=spec.bins)
    path = origin.vocoder_path or (_USUAL_VOCODER if is_usual else None)
    if path is None:
        log.warning("Set vocoder.ckpt to an NSF-HiFiGAN for %s.", spec.describe())
    band = {theirs: getattr(spec, ours) for ours, theirs in VOCODER_FIELDS.items()}
    return {"type": origin.vocoder or "nsf-hifigan", "ckpt": path} | band


def _probe(model: DiffusionModel) -> np.ndarray:
    config, frames = model.config, 21
    given: dict[str, Any] = {"condition": example(1, frames, config.network.condition_width)}
    if conditioner := config.conditioner:
        width, track = conditioner.speaker_embedding_width, np.abs(example(1, frames))
        given = {
            "units": example(1, frames, conditioner.unit_width),
            "f0": 200 * track,
            "volume": track,
            "key_shift": float(conditioner.key_shift),
            "speaker_embedding": example(1, width) if width else None,
            "speaker": None if width else dict(enumerate(example(len(conditioner.speakers)))),
        }
    start, depth = example(1, frames, config.bins), max(config.diffusion.trained_levels, 2)
    return model.generate(**given, mel=start, k_step=depth, sampler="ddim", steps=2).mel
