"""A lean PyTorch stepper for Parakeet's WaveNet: ring buffers, and one product for each layer.

Parakeet's own stepper copies every buffer for every sample, and is several times slower.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.weights import Weights
from jaxspeech.models.wavenet.config import WaveNetConfig


class Peer:
    """For filter size 2, from upstream's tensors with their weight norm."""

    def __init__(self, weights: Weights, config: WaveNetConfig) -> None:
        def folded(name: str, outputs: int) -> tuple[Tensor, Tensor]:
            direction, gain = weights[f"{name}.weight_v"], weights[f"{name}.weight_g"]
            direction = direction.movedim(outputs, -1)
            return direction * gain / direction.flatten(0, -2).norm(dim=0), weights[f"{name}.bias"]

        self.config, self.layers = config, []
        self.stages = [folded(f"encoder.{i}", 0) for i in range(len(config.upsampler.factors))]
        self.embedding, *self.head = (
            folded(f"decoder.{name}", 1) for name in ("embed", "proj1", "proj2", "proj3")
        )
        for i in range(len(config.network.dilations)):
            conv, bias = folded(f"decoder.resnet.{i}.conv", 0)
            condition, more = folded(f"decoder.resnet.{i}.condition_proj", 0)
            self.layers.append((bias + more, torch.cat([*conv.unbind(1), condition[:, 0]])))

    def upsample(self, mel: Tensor) -> Tensor:
        """`[batch, frames, bins]` to `[samples, batch, bins]`."""
        x = mel.transpose(1, 2)[:, None]
        for (kernel, bias), factor in zip(self.stages, self.config.upsampler.factors, strict=True):
            x = functional.conv_transpose2d(
                x, kernel.movedim(-1, 0), bias, (1, factor), (1, factor // 2)
            )
            x = functional.leaky_relu(x, 0.4)
        return x[:, 0].permute(2, 0, 1).contiguous()

    def new_rings(self, like: Tensor) -> list[list[Tensor]]:
        sizes = self.config.network
        return [[like.new_zeros(len(like), sizes.channels)] * d for d in sizes.dilations]

    def step(self, rings: list[list[Tensor]], time: int, last: Tensor, condition: Tensor) -> Tensor:
        x, skips = torch.addmm(self.embedding[1], last[:, None], self.embedding[0]), None
        for ring, (bias, kernel) in zip(rings, self.layers, strict=True):
            place = time % len(ring)
            mixed = torch.addmm(bias, torch.cat([ring[place], x, condition], 1), kernel)
            ring[place] = x
            signal, gate = mixed.chunk(2, 1)
            gated = signal.tanh() * gate.sigmoid()
            x = (x + gated) * math.sqrt(0.5)
            skips = gated if skips is None else (skips + gated) * math.sqrt(0.5)
        for kernel, bias in self.head[:2]:
            skips = torch.addmm(bias, skips, kernel).relu()
        return torch.addmm(self.head[2][1], skips, self.head[2][0])

    def generate(self, mel: Tensor, noise: Tensor) -> Tensor:
        """With one Gaussian. `noise` and the result are `[batch, samples]`."""
        rings, audio = self.new_rings(mel), [mel.new_zeros(len(mel))]
        for time, condition in enumerate(self.upsample(mel)):
            _, mean, log_scale = self.step(rings, time, audio[-1], condition).float().unbind(1)
            scale = log_scale.clamp(min=self.config.output.log_scale_min).exp()
            audio.append(torch.addcmul(mean, scale, noise[:, time]).clamp(-1, 1))
        return torch.stack(audio[1:], 1)
