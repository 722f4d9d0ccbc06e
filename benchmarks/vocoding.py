"""Held-out likelihood and loudness of a WaveNet: `python -m benchmarks.vocoding MODEL CLIP ...`.

The likelihood is set against that with the next clip's mel. Loudness is a frame's level in dB.
"""

import argparse
import functools

import jax
import numpy as np

import jaxspeech
from jaxspeech.audio import read_audio, track_volume
from jaxspeech.buckets import stack_padded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("clips", nargs="+")
    arguments = parser.parse_args()
    model = jaxspeech.load(arguments.model)
    spec = model.mel
    clips = [model.analyse(read_audio(path, spec.sample_rate)) for path in arguments.clips]
    audio, frames = stack_padded([clip.audio for clip in clips]), [len(clip.mel) for clip in clips]
    own = [clip.mel for clip in clips]
    wrong = [np.resize(other, mel.shape) for mel, other in zip(own, own[1:] + own[:1], strict=True)]

    loss = jax.jit(functools.partial(model.module.apply, method="loss"))
    lengths = {"mel_lengths": np.array(frames), "lengths": np.array(frames) * spec.hop}
    for name, mels in (("its own mel", own), ("another clip's mel", wrong)):
        nats = loss({"params": model.params}, audio, stack_padded(mels), **lengths)
        print(f"with {name}: {nats:.3f} nats a sample")

    drawn = model.generate(stack_padded(own), lengths=frames).audio
    for path, clip, sound in zip(arguments.clips, clips, drawn, strict=True):
        sounds = clip.audio, sound[: len(clip.audio)]
        levels = [np.log(track_volume(each, spec) + 1e-5) for each in sounds]
        print(f"{path}: loudness correlates {np.corrcoef(*levels)[0, 1]:.3f}")


if __name__ == "__main__":
    main()
