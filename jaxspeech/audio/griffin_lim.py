"""Mel to sound without a trained vocoder."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxspeech.audio.mel import MelSpec, convert_mel, filterbank
from jaxspeech.audio.stft import overlap_add, stft
from jaxspeech.buckets import bucket_length, resize
from jaxspeech.ops.masks import sequence_mask, zero_padding
from jaxspeech.ops.precision import matmul
from jaxspeech.programs import program
from jaxspeech.randomness import frame_noise

_ITERATIONS, _PIECE = 48, 3584
_MOMENTUM = 0.99
_UNMIXING_ITERATIONS = 20
_TINY = 1e-12


@functools.partial(jax.jit, static_argnames=("spec", "iterations"))
def griffin_lim(
    mel: Array,
    spec: MelSpec,
    lengths: Array | None = None,
    iterations: int = _ITERATIONS,
    first: Array | int = 0,
) -> Array:
    """Fast Griffin-Lim (Perraudin et al. 2013).

    Takes `[batch, frames, bins]` and `[batch]` lengths in frames, and returns
    `[batch, frames * hop]`, zero beyond each length. `first` is where they start in a longer mel.
    """
    batch, frames, _ = mel.shape
    mask = sequence_mask(jnp.full(batch, frames) if lengths is None else lengths, frames)
    window = spec.taper
    magnitude = zero_padding(_unmix(mel, spec), mask)
    coverage = jnp.maximum(overlap_add(mask[..., None] * window**2, spec.hop), 1e-3)

    def synthesise(phases_of: Array) -> Array:
        scale = magnitude * lax.rsqrt(phases_of.real**2 + phases_of.imag**2 + _TINY**2)
        framed = jnp.fft.irfft(scale * phases_of, spec.n_fft)
        return overlap_add(framed * window, spec.hop) / coverage

    def refine(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The transform is linear, so momentum can act on the samples, which are fewer than bins.
        audio, previous = state
        return synthesise(stft(audio + _MOMENTUM * (audio - previous), window, spec.hop)), audio

    # Every row starts from the same phases, so that its place in the batch does not matter.
    draws = frame_noise(jax.random.key(0)[None], (1, *magnitude.shape[1:], 2), first)
    start = synthesise(lax.complex(draws[..., 0], draws[..., 1]))
    audio, _ = lax.fori_loop(0, iterations, refine, (start, start))
    audio = jnp.pad(audio, ((0, 0), (0, spec.hop)))[:, spec.margin :][:, : frames * spec.hop]
    return zero_padding(audio, jnp.repeat(mask, spec.hop, axis=1))


def _unmix(mel: Array, spec: MelSpec) -> Array:
    """Non-negative linear magnitudes that give this mel, by Richardson-Lucy iteration."""
    bank = jnp.asarray(filterbank(spec))
    # No signal within [-1, 1] comes near this ceiling; an untrained model's output would overflow.
    target = jnp.exp(jnp.minimum(convert_mel(mel, spec, spec.natural), 10))
    weight = jnp.maximum(bank.sum(axis=1), _TINY)

    def improve(_: int, magnitude: Array) -> Array:
        ratio = target / jnp.maximum(matmul(magnitude, bank), _TINY)
        return magnitude * matmul(ratio, bank.T) / weight

    flat = jnp.ones((*mel.shape[:-1], len(bank)), jnp.float32)
    return lax.fori_loop(0, _UNMIXING_ITERATIONS, improve, flat)


@program(1)
def _invert_piece(mel: Array, spec: MelSpec, lengths: Array, first: int) -> Array:
    return griffin_lim(mel, spec, lengths, first=first)


def mel_to_audio(mel: np.ndarray, spec: MelSpec) -> np.ndarray:
    """Griffin-Lim on one `[frames, bins]` mel of any length, giving `[frames * hop]`."""
    # Each iteration reaches one window further, so pieces with such margins join without a seam.
    reach, frames, sounds, done = (_ITERATIONS + 2) * -(-spec.n_fft // spec.hop), len(mel), [], 0
    while done < frames:
        first = max(done - reach, 0)
        piece = np.asarray(mel[first : first + max(_PIECE, 4 * reach)], np.float32)
        end = frames if first + len(piece) == frames else first + len(piece) - reach
        padded, lengths = resize(piece, bucket_length(len(piece))), np.array([len(piece)], np.int32)
        audio = np.asarray(_invert_piece(padded[None], spec, lengths, first))[0]
        sounds.append(audio[(done - first) * spec.hop : (end - first) * spec.hop])
        done = end
    return np.concatenate(sounds)
