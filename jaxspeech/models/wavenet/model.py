"""The friendly object: checks arguments on the host, then draws sound chunk by chunk."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxspeech.audio.mel import MelSpec
from jaxspeech.buckets import resize, round_up, stack_padded
from jaxspeech.errors import InputError, some_of
from jaxspeech.models import inputs
from jaxspeech.models.base import Params
from jaxspeech.models.dispatch import Dispatcher, place
from jaxspeech.models.results import AudioResult
from jaxspeech.models.vocoder import Analysis, Vocoder
from jaxspeech.models.wavenet import features
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.folding import Folding
from jaxspeech.models.wavenet.module import WaveNet
from jaxspeech.models.wavenet.stepper import BLOCK, State, Stepper, initial_state
from jaxspeech.programs import program
from jaxspeech.progress import Progress
from jaxspeech.randomness import frame_noise, seeded_keys

CHUNK = 1024  # Samples per compiled call, rounded up to whole frames and blocks.
_MOST_SEGMENTS = 1024
_SEGMENT_ROWS = 1 << 20  # Between the rows that an item's segments draw as.


@dataclasses.dataclass(frozen=True)
class _Request:
    """Checked arguments."""

    mel: np.ndarray | None  # [batch, frames, bins]
    samples: np.ndarray  # [batch]
    items: dict[str, np.ndarray]  # [batch, ...]: seeds, temperature and speaker
    noise: np.ndarray | None = None  # [batch, samples]


class WaveNetModel(Vocoder[WaveNetConfig]):
    @classmethod
    def init_params(cls, config: WaveNetConfig, key: Array) -> Params:
        return dict(WaveNet(config).init(key, method="touch_all_params")["params"])

    @property
    def module(self) -> WaveNet:
        return WaveNet(self.config)

    @property
    def mel(self) -> MelSpec:
        if not self.config.upsampler:
            raise InputError(
                "This WaveNet was trained without mels, so it takes none. "
                "In Python, generate(lengths=[samples]) draws its sound."
            )
        return self.config.mel

    def with_speaker(self, name: str) -> "WaveNetModel":
        """The same model with a default speaker, as `speak` and `revoice` need of their vocoder."""
        inputs.speaker_weights(name, self.config.speakers, 1)
        sampling = dataclasses.replace(self.config.sampling, speaker=name)
        return WaveNetModel(dataclasses.replace(self.config, sampling=sampling), self.params)

    def analyse(self, recording: np.ndarray) -> Analysis:
        return features.analyse(recording, self.config)

    def generate(
        self,
        mel: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
        spec: MelSpec | None = None,
        seed: ArrayLike | None = None,
        speaker: inputs.Speaker = None,
        temperature: ArrayLike | None = None,
        noise: ArrayLike | None = None,
        fold: int = 1,
    ) -> AudioResult:
        """Draws sound for a batch of mels. See `Vocoder.generate` for the first four arguments.

        Args:
            lengths: A model without a condition takes no mel, and counts these in samples.
            speaker: A name, a 0-based row or a mix `{name: weight}`; one, or one per item.
            temperature: 1 draws as the model predicts, and 0 without noise; one, or one per item.
            noise: Standard normal `[batch, samples]`, in place of each sample's first draw.
            fold: Cuts each item into this many segments, draws them side by side and fades
                between them. That suits an accelerator, at the price of a seam in each fade.
        """
        request = self._request(mel, lengths, spec, seed, speaker, temperature, noise)
        count = inputs.whole_number("fold", fold, 1, _MOST_SEGMENTS)
        audio = self._whole(request) if count == 1 else self._folded(request, count)
        return AudioResult(audio, request.samples, self.config.mel.sample_rate)

    def stream(self, mel: ArrayLike | None = None, **options: Any) -> Iterator[np.ndarray]:
        """`generate`'s sound, without `fold`, as `[batch, samples]` chunks as they are drawn."""
        return self._chunks(self._request(mel, **options))

    def _request(
        self,
        mel: Any,
        lengths: Any = None,
        spec: MelSpec | None = None,
        seed: Any = None,
        speaker: inputs.Speaker = None,
        temperature: Any = None,
        noise: Any = None,
    ) -> _Request:
        config, defaults = self.config, self.config.sampling
        if config.upsampler or mel is not None:
            mel, frames = self._checked(mel, lengths, spec)
            samples, longest = frames * config.mel.hop, mel.shape[1] * config.mel.hop
        elif lengths is None:
            raise InputError("This WaveNet takes no mel. Pass `lengths`, in samples.")
        else:
            samples = inputs.item_lengths(lengths, max(np.size(lengths), 1), 2**31 - 2**20)
            longest = int(samples.max())
        batch, speaker = len(samples), defaults.speaker if speaker is None else speaker
        items = {
            "seeds": inputs.seed_rows(seed, batch),
            "temperature": inputs.scale("temperature", temperature, defaults.temperature, batch),
            "speaker": inputs.speaker_weights(speaker, config.speakers, batch),
        }
        if noise is not None:
            noise = inputs.sequence("noise", noise, samples, batch=batch, samples=longest)
        return _Request(mel, samples, items, noise)

    def _whole(self, request: _Request) -> np.ndarray:
        audio, done = np.zeros((len(request.samples), request.samples.max()), np.float32), 0
        bar = Progress(total=audio.shape[1], unit="sample", unit_scale=True, delay=1)
        with bar:
            for chunk in self._chunks(request):
                audio[:, done : done + chunk.shape[1]] = chunk
                done += chunk.shape[1]
                bar.update(chunk.shape[1])
        return audio

    def _folded(self, request: _Request, count: int) -> np.ndarray:
        if request.mel is None or request.noise is not None:
            raise InputError("`fold` needs a mel, and cannot be given `noise`. Leave it out.")
        folding, hop = Folding(self.config.mel, count), self.config.mel.hop
        cuts = [folding.segments(samples // hop) for samples in request.samples]
        owners = np.repeat(np.arange(len(cuts)), list(map(len, cuts)))
        mels = [mel[cut] for mel, own in zip(request.mel, cuts, strict=True) for cut in own]
        items = {name: array[owners] for name, array in request.items.items()}
        numbers = np.concatenate([np.arange(len(own), dtype=np.uint32) for own in cuts])
        items["seeds"][:, 1] += numbers * _SEGMENT_ROWS
        samples = np.array(list(map(len, mels))) * hop
        rows = self._whole(_Request(stack_padded(mels), samples, items))
        sounds = (row[:length] for row, length in zip(rows, samples, strict=True))
        return stack_padded([folding.join([next(sounds) for _ in own]) for own in cuts])

    def _chunks(self, request: _Request) -> Iterator[np.ndarray]:
        config, batch, longest = self.config, len(request.samples), int(request.samples.max())
        weights, size = self._dispatcher.weights(self.params, batch), _chunk_size(config)
        items = place(request.items, batch)
        state = _placed_state(config, items["seeds"])
        for start in range(0, longest, size):
            given = items | place(self._window(request, start, size), batch)
            state, audio = _advance(config, weights, state, given)
            times = np.arange(start, min(start + size, longest))
            chunk = np.asarray(audio)[:batch, : len(times)].clip(-1, 1)
            yield np.where(times < request.samples[:, None], chunk, 0)

    def _window(self, request: _Request, start: int, size: int) -> dict[str, np.ndarray]:
        """What the chunk from sample `start` reads of the sequences."""
        window, hop = {}, self.config.mel.hop
        if request.noise is not None:
            window["noise"] = resize(request.noise[:, start:], len(request.noise), size)
        if request.mel is not None and (upsampler := self.config.upsampler):
            frames = start // hop + np.arange(-upsampler.reach, size // hop + upsampler.reach)
            window["mel"] = request.mel.take(frames, axis=1, mode="clip")
            window["mask"] = (frames >= 0) & (frames * hop < request.samples[:, None])
        return window

    @functools.cached_property
    def _dispatcher(self) -> Dispatcher:
        return Dispatcher(functools.partial(_stage, self.config))

    def facts(self) -> dict[str, str]:
        config, sizes, output = self.config, self.config.network, self.config.output
        parts = output.size if output.kind == "softmax" else max(output.size // 3, 1)
        facts = {
            "network": f"{sizes.stacks} stacks x {sizes.layers_per_stack} layers x "
            f"{sizes.channels} channels, receptive field {sizes.receptive_field} samples",
            "input": config.mel.describe() if config.upsampler else "none",
            "output": f"{output.kind} x {parts}{', mu-law' if output.mu else ''}, "
            f"at {config.mel.sample_rate} Hz",
        }
        return facts | ({"speakers": some_of(config.speakers)} if config.speaker_width else {})


def _chunk_size(config: WaveNetConfig) -> int:
    return round_up(CHUNK, math.lcm(config.mel.hop, BLOCK))


def _placed_state(config: WaveNetConfig, like: Any) -> State:
    """For the rows of a placed array, and on their devices."""
    mesh, (rows,) = like.sharding.mesh, like.sharding.spec
    by_rank = {0: PartitionSpec(), 1: PartitionSpec(rows), 3: PartitionSpec(None, rows)}
    state = initial_state(config, len(like))
    return jax.device_put(
        state, jax.tree.map(lambda x: NamedSharding(mesh, by_rank[x.ndim]), state)
    )


def _stage(config: WaveNetConfig, params: Params) -> tuple[Params, Stepper]:
    return params, _stepper(config, params)


@program(0)
def _stepper(config: WaveNetConfig, params: Params) -> Stepper:
    return WaveNet(config).bind({"params": params}).stepper()


@program(0, donated=(2,))
def _advance(
    config: WaveNetConfig, weights: tuple[Params, Stepper], state: State, given: dict[str, Array]
) -> tuple[State, Array]:
    """One chunk. Its shapes never change, so one program serves every length."""
    (params, stepper), batch, size = weights, len(state.signal), _chunk_size(config)
    module, condition = WaveNet(config).bind({"params": params}), jnp.zeros((batch, size, 0))
    if config.upsampler:
        margin = config.upsampler.reach * config.mel.hop
        condition = module.upsample(given["mel"], given["mask"])[:, margin : margin + size]
    noise = frame_noise(seeded_keys(given["seeds"]), (batch, size, 2), state.time)
    if "noise" in given:
        noise = noise.at[..., 0].set(given["noise"])
    voices = module.voices(given["speaker"])
    return stepper.sample(state, condition, voices, noise, given["temperature"])
