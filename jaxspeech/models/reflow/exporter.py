"""Writes the Lightning checkpoint that upstream's `Wav2TTS` loads."""

import logging

import numpy as np

from jaxspeech.interop.key_table import drain_params
from jaxspeech.interop.upstream_files import UpstreamFiles
from jaxspeech.models.denoising.dit import UPSTREAM_FORM
from jaxspeech.models.export_form import Exported, cannot_express, check_form, example
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.importer import key_table
from jaxspeech.models.reflow.model import ReflowModel
from jaxspeech.settings import differences

log = logging.getLogger(__name__)

PROJECTS = (PROJECT := "Wav2TTS",)
_FORM = {
    "network.kind": "dit",
    "objective": "flow",
    "speech": None,
    "style.heads": 2,
    "network.reach": None,
} | {f"network.{name}": value for name, value in UPSTREAM_FORM.items()}
_NOT_SIZES = "sampling.", "condition_dropout", "remat", "network.dropout", "style.dropout"


def to_upstream(model: ReflowModel, _project: str | None) -> Exported:
    config = model.config
    check_form(config, PROJECT, _FORM)
    if not config.bert_width:
        raise cannot_express(PROJECT, "model.bert_width is not set")
    usual = ReflowConfig.parse({"network": UPSTREAM_FORM}, PROJECT).to_dict()
    changed = differences(usual, config.to_dict())
    if sizes := [f"{key} {new}" for key, _, new in changed if not key.startswith(_NOT_SIZES)]:
        log.warning(
            "Upstream's sizes are constants in its code. Set them to: %s.", ", ".join(sizes)
        )
    # Upstream has no guidance, which is all that the unconditional branch serves.
    params = {name: part for name, part in model.params.items() if name != "unconditional"}
    tensors = {f"model.{name}": x for name, x in drain_params(params, key_table(config)).items()}
    facts = {"epoch": 0, "global_step": 0, "pytorch-lightning_version": "2.0.0"}
    return Exported(PROJECT, UpstreamFiles("model.ckpt", facts | {"state_dict": tensors}), _probe)


def _probe(model: ReflowModel) -> np.ndarray:
    config, time = model.config, 21
    phones = np.arange(time)[None] % config.phones
    given = phones, example(1, time, config.bert_width or 0), example(1, 9, config.latent_width)
    return model.generate(*given, steps=2, guidance=1, sampler="euler", noise_scale=1).latent
