"""The Glow-TTS family's settings. The defaults are upstream's for LJSpeech, with blanks."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from jaxspeech.audio.mel import MelSpec
from jaxspeech.layers.encoder import EncoderConfig
from jaxspeech.models.base import ModelConfig, Speakers
from jaxspeech.settings import Depth, OddInt, Rows, Settings, Share, Size
from jaxspeech.text.tokenizer import TextConfig


class TacotronMel(MelSpec):
    sample_rate: Rows = 22050
    n_fft: Size = 1024
    window: Size = 1024
    hop: Size = 256
    bins: Size = 80
    fmin: NonNegativeFloat = 0.0
    fmax: PositiveFloat = 8000.0
    centred: bool = True


class PriorConfig(Settings):
    """What stands around the encoder."""

    prenet: bool = True
    prenet_dropout: Share = 0.5
    mean_only: bool = True  # Whether every token's spread is 1, rather than predicted.
    duration_channels: Size = 256


class DecoderConfig(Settings):
    blocks: Depth = 12
    layers: Depth = 4  # In each block's WaveNet.
    channels: Size = 192
    kernel_size: OddInt = 5
    dilation_rate: Size = 1
    squeeze: Depth = 2  # Frames that the flow takes as one.
    mixed_channels: Annotated[Size, Field(ge=2, multiple_of=2)] = 4
    sigmoid_scale: bool = False
    dropout: Share = 0.05
    weight_norm: bool = True

    def __post_init__(self) -> None:
        if self.dilation_rate ** (self.layers - 1) > 1 << 20:
            raise ValueError("dilation_rate makes the last layer's dilation exceed a million.")


class SamplingConfig(Settings):
    """What `generate` does unless it is told otherwise."""

    noise_scale: NonNegativeFloat = 0.667
    length_scale: PositiveFloat = 1.0


class GlowConfig(ModelConfig):
    family: Literal["glow-tts"] = "glow-tts"
    mel: TacotronMel = TacotronMel()
    text: TextConfig = TextConfig()
    speakers: Speakers = ("default",)
    speaker_width: Size = 256  # Unused with one speaker.
    encoder: EncoderConfig = EncoderConfig()
    prior: PriorConfig = PriorConfig()
    decoder: DecoderConfig = DecoderConfig()
    sampling: SamplingConfig = SamplingConfig()

    def __post_init__(self) -> None:
        if self.mel.bins * self.decoder.squeeze > 1 << 13:
            raise ValueError("mel.bins times decoder.squeeze may be 8,192 at most.")
        if self.mel.bins * self.decoder.squeeze % self.decoder.mixed_channels:
            raise ValueError("decoder.mixed_channels must divide mel.bins times decoder.squeeze.")
