"""Content units from a trained encoder, as each of upstream's names for one means them."""

import dataclasses
from typing import Any, Self

import numpy as np
import soxr

from jaxspeech.audio.mel import MelSpec
from jaxspeech.errors import InputError, some_of
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.features import stretch
from jaxspeech.models.diffusion.upstream_config import DDSP, DIFFUSION_SVC
from jaxspeech.models.hubert.config import SAMPLE_RATE
from jaxspeech.models.hubert.model import HubertModel

CONTENTVEC = "hf://lengyue233/content-vec-best"

# The layer, and whether its output is projected. ContentVec and HuBERT differ only in weights.
ENCODERS = {
    **dict.fromkeys(
        ["vec768l12", "vec768l12-onnx", "contentvec768l12", "hubertbase768l12"], (12, False)
    ),
    **dict.fromkeys(["vec768l9-onnx", "contentvec768", "hubertbase768"], (9, False)),
    **dict.fromkeys(["vec256l9", "vec256l9-onnx", "contentvec", "hubertbase"], (9, True)),
    "vec256l12-onnx": (12, True),
}


def check_known(name: str) -> None:
    if name not in ENCODERS:
        raise InputError(
            f"This model takes its units from the {name} encoder, which jaxspeech does not "
            f"include. It has cepstra, {some_of(ENCODERS)}. "
            "Pass that encoder's output with --units."
        )


@dataclasses.dataclass(frozen=True)
class UnitEncoder:
    model: HubertModel
    spec: MelSpec
    layer: int
    project: bool
    interpolation: str

    @classmethod
    def of(cls, config: DiffusionConfig, model: Any) -> Self:
        conditioner = config.conditioner
        assert conditioner and config.mel
        check_known(conditioner.encoder)
        layer, project = ENCODERS[conditioner.encoder]
        if not isinstance(model, HubertModel):
            raise InputError(
                f"The encoder must be a ContentVec or HuBERT, not a {model.config.family} model."
            )
        width = model.config.projection if project else model.config.transformer.channels
        if width != conditioner.unit_width or layer > model.config.transformer.layers:
            raise InputError(
                f"{conditioner.encoder} units are layer {layer}{', projected' * project}, and this "
                f"model takes them {conditioner.unit_width} wide. That encoder does not give those."
            )
        return cls(model, config.mel, layer, project, _interpolation(config))

    def __call__(self, audio: np.ndarray, frames: int) -> np.ndarray:
        """`[samples]` at the mel's rate to `[frames, width]`."""
        spec = self.spec
        units = self.model.encode(
            soxr.resample(audio, spec.sample_rate, SAMPLE_RATE), self.layer, self.project
        )
        if self.interpolation == "nearest":
            return stretch(units, frames)
        if self.interpolation == "timed":
            rate = spec.hop / spec.sample_rate * SAMPLE_RATE / self.model.config.hop
            return units[np.round(rate * np.arange(frames)).astype(int).clip(max=len(units) - 1)]
        places = ((np.arange(frames) + 0.5) * len(units) / frames - 0.5).clip(0, len(units) - 1)
        left, share = places.astype(int), (places % 1).astype(np.float32)[:, None]
        return units[left] * (1 - share) + units[(left + 1).clip(max=len(units) - 1)] * share


def _interpolation(config: DiffusionConfig) -> str:
    """so-vits-svc's `left` is its `nearest`. The other projects' goes by each frame's time."""
    origin = config.origin
    mode = origin and origin.unit_interpolation
    if origin is None or mode in (None, "left"):
        return "timed" if origin and origin.project in (DDSP, DIFFUSION_SVC) else "nearest"
    if mode not in ("nearest", "linear"):
        raise InputError(
            f"This model stretches its units by {mode}, and jaxspeech has only left, nearest and "
            "linear. Pass them at the mel's frame rate with --units."
        )
    return str(mode)
