"""The relative-attention encoder of Glow-TTS and its descendants, channel-first."""

import dataclasses
import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.peers.weights import Weights
from jaxspeech.layers.encoder import EncoderConfig


def sequence_mask(lengths: Tensor, size: int) -> Tensor:
    return (torch.arange(size, device=lengths.device) < lengths[:, None])[:, None].float()


@dataclasses.dataclass
class Encoder:
    weights: Weights
    name: str
    sizes: EncoderConfig
    norm: Callable[[str, Tensor], Tensor]
    training: bool

    def __call__(self, x: Tensor, mask: Tensor) -> Tensor:
        pairs, stack, conv = (mask[..., None] * mask[:, :, None]) == 0, self.name, self.weights.conv
        for i in range(self.sizes.layers):
            hidden = self._attend(f"{stack}.attn_layers.{i}", x := x * mask, pairs)
            x = self.norm(f"{stack}.norm_layers_1.{i}", x + self._drop(hidden))
            hidden = conv(f"{stack}.ffn_layers.{i}.conv_1", x * mask).relu()
            hidden = conv(f"{stack}.ffn_layers.{i}.conv_2", self._drop(hidden) * mask)
            x = self.norm(f"{stack}.norm_layers_2.{i}", x + self._drop(hidden))
        return x

    def _drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.sizes.dropout, self.training)

    def _attend(self, name: str, x: Tensor, excluded: Tensor) -> Tensor:
        sizes, (batch, _, time) = self.sizes, x.shape
        query, key, value = (
            self.weights.conv(f"{name}.conv_{part}", x)
            .view(batch, sizes.heads, -1, time)
            .transpose(2, 3)
            for part in "qkv"
        )
        # As upstream, a table for every offset, and rows of 2 * time - 1 sheared into place.
        widen = 0, 0, time - 1 - sizes.window, time - 1 - sizes.window
        keys, values = (functional.pad(self.weights[f"{name}.emb_rel_{p}"], widen) for p in "kv")
        by_offset = (query @ keys.transpose(1, 2)).flatten(2)[..., time - 1 : -1]
        by_key = by_offset.unflatten(2, (time, 2 * time - 2))[..., :time]
        scores = (query @ key.transpose(2, 3) + by_key) / math.sqrt(query.shape[3])
        weights = self._drop(scores.masked_fill(excluded, -1e4).softmax(3))
        sheared = functional.pad(functional.pad(weights, (0, time - 2)).flatten(2), (time - 1, 1))
        mixed = weights @ value + sheared.unflatten(2, (time, 2 * time - 1)) @ values
        return self.weights.conv(f"{name}.conv_o", mixed.transpose(2, 3).reshape(x.shape))
