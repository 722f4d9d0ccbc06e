"""Whether `revoice` changes the voice and keeps the words.

python -m benchmarks.conversion RUN --own DIR --target DIR --texts FILE CLIP ... -- [options]

A voice is the mean cepstrum of a clip's loud frames, without its level. It leaves out the pitch,
which `--key` sets. The script gives each clip's distance to the voices of two folders.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import librosa
import numpy as np

from benchmarks.intelligibility import RATE, word_errors
from jaxspeech import cli
from jaxspeech.audio import read_audio


def voice(files: Iterable[Path]) -> np.ndarray:
    cepstra = [librosa.feature.mfcc(y=read_audio(file, RATE), sr=RATE, n_fft=512) for file in files]
    return np.mean([each[1:13, each[0] > np.median(each[0])].mean(1) for each in cepstra], axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    for name in ("own", "target", "texts"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("clips", nargs="+", type=Path)
    split = sys.argv.index("--")
    arguments, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    texts = arguments.texts.read_text(encoding="utf-8").splitlines()
    voices = {name: voice(vars(arguments)[name].iterdir()) for name in ("own", "target")}
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, f"{i}.wav") for i in range(len(arguments.clips))]
        for clip, output in zip(arguments.clips, outputs, strict=True):
            if cli.main(["revoice", arguments.model, str(clip), "-o", str(output), *options]):
                raise SystemExit(1)
        for label, files in (("before", arguments.clips), ("after", outputs)):
            print(f"{label}: {word_errors(files, texts):.1%} word errors")
            for name, centre in voices.items():
                distances = (f"{np.linalg.norm(voice([file]) - centre):.0f}" for file in files)
                print(f"  from the {name} voice: {', '.join(distances)}")


if __name__ == "__main__":
    main()
