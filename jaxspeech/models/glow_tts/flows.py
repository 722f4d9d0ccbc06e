"""The invertible layers. Each maps float32 `[batch, time, channels]` to the same.

Calling one also gives its log-determinant per frame. Frames never mix but through a coupling's
WaveNet, which masks its own input, so what the padding holds does not matter here.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.layers.convolution import Conv
from jaxspeech.layers.gated import GatedStack
from jaxspeech.layers.linear import Affine, Dense
from jaxspeech.layers.staging import staged
from jaxspeech.models.glow_tts.config import DecoderConfig
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import zero_padding
from jaxspeech.ops.precision import Precision, matmul


class ActNorm(nn.Module):
    channels: int

    def setup(self) -> None:
        self.log_scale = self.param("log_scale", nn.initializers.zeros, (self.channels,))
        self.bias = self.param("bias", nn.initializers.zeros, (self.channels,))

    def __call__(self, x: Array, calibrate_on: Array | None = None) -> tuple[Array, Array]:
        """Given a `[batch, time]` mask, it first sets its parameters to whiten those frames."""
        log_scale, bias = self.log_scale, self.bias
        if calibrate_on is not None:
            valid = calibrate_on[..., None]
            log_scale = -0.5 * jnp.log(jnp.maximum(x.var((0, 1), where=valid), 1e-6))
            bias = -x.mean((0, 1), where=valid) * jnp.exp(log_scale)
            self.put_variable("params", "log_scale", log_scale)
            self.put_variable("params", "bias", bias)
        return bias + jnp.exp(log_scale) * x, log_scale.sum()

    def inverse(self, y: Array) -> Array:
        return (y - self.bias) * jnp.exp(-self.log_scale)


class Mixing(nn.Module):
    """One small matrix, applied to groups that take half their channels from either half."""

    channels: int
    size: int

    def setup(self) -> None:
        self.matrix = self.param("matrix", _rotation, self.size)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        logdet = jnp.linalg.slogdet(self.matrix).logabsdet * (self.channels // self.size)
        return matmul(x, self._for_all_channels(self.matrix)), logdet

    def inverse(self, y: Array) -> Array:
        inverse = staged(self, "inverse", lambda _: jnp.linalg.inv(self.matrix))
        return matmul(y, staged(self, "undo", lambda _: self._for_all_channels(inverse)))

    @nn.nowrap
    def _for_all_channels(self, matrix: Array) -> Array:
        """As `[channels, channels]`: one plain product is quicker than many tiny ones."""
        half = self.size // 2
        same_group = np.eye(self.channels // self.size, dtype=np.float32)[:, None, None, :, None]
        spread = matrix.T.reshape(2, 1, half, 2, 1, half) * same_group
        return spread.reshape(self.channels, self.channels)


def _rotation(key: Array, size: int) -> Array:
    matrix = jax.random.orthogonal(key, size)
    return matrix.at[:, 0].multiply(jnp.sign(jnp.linalg.det(matrix)))


class Coupling(nn.Module):
    """Shifts and scales the second half of the channels by a function of the first."""

    channels: int
    config: DecoderConfig
    precision: Precision

    def setup(self) -> None:
        config, precision = self.config, self.precision
        self.start = Conv(config.channels, weight_norm=config.weight_norm)
        self.stack = GatedStack(
            config.layers,
            config.kernel_size,
            config.dilation_rate,
            config.dropout,
            config.weight_norm,
            precision,
        )
        self.end = Dense(self.channels, starts_at_zero=True)

    def __call__(
        self, x: Array, mask: Array, voice: Array | None, dropout: Dropout
    ) -> tuple[Array, Array]:
        kept, changed = jnp.split(x, 2, axis=-1)
        shift, log_scale = self._affine(kept, mask, voice, dropout)
        return jnp.concatenate([kept, shift + jnp.exp(log_scale) * changed], -1), log_scale.sum(-1)

    def inverse(self, y: Array, mask: Array, voice: Array | None) -> Array:
        kept, changed = jnp.split(y, 2, axis=-1)
        shift, log_scale = self._affine(kept, mask, voice, NO_DROPOUT)
        return jnp.concatenate([kept, (changed - shift) * jnp.exp(-log_scale)], -1)

    def _affine(
        self, kept: Array, mask: Array, voice: Array | None, dropout: Dropout
    ) -> tuple[Array, Array]:
        kernel, bias = self.start.weights(kept.shape[-1])
        ends = Affine(kernel[0], bias), self.end.weights(self.config.channels)
        shift, log_scale = jnp.split(self.stack(kept, mask, *ends, voice, dropout), 2, axis=-1)
        if self.config.sigmoid_scale:
            log_scale = jnp.log(1e-6 + nn.sigmoid(log_scale + 2))
        return shift, log_scale


class FlowBlock(nn.Module):
    """ActNorm, mixing and a coupling, with zeros in the padding of what comes out."""

    channels: int
    config: DecoderConfig
    precision: Precision

    def setup(self) -> None:
        self.actnorm = ActNorm(self.channels)
        self.mixing = Mixing(self.channels, self.config.mixed_channels)
        self.coupling = Coupling(self.channels, self.config, self.precision)

    def __call__(
        self, x: Array, dropout: Dropout, mask: Array, voice: Array | None, calibrate: bool
    ) -> tuple[Array, Array]:
        """The output and its log-determinant, `[batch]`."""
        x, of_actnorm = self.actnorm(x, mask if calibrate else None)
        x, of_mixing = self.mixing(x)
        x, of_coupling = self.coupling(x, mask, voice, dropout)
        logdet = zero_padding(of_actnorm + of_mixing + of_coupling, mask).sum(1)
        return zero_padding(x, mask), logdet

    def inverse(self, y: Array, mask: Array, voice: Array | None) -> Array:
        y = self.mixing.inverse(self.coupling.inverse(y, mask, voice))
        return zero_padding(self.actnorm.inverse(y), mask)
