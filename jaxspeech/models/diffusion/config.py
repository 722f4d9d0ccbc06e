"""The diffusion family's settings. The defaults are upstream's."""

from typing import Annotated, Literal

import numpy as np
from jax import Array

from jaxspeech.audio.mel import MelSpec
from jaxspeech.models.base import Speakers
from jaxspeech.models.denoising.config import (
    DenoisingConfig,
    DiffNetConfig,
    NetworkConfig,
    SamplingConfig,
)
from jaxspeech.models.denoising.diffusion import Process
from jaxspeech.settings import Rows, Settings, Size, by_kind

CEPSTRA = "cepstra"


class ConditionerConfig(Settings):
    encoder: str = CEPSTRA  # What makes the units: "cepstra", or upstream's name for its encoder.
    encoder_source: str | None = None  # That encoder's weights: whatever `load` takes.
    unit_width: Size = 20
    speakers: Speakers = ("default",)
    speaker_embedding_width: Size | None = None  # For a voice given as a vector instead.
    key_shift: bool = False  # Whether it takes the shift of upstream's pitch augmentation.
    harmonics: bool = False  # Whether it is also shown where f0's harmonics fall in the mel.


class ProcessConfig(Process):
    """The process, with the range of the mel that it works on."""

    spec_min: float | tuple[float, ...] = -12.0  # One value, or one per bin.
    spec_max: float | tuple[float, ...] = 2.0
    k_step_max: Rows | None = None  # Train only this many levels: a shallow-only model.

    def __post_init__(self) -> None:
        if self.trained_levels > self.timesteps:
            raise ValueError(
                f"k_step_max ({self.k_step_max}) exceeds timesteps ({self.timesteps})."
            )
        if np.any(np.greater_equal(self.spec_min, self.spec_max)):
            raise ValueError("spec_min must lie below spec_max.")

    @property
    def trained_levels(self) -> int:
        return self.k_step_max or self.timesteps

    def normalise(self, mel: Array) -> Array:
        """Maps `spec_min` to -1 and `spec_max` to 1."""
        low, high = self._range
        return (mel - low) / (high - low) * 2 - 1

    def denormalise(self, x: Array) -> Array:
        low, high = self._range
        return (x + 1) / 2 * (high - low) + low

    @property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.spec_min, np.float32), np.array(self.spec_max, np.float32)


class Origin(Settings):
    """What an imported checkpoint's config says about the tools around it."""

    project: str
    step: int | None = None
    vocoder: str | None = None
    vocoder_path: str | None = None
    encoder_path: str | None = None
    unit_interpolation: str | None = None


class DiffusionConfig(DenoisingConfig):
    family: Literal["diffusion"] = "diffusion"
    # A model that does not know what its output means has only that output's width.
    mel: MelSpec | None = MelSpec()
    output_width: Size | None = None
    network: Annotated[NetworkConfig, by_kind("diffnet")] = DiffNetConfig()
    objective: Literal["diffusion", "flow"] = "diffusion"
    conditioner: ConditionerConfig | None = ConditionerConfig()
    diffusion: ProcessConfig = ProcessConfig()
    sampling: SamplingConfig = SamplingConfig()
    origin: Origin | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.objective == "flow" and self.diffusion.k_step_max:
            raise ValueError("diffusion.k_step_max is not for a flow.")
        if (self.mel is None) == (self.output_width is None):
            raise ValueError("exactly one of mel and output_width must be set.")
        if self.conditioner and not self.mel:
            raise ValueError("a conditioner needs a mel section.")
        if self.mel and (self.mel.centred or self.mel.lws or self.mel != self.mel.natural):
            raise ValueError("mel.centred, mel.log10 and other scales are not for this family.")
        for bound in (self.diffusion.spec_min, self.diffusion.spec_max):
            if np.size(bound) not in (1, self.bins):
                raise ValueError(f"spec_min and spec_max need 1 or {self.bins} values each.")

    @property
    def bins(self) -> int:
        return self.mel.bins if self.mel else self.output_width or 0
