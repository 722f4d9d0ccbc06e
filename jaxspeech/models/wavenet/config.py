"""The WaveNet family's settings. The defaults are Parakeet's."""

import itertools
import math
import operator
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from jaxspeech.audio.mel import MelSpec
from jaxspeech.models.base import ModelConfig, Speakers
from jaxspeech.settings import Depth, OddInt, Offset, Rows, Settings, Share, Size, Sizes


class WaveNetMel(MelSpec):
    """A `MelSpec` with Parakeet's defaults."""

    sample_rate: Rows = 22050
    window: Size = 1024
    hop: Size = 256
    bins: Size = 80
    fmin: NonNegativeFloat = 0.0
    fmax: PositiveFloat = 11025.0
    decibels: tuple[float, float] | None = (-80.0, 20.0)


class UpsamplerConfig(Settings):
    """How a frame becomes a hop of conditions, by one small kernel for each factor."""

    # overlapping: a transposed convolution that is two factors wide, then a leaky ReLU.
    # transposed: one that is one factor wide, then a ReLU.
    # smoothed: repetition, then a convolution that is two factors wide.
    # repeated: repetition alone.
    kind: Literal["overlapping", "transposed", "smoothed", "repeated"] = "overlapping"
    factors: Sizes = (16, 16)
    bins: OddInt = 3  # How many neighbouring bins a kernel spans.
    # If set, all bins of this many frames to either side are mixed first.
    context: Offset | None = None

    @property
    def reach(self) -> int:
        """How many frames to either side a condition depends on."""
        rates = itertools.accumulate(self.factors[:-1], operator.mul, initial=1)
        return (self.context or 0) + math.ceil(sum(1 / rate for rate in rates))


class ProjectionConfig(Settings):
    """Dense layers from a gated unit to the residual and the skip output."""

    gated_channels: Size = 128
    skip_channels: Size = 128


class NetworkConfig(Settings):
    stacks: Depth = 3
    layers_per_stack: Annotated[Size, Field(ge=1, le=16)] = 10  # Their dilations double.
    filter_size: Annotated[Size, Field(ge=2)] = 2
    channels: Size = 128
    projections: ProjectionConfig | None = None
    # running: the sum so far and each new skip count alike. scaled: over the root of the layers.
    skip_sum: Literal["running", "plain", "scaled"] = "running"
    head_layers: Literal[2, 3] = 3  # Two of them follow a ReLU.
    condition_bias: bool = True
    weight_norm: bool = True

    @property
    def dilations(self) -> tuple[int, ...]:
        return tuple(2**i for i in range(self.layers_per_stack)) * self.stacks

    @property
    def receptive_field(self) -> int:
        """How many earlier samples an output depends on."""
        return 1 + (self.filter_size - 1) * sum(self.dilations)


class OutputConfig(Settings):
    """The distribution of the next sample, and how the waveform is coded for it."""

    kind: Literal["gaussian", "logistic", "softmax"] = "gaussian"
    # Classes, or a mixture's logits, means and log scales. 2 is one component, with no logit.
    size: Annotated[Size, Field(ge=2)] = 3
    log_scale_min: float = -9.0
    levels: Annotated[int, Field(ge=2)] = 65536  # That a logistic mixture is rounded to.
    gain: PositiveFloat = 1.0  # The coding applies these three in turn.
    preemphasis: Share = 0.0
    mu: Rows | None = None  # Of a mu-law.

    def __post_init__(self) -> None:
        if self.kind != "softmax" and self.size % 3 and self.size != 2:
            raise ValueError(f"a mixture's size is 3 for each component, so not {self.size}.")
        if self.kind == "softmax" and self.mu not in (None, self.size - 1, self.size):
            raise ValueError(f"for {self.size} classes, mu must be {self.size - 1}, not {self.mu}.")


class SamplingConfig(Settings):
    """What `generate` does unless it is told otherwise."""

    temperature: NonNegativeFloat = 1.0
    speaker: str | None = None


class Origin(Settings):
    """How an import's file was laid out, where the network does not tell."""

    version: Literal["0.1", "0.2"]  # Of Parakeet, or of wavenet_vocoder.
    weight_norm: bool


class WaveNetConfig(ModelConfig):
    family: Literal["wavenet"] = "wavenet"
    mel: WaveNetMel = WaveNetMel()
    peak: PositiveFloat | None = 0.999  # What a recording is scaled to before its mel is taken.
    upsampler: UpsamplerConfig | None = UpsamplerConfig()  # Without one, it takes no mel.
    network: NetworkConfig = NetworkConfig()
    output: OutputConfig = OutputConfig()
    speakers: Speakers = ("default",)
    speaker_width: Size | None = None  # Without it, all speakers are one.
    sampling: SamplingConfig = SamplingConfig()
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if self.upsampler and (product := math.prod(self.upsampler.factors)) != self.mel.hop:
            raise ValueError(
                f"the upsampling factors {list(self.upsampler.factors)} multiply to {product}, "
                f"but the hop is {self.mel.hop}. Change one of them."
            )
