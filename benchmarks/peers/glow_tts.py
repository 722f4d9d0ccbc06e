"""Upstream's one-speaker, mean-only Glow-TTS: its arithmetic and layout, channel-first."""

import math

import torch
from monotonic_alignment_search import maximum_path
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.encoder import Encoder, sequence_mask
from benchmarks.peers.weights import Weights
from jaxspeech.models.glow_tts.config import GlowConfig


class Peer:
    def __init__(self, weights: Weights, config: GlowConfig) -> None:
        self.weights, self.config, self.conv, self.training = weights, config, weights.conv, False
        self.flows = [
            [f"decoder.flows.{3 * block + i}" for i in range(3)]
            for block in range(config.decoder.blocks)
        ]
        self.inverses = [weights[f"{name}.weight"].detach().inverse() for _, name, _ in self.flows]

    def loss(self, tokens: Tensor, counts: Tensor, mel: Tensor, frames: Tensor) -> Tensor:
        mean, log_durations, token_mask = self._encode(tokens, counts)
        x = self._squeeze(mel)
        mask, logdet = sequence_mask(frames // 2, x.shape[2]), 0
        x, positions = x * mask, mask.sum((1, 2))
        for actnorm, mixing, coupling in self.flows:
            log_scale, matrix = self.weights[f"{actnorm}.logs"], self.weights[f"{mixing}.weight"]
            x = (self.weights[f"{actnorm}.bias"] + log_scale.exp() * x) * mask
            kept, changed = (self._mix(x, matrix) * mask).chunk(2, 1)
            shift, scale = self._affine(coupling, kept, mask)
            x = torch.cat([kept, (shift + scale.exp() * changed) * mask], 1)
            per_position = log_scale.sum() + matrix.logdet() * (x.shape[1] // len(matrix))
            logdet = logdet + per_position * positions + (scale * mask).sum((1, 2))

        z, frame_mask = self._unsqueeze(x), mask.repeat_interleave(2, 2)
        with torch.no_grad():
            rows = mean.transpose(1, 2)
            scores = rows @ z - 0.5 * (z**2).sum(1, keepdim=True) - 0.5 * (rows**2).sum(2, True)
            path = maximum_path(scores.float(), token_mask.transpose(1, 2) * frame_mask)
        values = frame_mask.sum() * z.shape[1]
        mle = (0.5 * ((z - mean @ path) ** 2).sum() - logdet.sum()) / values
        target = (1e-8 + path.sum(2)[:, None]).log() * token_mask
        return mle + 0.5 * math.log(math.tau) + ((log_durations - target) ** 2).sum() / counts.sum()

    def synthesise(self, tokens: Tensor, counts: Tensor, noise: Tensor, pace: float = 1) -> Tensor:
        """`noise` is already scaled."""
        mean, log_durations, token_mask = self._encode(tokens, counts)
        durations = (log_durations.exp() * token_mask * pace).ceil()[:, 0]
        ends = durations.cumsum(1)
        frames = ends[:, -1].long() // 2 * 2
        frame = torch.arange(int(frames.max()), device=frames.device)
        path = ((frame < ends[..., None]) & (frame >= (ends - durations)[..., None])).float()
        x = self._squeeze(mean @ path + noise[..., : len(frame)])
        mask = sequence_mask(frames // 2, x.shape[2])
        for (actnorm, _, coupling), inverse in zip(
            self.flows[::-1], self.inverses[::-1], strict=True
        ):
            kept, changed = x.chunk(2, 1)
            shift, scale = self._affine(coupling, kept, mask)
            x = torch.cat([kept, (changed - shift) * (-scale).exp() * mask], 1)
            x = self._mix(x, inverse) * mask - self.weights[f"{actnorm}.bias"]
            x = x * (-self.weights[f"{actnorm}.logs"]).exp() * mask
        return self._unsqueeze(x)

    def _drop(self, x: Tensor, rate: float) -> Tensor:
        return functional.dropout(x, rate, self.training)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        x = centred * ((centred**2).mean(1, keepdim=True) + 1e-4).rsqrt()
        return x * self.weights[f"{name}.gamma"][:, None] + self.weights[f"{name}.beta"][:, None]

    def _encode(self, tokens: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        sizes, mask, conv = self.config.encoder, sequence_mask(counts, tokens.shape[1]), self.conv
        x = functional.embedding(tokens, self.weights["encoder.emb.weight"]).transpose(1, 2)
        hidden = x = x * math.sqrt(sizes.channels)
        for i in range(3):
            hidden = conv(f"encoder.pre.conv_layers.{i}", hidden * mask)
            hidden = self._drop(self._norm(f"encoder.pre.norm_layers.{i}", hidden).relu(), 0.5)
        x = x + conv("encoder.pre.proj", hidden)
        x = Encoder(self.weights, "encoder.encoder", sizes, self._norm, self.training)(x, mask)
        hidden = x.detach()
        for i in (1, 2):
            hidden = conv(f"encoder.proj_w.conv_{i}", hidden * mask).relu()
            hidden = self._drop(self._norm(f"encoder.proj_w.norm_{i}", hidden), sizes.dropout)
        return conv("encoder.proj_m", x) * mask, conv("encoder.proj_w.proj", hidden) * mask, mask

    def _affine(self, name: str, kept: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        sizes = self.config.decoder
        x, skips, width = self.conv(f"{name}.start", kept) * mask, 0, sizes.channels
        for i in range(sizes.layers):
            mixed = self._drop(self.conv(f"{name}.wn.in_layers.{i}", x), sizes.dropout)
            gated = mixed[:, :width].tanh() * mixed[:, width:].sigmoid()
            output = self.conv(f"{name}.wn.res_skip_layers.{i}", gated)
            skips = skips + output[:, -width:]
            if i < sizes.layers - 1:
                x = (x + output[:, :width]) * mask
        return self.conv(f"{name}.end", skips * mask).chunk(2, 1)

    @staticmethod
    def _mix(x: Tensor, matrix: Tensor) -> Tensor:
        batch, _, time = x.shape
        groups = x.view(batch, 2, -1, len(matrix) // 2, time).transpose(2, 3).flatten(1, 2)
        mixed = functional.conv2d(groups, matrix[..., None, None])
        return mixed.unflatten(1, (2, -1)).transpose(2, 3).reshape(x.shape)

    @staticmethod
    def _squeeze(x: Tensor) -> Tensor:
        pairs = x[..., : x.shape[2] // 2 * 2].unflatten(2, (-1, 2))
        return pairs.permute(0, 3, 1, 2).flatten(1, 2)

    @staticmethod
    def _unsqueeze(x: Tensor) -> Tensor:
        return x.unflatten(1, (2, -1)).permute(0, 2, 3, 1).flatten(2)
