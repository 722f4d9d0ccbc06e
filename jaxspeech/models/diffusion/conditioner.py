"""Turns content units, pitch, volume and a speaker into the network's condition."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.audio.mel import MelSpec, filterbank
from jaxspeech.layers.linear import Dense
from jaxspeech.models.diffusion.config import ConditionerConfig
from jaxspeech.ops.precision import Precision, matmul


class Conditioner(nn.Module):
    config: ConditionerConfig
    width: int
    mel: MelSpec
    precision: Precision = "float32"

    @nn.compact
    def __call__(
        self,
        units: Array,
        f0: Array,
        volume: Array,
        speaker: Array | None = None,
        key_shift: Array | None = None,
    ) -> Array:
        """The float32 condition, `[batch, time, width]`.

        Args:
            units: `[batch, time, unit_width]`, at the mel's frame rate.
            f0: `[batch, time]` in Hz, interpolated through unvoiced frames.
            volume: `[batch, time]` RMS.
            speaker: `[batch]` rows, or `[batch, rows]` weights on them (a mix or an embedding).
            key_shift: `[batch]` semitones of upstream's pitch augmentation.
        """
        config = self.config
        # Only the units follow the precision setting: bfloat16 would blur the pitch.
        condition = Dense(self.width, self.precision, name="units")(units)
        condition += Dense(self.width, name="f0")(jnp.log1p(f0 / 700)[..., None])
        condition += Dense(self.width, name="volume")(volume[..., None])
        if config.harmonics:
            condition += Dense(self.width, name="harmonics")(harmonic_pattern(f0, self.mel))
        if config.key_shift:
            shift = jnp.zeros_like(f0[:, 0]) if key_shift is None else key_shift
            embed = Dense(self.width, use_bias=False, name="key_shift")
            condition += embed(shift[:, None, None] / 5)
        if config.speaker_embedding_width or len(config.speakers) > 1:
            if speaker is None:
                raise TypeError("This conditioner has several speakers, so it needs `speaker`.")
            rows = config.speaker_embedding_width or len(config.speakers)
            table = self.param("speakers", nn.initializers.normal(1.0), (rows, self.width))
            weights = jax.nn.one_hot(speaker, rows) if speaker.ndim == 1 else speaker
            condition += matmul(weights, table)[:, None]
        return condition


def harmonic_pattern(f0: Array, spec: MelSpec) -> Array:
    """`[batch, time]` Hz to `[batch, time, bins]`: the ripple that the pitch leaves in a log mel.

    It spares a small network from learning where harmonics fall from the one number f0.
    """
    hz = np.fft.rfftfreq(spec.n_fft, 1 / spec.sample_rate).astype(np.float32)
    pitch = jnp.maximum(f0, 1.0)[..., None]
    distance = hz - pitch * jnp.maximum(jnp.round(hz / pitch), 1)
    lobe_width = 0.85 * spec.sample_rate / spec.window  # A Gaussian fit to a Hann window's lobe.
    comb = jnp.exp(-0.5 * (distance / lobe_width) ** 2)
    bank = filterbank(spec)
    ripple = jnp.log(0.05 + matmul(comb, jnp.asarray(bank / np.maximum(bank.sum(axis=0), 1e-12))))
    return ripple - ripple.mean(axis=-1, keepdims=True)
