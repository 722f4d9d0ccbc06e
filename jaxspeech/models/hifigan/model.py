"""The friendly object: mels of any length in, sound out, in bounded memory."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxspeech.audio.mel import MelSpec
from jaxspeech.buckets import stack_padded
from jaxspeech.layers.staging import STAGED, stage
from jaxspeech.models.base import Params
from jaxspeech.models.dispatch import Dispatcher
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.network import HifiGan
from jaxspeech.models.vocoder import AudioResult, Vocoder
from jaxspeech.ops.windows import rows_at_once

CHUNK = 512  # Frames per call, overlap included.


class HifiGanModel(Vocoder[HifiGanConfig]):
    @classmethod
    def init_params(cls, config: HifiGanConfig, key: Array) -> Params:
        return dict(HifiGan(config).init(key, jnp.zeros((1, 1, config.mel.bins)))["params"])

    @property
    def module(self) -> HifiGan:
        return HifiGan(self.config)

    @property
    def mel(self) -> MelSpec:
        return self.config.mel

    def generate(
        self,
        mel: ArrayLike,
        *,
        lengths: ArrayLike | None = None,
        spec: MelSpec | None = None,
        seed: ArrayLike | None = None,
    ) -> AudioResult:
        array, frames = self._checked(mel, lengths, spec)
        # Items lie end to end with masked gaps, so nearly all chunks are full and of one shape.
        gap, hop = self.module.reach, self.mel.hop
        inside = np.arange(array.shape[1]) < frames[:, None]
        mask = np.concatenate([np.arange(count + gap) < count for count in frames])[:-gap]
        timeline = np.zeros((len(mask), array.shape[2]), np.float32)
        timeline[mask] = array[inside]

        audio = np.zeros((len(array), frames.max(), hop), np.float32)
        audio[inside[:, : frames.max()]] = self._in_chunks(timeline, mask)[mask]
        return AudioResult(audio.reshape(len(audio), -1), frames * hop, self.mel.sample_rate)

    def _in_chunks(self, mel: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """`[frames, bins]` and `[frames]` to `[frames, hop]`."""
        chunks, rows = list(_chunks(len(mel), self.module.reach)), rows_at_once()
        run = functools.partial(self._dispatcher.run, functools.partial(_vocode, self.config))
        # Beside a full chunk, padding the last one costs less than compiling for its length.
        multiple = CHUNK // 4 if len(chunks) > 1 else 1
        pieces = []
        for first in range(0, len(chunks), rows):
            group = chunks[first : first + rows]
            sequences = {
                name: stack_padded([array[chunk.read] for chunk in group])
                for name, array in (("mel", mel), ("mask", mask))
            }
            sizes = np.array([chunk.read.stop - chunk.read.start for chunk in group])
            sound = run(self.params, sequences, {}, sizes, multiple)
            pieces += [row[chunk.kept] for chunk, row in zip(group, sound, strict=True)]
        return np.concatenate(pieces)

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_with_staged, self.config))

    def facts(self) -> dict[str, str]:
        config = self.config
        return {
            "network": f"{config.channels} channels, upsampling by "
            f"{' x '.join(map(str, config.upsample_rates))}, type {config.block_type} blocks",
            "input": config.mel.describe(),
        }


class _Chunk(NamedTuple):
    read: slice  # The frames that the network sees,
    kept: slice  # and which of those are too far from a cut to be changed by it.


def _chunks(frames: int, reach: int) -> Iterator[_Chunk]:
    size, done = max(CHUNK, 4 * reach), 0
    while done < frames:
        start = max(done - reach, 0)
        stop = min(start + size, frames)
        end = frames if stop == frames else stop - reach
        yield _Chunk(slice(start, stop), slice(done - start, end - start))
        done = end


def _with_staged(config: HifiGanConfig, params: Params) -> dict[str, Any]:
    return {"params": params, STAGED: _stage(config, params)}


@functools.partial(jax.jit, static_argnums=0)
def _stage(config: HifiGanConfig, params: Params) -> Any:
    return stage(HifiGan(config), params, jnp.zeros((1, 1, config.mel.bins)))


@functools.partial(jax.jit, static_argnums=0)
def _vocode(config: HifiGanConfig, variables: Any, batch: dict[str, Array]) -> Array:
    """`[batch, frames, hop]`."""
    audio = HifiGan(config).bind(variables)(batch["mel"], batch["mask"])
    return audio.reshape(*batch["mask"].shape, -1)
