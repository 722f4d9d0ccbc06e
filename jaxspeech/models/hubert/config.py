"""The encoder's settings. The defaults are HuBERT base's."""

import math
from typing import Literal

from jaxspeech.layers.encoder import EncoderConfig
from jaxspeech.models.base import ModelConfig
from jaxspeech.settings import Depth, Size, Sizes

SAMPLE_RATE = 16_000


class TransformerConfig(EncoderConfig):
    channels: Size = 768
    layers: Depth = 12
    heads: Size = 12
    filter_channels: Size = 3072
    kernel_size: Literal[1] = 1
    window: None = None


class HubertConfig(ModelConfig):
    family: Literal["hubert"] = "hubert"
    conv_channels: Sizes = (512,) * 7
    conv_widths: Sizes = (10, 3, 3, 3, 3, 2, 2)
    conv_strides: Sizes = (5, 2, 2, 2, 2, 2, 2)
    position_width: Size = 128
    position_groups: Size = 16
    transformer: TransformerConfig = TransformerConfig()
    projection: Size | None = None  # The width of `final_proj`, where the weights have it.

    def __post_init__(self) -> None:
        if not len(self.conv_channels) == len(self.conv_widths) == len(self.conv_strides):
            raise ValueError("each convolution needs its channels, a width and a stride.")
        if self.transformer.channels % self.position_groups:
            raise ValueError("position_groups must divide the transformer's channels.")

    @property
    def hop(self) -> int:
        return math.prod(self.conv_strides)

    @property
    def window(self) -> int:
        """The samples that one frame's convolutions read."""
        strides = self.conv_strides
        return 1 + sum((w - 1) * math.prod(strides[:i]) for i, w in enumerate(self.conv_widths))
