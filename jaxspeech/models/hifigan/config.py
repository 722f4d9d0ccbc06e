"""The HiFi-GAN family's settings. The defaults are upstream's V1."""

import math
from typing import Annotated, Literal

from pydantic import Field

from jaxspeech.audio.mel import MelSpec
from jaxspeech.models.base import ModelConfig
from jaxspeech.settings import Depth, OddInt, Share, Size, Sizes


class HifiGanConfig(ModelConfig):
    family: Literal["hifigan"] = "hifigan"
    mel: MelSpec = MelSpec(
        sample_rate=22050, n_fft=1024, window=1024, hop=256, bins=80, fmin=0, fmax=8000
    )
    channels: Size = 512  # Each stage halves them.
    upsample_rates: Sizes = (8, 8, 2, 2)
    upsample_widths: Sizes = (16, 16, 4, 4)
    block_type: Literal[1, 2] = 1  # Type 1 follows each dilated convolution with a plain one.
    block_widths: Annotated[tuple[OddInt, ...], Field(min_length=1, max_length=16)] = (3, 7, 11)
    block_dilations: tuple[Sizes, ...] = ((1, 3, 5),) * 3
    slope: Share = 0.1  # Of the leaky ReLUs but the last.
    standardise: bool = False  # Whether it first takes a stored mean and scale off the mel.
    harmonics: Depth | None = None  # Of a source that follows f0, which makes it an NSF.
    voice_width: Size | None = None  # Of a speaker's vector, within VITS.

    def __post_init__(self) -> None:
        rates, widths = self.upsample_rates, self.upsample_widths
        if math.prod(rates) != self.mel.hop:
            raise ValueError(
                f"upsample_rates multiply to {math.prod(rates)}, but the hop is {self.mel.hop}."
            )
        if len(rates) != len(widths) or any(map(int.__lt__, widths, rates)):
            raise ValueError("each upsampling rate needs one kernel, at least as wide as the rate.")
        if len(self.block_widths) != len(self.block_dilations):
            raise ValueError("each residual kernel size needs one list of dilations.")
        if self.channels < 2 ** len(rates):
            raise ValueError(f"{self.channels} channels cannot be halved {len(rates)} times.")

    @property
    def block_reach(self) -> int:
        """How many samples to either side a stage's residual blocks look."""
        return max(
            width // 2 * (sum(dilations) + len(dilations) * (self.block_type == 1))
            for width, dilations in zip(self.block_widths, self.block_dilations, strict=True)
        )

    def stage_reach(self, stage: int) -> int:
        """How many of its inputs to either side a stage looks."""
        rate, width = self.upsample_rates[stage], self.upsample_widths[stage]
        return -(-(self.block_reach + -(-(width - rate) // 2)) // rate)
