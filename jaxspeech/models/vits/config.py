"""The VITS family's settings."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat

from jaxspeech.layers.encoder import EncoderConfig
from jaxspeech.models.base import ModelConfig, Speakers
from jaxspeech.models.glow_tts import config as glow
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.settings import Depth, OddInt, Rows, Settings, Size
from jaxspeech.text.phonemes import PhonemeConfig


class DurationConfig(Settings):
    splines: Depth = 3
    bins: Annotated[Size, Field(ge=2)] = 10
    layers: Depth = 3
    kernel_size: OddInt = 3


class FlowConfig(Settings):
    blocks: Depth = 4
    layers: Depth = 4
    kernel_size: OddInt = 5


class SamplingConfig(glow.SamplingConfig):
    noise_w: NonNegativeFloat = 0.8


class VitsConfig(ModelConfig):
    family: Literal["vits"] = "vits"
    text: PhonemeConfig
    tokens: Rows = 256  # How many ids there are.
    speakers: Speakers = ("default",)
    speaker_width: Size | None = None
    encoder: EncoderConfig = EncoderConfig()
    durations: DurationConfig = DurationConfig()
    flow: FlowConfig = FlowConfig()
    # Its `mel` gives the sample rate, and the latent's hop and width.
    generator: HifiGanConfig
    sampling: SamplingConfig = SamplingConfig()

    def __post_init__(self) -> None:
        if any(id >= self.tokens for _, ids in self.text.ids for id in ids):
            raise ValueError(f"a phoneme has an id beyond the model's {self.tokens} tokens.")
