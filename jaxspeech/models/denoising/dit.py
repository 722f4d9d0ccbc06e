"""The DiT: a Transformer that denoises a sequence."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax import Array
from pydantic import Field

from jaxspeech.layers.embeddings import sinusoidal
from jaxspeech.layers.encoder import Encoder, EncoderConfig, modulate
from jaxspeech.layers.linear import Dense
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision
from jaxspeech.sampling.driver import StagedDenoiser
from jaxspeech.settings import Offset, Size

UPSTREAM_FORM = {"scaled_time": False, "adaptive_norm": False, "rotary": False, "window": 4}


class DiTConfig(EncoderConfig):
    """Upstream's sizes. Its form is `UPSTREAM_FORM`, in which time barely reaches the network."""

    kind: Literal["dit"] = "dit"
    channels: Annotated[Size, Field(ge=4, multiple_of=2)] = 512
    heads: Size = 16
    condition_width: Size = 192
    window: Offset | None = None
    rotary: bool = True
    scaled_time: bool = True  # Whether time spans its embedding's range, and passes an MLP.
    adaptive_norm: bool = True  # adaLN-Zero (Peebles and Xie 2023, arXiv:2212.09748).

    def describe(self) -> str:
        return (
            f"DiT, {self.layers} layers x {self.channels} channels, {self.heads} heads, "
            f"{'adaLN-Zero' if self.adaptive_norm else 'post-norm'}, "
            f"condition width {self.condition_width}"
        )


class Time(NamedTuple):
    """What `[n]` times do to the network."""

    added: Array  # [n, channels], to the input
    layers: Array | None = None  # [n, layers, 2, 3, channels]: see `Encoder`
    last: Array | None = None  # [n, 2, channels]: the last norm's shift and scale


class DiT(nn.Module):
    """Calling it does everything. A sampler calls only `predict` in its loop."""

    features: int = 4
    config: DiTConfig = DiTConfig()
    precision: Precision = "float32"
    time_scale: float = 1000.0  # With `scaled_time`. The default suits times from 0 to 1.
    remat: bool = False

    def setup(self) -> None:
        config = self.config
        dense = functools.partial(Dense, precision=self.precision)
        self.input = dense(config.channels)
        if config.scaled_time:
            self.time_in, self.time_out = dense(config.channels), dense(config.channels)
        if config.adaptive_norm:
            self.modulation = dense((6 * config.layers + 2) * config.channels, starts_at_zero=True)
        self.encoder = Encoder(config, precision=self.precision, remat=self.remat)
        self.output = dense(self.features, starts_at_zero=config.adaptive_norm)

    def __call__(
        self,
        x: Array,
        t: Array,
        condition: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        """Predicts float32 `[batch, time, features]`, zero where the mask is false.

        Args:
            x: `[batch, time, features]`.
            t: `[batch]`.
            condition: `[batch, time, condition_width]`.
            mask: Boolean `[batch, time]`.
            dropout: One stream for each row.
        """
        return self.predict(x, self.embed_time(t), condition, mask, dropout)

    def embed_time(self, t: Array) -> Time:
        config = self.config
        embedding = sinusoidal(t * self.time_scale if config.scaled_time else t, config.channels)
        if config.scaled_time:
            embedding = self.time_out(nn.silu(self.time_in(embedding)))
        if not config.adaptive_norm:
            return Time(embedding)
        vectors = self.modulation(nn.silu(embedding)).astype(jnp.float32)
        vectors = vectors.reshape(len(t), -1, config.channels)
        layers = vectors[:, 2:].reshape(len(t), config.layers, 2, 3, config.channels)
        return Time(embedding, layers, vectors[:, :2])

    def predict(
        self,
        x: Array,
        time: Time,
        condition: Array,
        mask: Array | None = None,
        dropout: Dropout = NO_DROPOUT,
    ) -> Array:
        mask = jnp.ones(x.shape[:2], bool) if mask is None else mask
        hidden = self.input(zero_padding(jnp.concatenate([x, condition], -1), mask))
        hidden = hidden.astype(jnp.float32) + time.added[:, None]
        hidden = self.encoder(hidden, mask, dropout, time.layers)
        if time.last is not None:
            shift, scale = jnp.unstack(time.last, axis=1)
            hidden = modulate(hidden, shift, scale, self.encoder.epsilon)
        return zero_padding(self.output(hidden).astype(jnp.float32), mask)

    @nn.nowrap
    def stage(self) -> Any:
        """This bound network's work on its weights alone."""
        network, variables = self.unbind()
        x, condition = (jnp.zeros((1, 1, n)) for n in (self.features, self.config.condition_width))
        return stage(network, variables["params"], x, jnp.zeros(1), condition)

    @nn.nowrap
    def as_denoiser(
        self, condition: Array, mask: Array, staged: Any = None
    ) -> tuple[StagedDenoiser, Any]:
        """This bound network as a solver's denoiser, and the condition to pass along with it."""
        network, variables = self.unbind()
        kept = {STAGED: self.stage() if staged is None else staged}
        apply: Callable[..., Any] = functools.partial(network.apply, {**variables, **kept})
        predict = functools.partial(apply, mask=mask, method="predict")
        return StagedDenoiser(functools.partial(apply, method="embed_time"), predict), condition
