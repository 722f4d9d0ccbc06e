"""The diffusion family's settings. The defaults are upstream's."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from jaxspeech.audio.mel import MelSpec
from jaxspeech.models.base import ModelConfig, Speakers
from jaxspeech.sampling.names import SamplerName
from jaxspeech.sampling.schedule import Schedule
from jaxspeech.settings import Settings

CEPSTRA = "cepstra"


class NetworkConfig(Settings):
    channels: Annotated[int, Field(ge=4, multiple_of=2)] = 512
    layers: PositiveInt = 20
    condition_width: PositiveInt = 256
    dilation_cycle: Annotated[int, Field(ge=1, le=16)] = 1


class ConditionerConfig(Settings):
    encoder: str = CEPSTRA  # What makes the units: "cepstra", or upstream's name for its encoder.
    unit_width: PositiveInt = 20
    speakers: Speakers = ("default",)
    speaker_embedding_width: PositiveInt | None = None  # For a voice given as a vector instead.
    key_shift: bool = False  # Whether it takes the shift of upstream's pitch augmentation.
    harmonics: bool = False  # Whether it is also shown where f0's harmonics fall in the mel.


class ProcessConfig(Settings):
    """The forward process, and what the network learns of it."""

    timesteps: Annotated[int, Field(ge=2, le=100_000)] = 1000
    schedule: Literal["linear", "cosine"] = "linear"
    max_beta: Annotated[float, Field(gt=0, lt=1)] = 0.02  # Of the linear schedule.
    spec_min: float | tuple[float, ...] = -12.0  # One value, or one per bin.
    spec_max: float | tuple[float, ...] = 2.0
    k_step_max: PositiveInt | None = None  # Train only this many levels: a shallow-only model.
    # Predicting the clean mel gives speech far sooner; upstream predicts the noise.
    prediction: Literal["noise", "clean"] = "noise"
    loss: Literal["l1", "l2"] = "l2"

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

    @property
    def noise_schedule(self) -> Schedule:
        if self.schedule == "cosine":
            return Schedule.cosine(self.timesteps)
        return Schedule.linear(self.timesteps, self.max_beta)


class SamplingConfig(Settings):
    """What `generate` does unless it is told otherwise."""

    sampler: SamplerName = "dpm-solver++"
    speedup: PositiveInt = 10
    clip: bool = True  # Whether DDPM holds its estimates between spec_min and spec_max.


class Origin(Settings):
    """What an imported checkpoint's config says about the tools around it."""

    project: str
    step: int | None = None
    vocoder: str | None = None
    vocoder_path: str | None = None
    unit_interpolation: str | None = None


class DiffusionConfig(ModelConfig):
    family: Literal["diffusion"] = "diffusion"
    # A model that does not know what its output means has only that output's width.
    mel: MelSpec | None = MelSpec()
    output_width: PositiveInt | None = None
    network: NetworkConfig = NetworkConfig()
    conditioner: ConditionerConfig | None = ConditionerConfig()
    diffusion: ProcessConfig = ProcessConfig()
    sampling: SamplingConfig = SamplingConfig()
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if (self.mel is None) == (self.output_width is None):
            raise ValueError("exactly one of mel and output_width must be set.")
        if self.conditioner and not self.mel:
            raise ValueError("a conditioner needs a mel section.")
        if self.mel and (self.mel.centred or self.mel.log10):
            raise ValueError("mel.centred and mel.log10 are not for this family.")
        for bound in (self.diffusion.spec_min, self.diffusion.spec_max):
            if np.size(bound) not in (1, self.bins):
                raise ValueError(f"spec_min and spec_max need 1 or {self.bins} values each.")

    @property
    def bins(self) -> int:
        return self.mel.bins if self.mel else self.output_width or 0
