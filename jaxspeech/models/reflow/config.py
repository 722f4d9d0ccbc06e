"""The rectified-flow family's settings. The sizes are upstream's."""

from typing import Annotated, Literal

from pydantic import NonNegativeFloat, PositiveFloat

from jaxspeech.audio.mel import MelSpec
from jaxspeech.models.denoising import config as denoising
from jaxspeech.models.denoising.diffusion import Process
from jaxspeech.models.denoising.dit import DiTConfig
from jaxspeech.sampling.flow import FlowSampler
from jaxspeech.sampling.names import SamplerName
from jaxspeech.settings import OddInt, Rows, Settings, Share, Size, by_kind


class StyleConfig(Settings):
    channels: Size = 128
    heads: Size = 2
    kernel_size: OddInt = 5
    dropout: Share = 0.1

    def __post_init__(self) -> None:
        if self.channels % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide channels ({self.channels}).")


class SpeechConfig(Settings):
    """Makes the latent a mel, and the phones a Glow-TTS model's tokens, one for each frame."""

    durations: str  # That model. This one keeps a copy, and takes its mel and its symbols.
    symbols: tuple[str, ...] = ()
    mel_mean: float = -5.5
    mel_std: PositiveFloat = 2.0


class SamplingConfig(denoising.SamplingConfig):
    sampler: Literal[SamplerName, FlowSampler] = "euler"
    clip: bool = False
    guidance: NonNegativeFloat = 1.0  # 1 is none.
    noise_scale: NonNegativeFloat = 1.0


class ReflowConfig(denoising.DenoisingConfig):
    family: Literal["reflow"] = "reflow"
    network: Annotated[denoising.NetworkConfig, by_kind("dit")] = DiTConfig()
    objective: Literal["diffusion", "flow"] = "flow"
    diffusion: Process = Process()
    sampling: SamplingConfig = SamplingConfig()
    latent_width: Size = 4
    phones: Rows = 1024  # How many ids there are.
    bert_width: Size | None = 1024
    style: StyleConfig = StyleConfig()
    # The share of examples that train the unconditional branch, which guidance needs.
    condition_dropout: Share = 0.1
    speech: SpeechConfig | None = None
    mel: MelSpec | None = None  # What the latent stands for, in a model with `speech`.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sampling.guidance != 1 and not self.condition_dropout:
            raise ValueError("sampling.guidance other than 1 needs a condition_dropout above 0.")
        if self.mel and not self.speech:
            raise ValueError("mel is only for a model that speaks. Set speech.durations too.")
