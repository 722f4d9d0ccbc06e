"""What vocoders have in common, and the last step of every mel model: making it audible."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxspeech.audio.griffin_lim import mel_to_audio
from jaxspeech.audio.mel import MelSpec, check_compatible, convert_mel
from jaxspeech.buckets import stack_padded
from jaxspeech.errors import InputError
from jaxspeech.models import inputs
from jaxspeech.models.base import Config, Model


@dataclasses.dataclass(frozen=True, eq=False)
class AudioResult:
    audio: np.ndarray  # [batch, longest], zero beyond each length
    lengths: np.ndarray  # [batch], in samples
    sample_rate: int


class Vocoder(Model[Config]):
    @property
    @abc.abstractmethod
    def mel(self) -> MelSpec:
        """The kind of mel that it was trained on."""

    @abc.abstractmethod
    def generate(
        self, mel: ArrayLike, *, lengths: ArrayLike | None = None, spec: MelSpec | None = None
    ) -> AudioResult:
        """Turns a batch of mels into sound.

        Args:
            mel: `[batch, frames, bins]`.
            lengths: `[batch]` in frames. Whatever lies beyond them is ignored.
            spec: What kind of mel it is, such as another model's `config.mel`. It is converted
                to this model's kind, or refused. Without it, the mel is taken to be of that kind.
        """

    def _checked(
        self, mel: Any, lengths: Any, spec: MelSpec | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`generate`'s arguments as a mel of this model's kind, and its lengths."""
        spec = spec or self.mel
        array = inputs.float_array("mel", mel, batch=None, frames=None, bins=spec.bins)
        frames = inputs.item_lengths(lengths, *array.shape[:2])
        array = inputs.sequence("mel", array, frames, batch=None, frames=None, bins=None)
        return convert_mel(array, spec, self.mel), frames


def check_vocoder(vocoder: Any, spec: MelSpec | None = None) -> None:
    """Refuses, before any work is done, what is no vocoder or is one for another kind of mel."""
    if not isinstance(vocoder, Vocoder):
        found = f"a {vocoder.config.family} model" if isinstance(vocoder, Model) else repr(vocoder)
        raise InputError(
            f"A vocoder is needed, such as a loaded HiFi-GAN, but this is {found:.80}."
        )
    check_compatible(spec or vocoder.mel, vocoder.mel)


def make_audible(
    mels: Sequence[np.ndarray], spec: MelSpec, vocoder: Vocoder[Any] | None
) -> list[np.ndarray]:
    """`[frames, bins]` mels to `[frames * hop]` sounds, by Griffin-Lim if there is no vocoder."""
    if vocoder is None:
        return [mel_to_audio(mel, spec) for mel in mels]
    result = vocoder.generate(stack_padded(mels), lengths=np.array(list(map(len, mels))), spec=spec)
    return [row[:length] for row, length in zip(result.audio, result.lengths, strict=True)]
