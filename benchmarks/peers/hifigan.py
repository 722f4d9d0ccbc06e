"""Upstream's type 1 generator: the same calls, channel-first."""

from torch import Tensor
from torch.nn import functional

from benchmarks.peers.weights import Weights
from jaxspeech.models.hifigan.config import HifiGanConfig


def generate(weights: Weights, config: HifiGanConfig, mel: Tensor) -> Tensor:
    """`[batch, bins, frames]` to `[batch, samples]`."""
    x, kinds = weights.conv("conv_pre", mel), len(config.block_dilations)
    for stage, rate in enumerate(config.upsample_rates):
        kernel, bias = weights.kernel(f"ups.{stage}"), weights[f"ups.{stage}.bias"]
        trim = (kernel.shape[2] - rate) // 2
        x = functional.conv_transpose1d(functional.leaky_relu(x, 0.1), kernel, bias, rate, trim)
        outputs = [
            _block(weights, f"resblocks.{stage * kinds + kind}", x, dilations)
            for kind, dilations in enumerate(config.block_dilations)
        ]
        x = sum(outputs[1:], outputs[0]) / kinds
    return weights.conv("conv_post", functional.leaky_relu(x)).tanh()[:, 0]


def _block(weights: Weights, name: str, x: Tensor, dilations: tuple[int, ...]) -> Tensor:
    for i, dilation in enumerate(dilations):
        hidden = weights.conv(f"{name}.convs1.{i}", functional.leaky_relu(x, 0.1), dilation)
        x = x + weights.conv(f"{name}.convs2.{i}", functional.leaky_relu(hidden, 0.1))
    return x
