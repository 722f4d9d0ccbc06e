"""Upstream's rectified-flow DiT: its arithmetic and layout, for batches without padding."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.encoder import Encoder
from benchmarks.peers.weights import Weights
from jaxspeech.models.reflow.config import ReflowConfig

DIT = "reflow.model"


class Peer:
    """It takes and gives `[batch, time, channels]`, and is channel-first inside."""

    def __init__(self, weights: Weights, config: ReflowConfig) -> None:
        self.weights, self.config, self.training = weights, config, False

    def loss(
        self, phones: Tensor, bert: Tensor, latent: Tensor, prompt: Tensor, t: Tensor, noise: Tensor
    ) -> Tensor:
        x = torch.lerp(latent, noise, t[:, None, None]).transpose(1, 2)
        velocity = self.velocity(x, t, self._condition(phones, bert, prompt))
        return functional.mse_loss(velocity.transpose(1, 2), noise - latent)

    def sample(
        self,
        velocity: Callable[..., Tensor],
        steps: int,
        phones: Tensor,
        bert: Tensor,
        prompt: Tensor,
        noise: Tensor,
    ) -> Tensor:
        x, condition = noise.transpose(1, 2), self._condition(phones, bert, prompt)
        for step in range(steps):
            x = x - velocity(x, x.new_full((len(x),), 1 - step / steps), condition) / steps
        return x.transpose(1, 2)

    def velocity(self, x: Tensor, t: Tensor, condition: Tensor) -> Tensor:
        sizes, mask = self.config.network, torch.ones_like(x[:, :1])
        angles = t[:, None] * torch.logspace(0, -4, sizes.channels // 2, device=x.device)
        x = self.weights.conv(f"{DIT}.in_proj", torch.cat([x, condition], 1))
        x = x + torch.cat([angles.sin(), angles.cos()], 1)[..., None]
        encoder = Encoder(self.weights, f"{DIT}.encoder", sizes, self._norm, self.training)
        return self.weights.conv(f"{DIT}.proj", encoder(x, mask))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        affine = self.weights[f"{name}.gamma"], self.weights[f"{name}.beta"]
        return functional.layer_norm(x.transpose(1, 2), x.shape[1:2], *affine).transpose(1, 2)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def _condition(self, phones: Tensor, bert: Tensor, prompt: Tensor) -> Tensor:
        embedded = functional.embedding(phones, self.weights["x_emb.weight"])
        return (embedded + self._linear("bert_proj", bert) + self._style(prompt)).transpose(1, 2)

    def _style(self, x: Tensor) -> Tensor:
        sizes = self.config.style

        def drop(x: Tensor) -> Tensor:
            return functional.dropout(x, sizes.dropout, self.training)

        for i in (0, 3):
            x = drop(functional.mish(self._linear(f"ref_enc.spectral.{i}.fc", x)))
        for i in (0, 1):
            gates = self.weights.conv(f"ref_enc.temporal.{i}.conv1.conv", x.transpose(1, 2))
            x = x + drop(functional.glu(gates, 1)).transpose(1, 2)
        query, key, value = (
            self._linear(f"ref_enc.slf_attn.w_{part}s", x).unflatten(2, (sizes.heads, -1))
            for part in "qkv"
        )
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(sizes.channels)
        mixed = torch.einsum("bhqk,bkhd->bqhd", drop(scores.softmax(3)), value).flatten(2)
        x = x + drop(self._linear("ref_enc.slf_attn.fc", mixed))
        return self._linear("ref_enc.fc.fc", x).mean(1, keepdim=True)
