"""The PyTorch baseline: upstream's arithmetic, layout and tensor names, call for call."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


class Layer(nn.Module):
    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.diffusion_projection = nn.Linear(channels, channels)
        self.dilated_conv = nn.Conv1d(channels, 2 * channels, 3, padding=1)
        self.conditioner_projection = nn.Conv1d(hidden, 2 * channels, 1)
        self.output_projection = nn.Conv1d(channels, 2 * channels, 1)

    def forward(self, state: Tensor, time: Tensor, condition: Tensor) -> tuple[Tensor, Tensor]:
        mixed = self.dilated_conv(state + self.diffusion_projection(time)[..., None])
        gate, signal = (mixed + self.conditioner_projection(condition)).chunk(2, dim=1)
        residual, skip = self.output_projection(gate.sigmoid() * signal.tanh()).chunk(2, dim=1)
        return (state + residual) / math.sqrt(2), skip


class Denoiser(nn.Module):
    """Channel-first: `[batch, bins, time]`, `[batch]` and `[batch, hidden, time]` go in."""

    def __init__(self, bins: int, channels: int, layers: int, hidden: int) -> None:
        super().__init__()
        self.input_projection = nn.Conv1d(bins, channels, 1)
        self.mlp = nn.Sequential(
            nn.Linear(channels, 4 * channels), nn.Mish(), nn.Linear(4 * channels, channels)
        )
        self.residual_layers = nn.ModuleList(Layer(channels, hidden) for _ in range(layers))
        self.skip_projection = nn.Conv1d(channels, channels, 1)
        self.output_projection = nn.Conv1d(channels, bins, 1)
        self.register_buffer("frequencies", torch.logspace(0, -4, channels // 2), persistent=False)

    def forward(self, x: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        angles = t[:, None] * self.frequencies
        time = self.mlp(torch.cat([angles.sin(), angles.cos()], dim=1))
        state, skips = self.input_projection(x).relu(), 0
        for layer in self.residual_layers:
            state, skip = layer(state, time, condition)
            skips = skips + skip
        skips = skips / math.sqrt(len(self.residual_layers))
        return self.output_projection(self.skip_projection(skips).relu())


class Peer(nn.Module):
    """Takes and gives channel-last arrays, as upstream's outer model does."""

    def __init__(
        self,
        *,
        units: int,
        bins: int,
        channels: int,
        layers: int,
        hidden: int,
        speakers: int,
        timesteps: int,
    ) -> None:
        super().__init__()
        self.unit_embed = nn.Linear(units, hidden)
        self.f0_embed = nn.Linear(1, hidden)
        self.volume_embed = nn.Linear(1, hidden)
        self.spk_embed = nn.Embedding(speakers, hidden)
        self.decoder = nn.ModuleDict({"denoise_fn": Denoiser(bins, channels, layers, hidden)})
        betas = np.linspace(1e-4, 0.02, timesteps)
        for name, value in {
            "betas": betas,
            "alphas_cumprod": np.cumprod(1 - betas),
            "spec_min": [[[-12]]],
            "spec_max": [[[2]]],
        }.items():
            self.decoder.register_buffer(name, torch.tensor(value, dtype=torch.float32))

    def condition(self, units: Tensor, f0: Tensor, volume: Tensor, speaker: Tensor) -> Tensor:
        prosody = self.f0_embed((f0[..., None] / 700).log1p()) + self.volume_embed(
            volume[..., None]
        )
        return (self.unit_embed(units) + prosody + self.spk_embed(speaker)[:, None]).transpose(1, 2)

    def loss(self, condition: Tensor, mel: Tensor, t: Tensor, noise: Tensor) -> Tensor:
        signal = self.decoder.alphas_cumprod[t][:, None, None]
        noised = signal.sqrt() * (mel + 5) / 7 + (1 - signal).sqrt() * noise
        predicted = self.decoder.denoise_fn(noised.transpose(1, 2).contiguous(), t, condition)
        return functional.mse_loss(predicted.float(), noise.transpose(1, 2))

    @torch.no_grad()
    def plms(
        self, condition: Tensor, noise: Tensor, speedup: int, denoise: Callable[..., Tensor]
    ) -> Tensor:
        """A full run, with upstream's last call, which changes nothing."""
        signal = self.decoder.alphas_cumprod
        x, history = noise.transpose(1, 2).contiguous(), []

        def predict(x: Tensor, t: int) -> Tensor:
            return denoise(x, torch.full((len(x),), t, device=x.device), condition).float()

        def move(x: Tensor, eps: Tensor, t: int, to: int) -> Tensor:
            clean = (x - (1 - signal[t]).sqrt() * eps) / signal[t].sqrt()
            return signal[to].sqrt() * clean + (1 - signal[to]).sqrt() * eps

        blends = {2: (3, -1), 3: (23, -16, 5), 4: (55, -59, 37, -9)}
        for t in reversed(range(0, len(signal), speedup)):
            to = max(t - speedup, 0)
            history = [predict(x, t), *history[:3]]
            if weights := blends.get(len(history)):
                eps = sum(w * past for w, past in zip(weights, history, strict=True)) / sum(weights)
            else:
                eps = (history[0] + predict(move(x, history[0], t, to), to)) / 2
            x = move(x, eps, t, to)
        return x.transpose(1, 2) * 7 - 5
