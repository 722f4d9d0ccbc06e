"""Runs the generator on a batch of any length, in bounded memory and with few shapes."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxspeech.buckets import stack_padded
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models.base import Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.network import HifiGan
from jaxspeech.models.hifigan.source import harmonic_waves
from jaxspeech.ops.windows import rows_at_once
from jaxspeech.programs import program
from jaxspeech.randomness import seeded_keys

CHUNK = 512  # Frames per call, overlap included.


class Chunked:
    def __init__(self, config: HifiGanConfig) -> None:
        self._config, self._reach = config, HifiGan(config).reach
        self._dispatcher = Dispatcher(functools.partial(_with_staged, config))

    def run(
        self, params: Params, sequences: Mapping[str, np.ndarray], frames: np.ndarray
    ) -> np.ndarray:
        """`_vocode`'s inputs, `[batch, frames, ...]` each, to `[batch, longest * hop]`."""
        # Items lie end to end with masked gaps, so nearly all chunks are full and of one shape.
        gap, inside = self._reach, np.arange(frames.max()) < frames[:, None]
        mask = np.concatenate([np.arange(count + gap) < count for count in frames])[:-gap]
        timeline = {"mask": mask}
        for name, array in sequences.items():
            timeline[name] = np.zeros((len(mask), *array.shape[2:]), array.dtype)
            timeline[name][mask] = array[:, : frames.max()][inside]

        audio = np.zeros((*inside.shape, self._config.mel.hop), np.float32)
        flat, places, done = audio.reshape(inside.size, -1), np.flatnonzero(inside), 0
        for kept, sound in self._pieces(params, timeline):
            sound = sound[mask[kept]]
            flat[places[done : done + len(sound)]] = sound
            done += len(sound)
        return audio.reshape(len(audio), -1)

    def _pieces(
        self, params: Params, timeline: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of the timeline's frames, each with its `[frames, hop]`."""
        chunks, rows = list(_chunks(len(timeline["mask"]), self._reach)), rows_at_once()
        run = functools.partial(self._dispatcher.run, functools.partial(_vocode, self._config))
        # Beside a full chunk, padding the last one costs less than compiling for its length.
        multiple = CHUNK // 8 if len(chunks) > 1 else 1
        for first in range(0, len(chunks), rows):
            group = chunks[first : first + rows]
            sequences = {
                name: stack_padded([array[chunk.read] for chunk in group])
                for name, array in timeline.items()
            }
            sizes = np.array([chunk.read.stop - chunk.read.start for chunk in group])
            for (read, kept), sound in zip(
                group, run(params, sequences, {}, sizes, multiple), strict=True
            ):
                yield kept, sound[kept.start - read.start : kept.stop - read.start]


class _Chunk(NamedTuple):
    read: slice  # The frames that the network sees,
    kept: slice  # and those that are too far from a cut to be changed by it.


def _chunks(frames: int, reach: int) -> Iterator[_Chunk]:
    size, done = max(CHUNK, 4 * reach), 0
    while done < frames:
        start = max(done - reach, 0)
        stop = min(start + size, frames)
        end = frames if stop == frames else stop - reach
        yield _Chunk(slice(start, stop), slice(done, end))
        done = end


def _with_staged(config: HifiGanConfig, params: Params) -> dict[str, Any]:
    return {"params": params, STAGED: _stage(config, params)}


@program(0)
def _stage(config: HifiGanConfig, params: Params) -> Any:
    return stage(HifiGan(config), params, method="touch_all_params")


@program(0)
def _vocode(config: HifiGanConfig, variables: Any, batch: dict[str, Array]) -> Array:
    """`[batch, frames, hop]` from `mel` and `voice` or, for NSF, `f0`, `phases` and its noise.

    That is `noise` itself, or `draws`: each frame's seed, row and number.
    """
    mask, waves = batch["mask"], None
    if config.harmonics:
        shape, noise = (config.mel.hop, config.harmonics), batch.get("noise")
        if noise is None:
            draws = batch["draws"].reshape(-1, 3)
            keys = jax.vmap(jax.random.fold_in)(seeded_keys(draws), draws[:, 2])
            noise = jax.vmap(lambda key: jax.random.normal(key, shape))(keys)
        noise = noise.reshape(*mask.shape, *shape)
        waves = harmonic_waves(batch["f0"], batch["phases"], noise, config.mel)
    audio = HifiGan(config).bind(variables)(batch["mel"], mask, waves, batch.get("voice"))
    return audio.reshape(*mask.shape, -1)
