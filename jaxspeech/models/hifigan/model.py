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
from jaxspeech.ops.masks import sequence_mask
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
        self, mel: ArrayLike, *, lengths: ArrayLike | None = None, spec: MelSpec | None = None
    ) -> AudioResult:
        own, (array, frames) = self.mel, self._checked(mel, lengths, spec)
        audio = np.zeros((len(array), frames.max(), own.hop), np.float32)
        chunks = sorted(
            _chunks(frames, self.module.reach), key=lambda c: c.read.start - c.read.stop
        )
        run, rows = functools.partial(_vocode, self.config), rows_at_once()
        for first in range(0, len(chunks), rows):
            group = chunks[first : first + rows]
            mels = [array[chunk.item, chunk.read] for chunk in group]
            sizes = np.array(list(map(len, mels)), np.int32)
            sound = self._dispatcher.run(run, self.params, {"mel": stack_padded(mels)}, {}, sizes)
            for (item, read, kept), row in zip(group, sound, strict=True):
                audio[item, kept] = row[kept.start - read.start : kept.stop - read.start]
        return AudioResult(audio.reshape(len(audio), -1), frames * own.hop, own.sample_rate)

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
    item: int
    read: slice  # The frames that the network sees,
    kept: slice  # and those among them that are too far from a cut to be changed by it.


def _chunks(lengths: np.ndarray, reach: int) -> Iterator[_Chunk]:
    size = max(CHUNK, 4 * reach)
    for item, length in enumerate(lengths.tolist()):
        done = 0
        while done < length:
            start = max(done - reach, 0)
            stop = min(start + size, length)
            end = length if stop == length else stop - reach
            yield _Chunk(item, slice(start, stop), slice(done, end))
            done = end


def _with_staged(config: HifiGanConfig, params: Params) -> dict[str, Any]:
    return {"params": params, STAGED: _stage(config, params)}


@functools.partial(jax.jit, static_argnums=0)
def _stage(config: HifiGanConfig, params: Params) -> Any:
    return stage(HifiGan(config), params, jnp.zeros((1, 1, config.mel.bins)))


@functools.partial(jax.jit, static_argnums=0)
def _vocode(config: HifiGanConfig, variables: Any, batch: dict[str, Array]) -> Array:
    """`[batch, frames, hop]`."""
    mel = batch["mel"]
    audio = HifiGan(config).bind(variables)(mel, sequence_mask(batch["lengths"], mel.shape[1]))
    return audio.reshape(*mel.shape[:2], -1)
