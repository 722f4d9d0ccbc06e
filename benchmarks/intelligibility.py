"""Word errors of `speak` and `revoice`, as heard by facebook/wav2vec2-base-960h.

python -m benchmarks.intelligibility speak RUN CORPUS [options of `jaxspeech speak`]
python -m benchmarks.intelligibility revoice RUN CORPUS CLIP [CLIP ...]
python -m benchmarks.intelligibility piper piper:en_US-ljspeech-medium
python -m benchmarks.intelligibility score FILE.wav "what it should say"
"""

import argparse
import functools
import re
import tempfile
import time
from pathlib import Path

import jiwer
import librosa
import numpy as np
import torch
import transformers

import jaxspeech
from jaxspeech import cli
from jaxspeech.audio import read_audio, write_audio
from jaxspeech.data.transcripts import read_transcribed
from jaxspeech.interop.hub import download

RECOGNISER, RATE = "facebook/wav2vec2-base-960h", 16000


@functools.cache
def _recogniser() -> tuple[transformers.Wav2Vec2Processor, transformers.Wav2Vec2ForCTC]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return (
        transformers.Wav2Vec2Processor.from_pretrained(RECOGNISER),
        transformers.Wav2Vec2ForCTC.from_pretrained(RECOGNISER).eval(),
    )


@torch.inference_mode()
def transcribe(path: Path) -> str:
    processor, model = _recogniser()
    inputs = processor(read_audio(path, RATE), sampling_rate=RATE, return_tensors="pt")
    return processor.batch_decode(model(inputs.input_values).logits.argmax(-1))[0]


def word_errors(files: list[Path], texts: list[str]) -> float:
    """The share of words that are wrong, over all files, ignoring case and punctuation."""

    def words(text: str) -> str:
        return " ".join(re.findall(r"[a-z']+", text.lower()))

    return jiwer.wer([words(text) for text in texts], [words(transcribe(file)) for file in files])


def median_pitch(files: list[Path]) -> float:
    """In Hz, by pYIN: not the tracker that the model is conditioned on."""
    tracks = [
        librosa.pyin(read_audio(f, RATE), sr=RATE, fmin=80, fmax=600, frame_length=1024)[0]
        for f in files
    ]
    return float(np.nanmedian(np.concatenate(tracks)))


def measure_revoice(model: str, corpus: Path, clips: list[str], key: float) -> None:
    by_id = {recording.path.stem: recording for recording in read_transcribed(corpus)}
    texts, recordings = [by_id[clip].text for clip in clips], [by_id[clip].path for clip in clips]
    print(f"recordings: {word_errors(recordings, texts):.1%} word errors")
    recorded_pitch = median_pitch(recordings)
    for semitones in (0, key):
        with tempfile.TemporaryDirectory() as folder:
            outputs = [Path(folder, f"{clip}.wav") for clip in clips]
            for recording, output in zip(recordings, outputs, strict=True):
                if cli.main(
                    ["revoice", model, str(recording), "-o", str(output), f"--key={semitones}"]
                ):
                    raise SystemExit(1)
            shift = 12 * np.log2(median_pitch(outputs) / recorded_pitch)
            print(
                f"--key {semitones:g}: {word_errors(outputs, texts):.1%} word errors, "
                f"median pitch {shift:+.2f} semitones from the recordings'"
            )


def measure_speak(model: str, corpus: Path, options: list[str]) -> None:
    recordings = read_transcribed(corpus)
    texts = [recording.text for recording in recordings]
    print(f"recordings: {word_errors([each.path for each in recordings], texts):.1%} word errors")
    with tempfile.TemporaryDirectory() as folder:
        lines, spoken = Path(folder, "lines.txt"), Path(folder, "spoken")
        lines.write_text("\n".join(texts), encoding="utf-8")
        start = time.perf_counter()
        if cli.main(["speak", model, "--file", str(lines), "-o", str(spoken), *options]):
            raise SystemExit(1)
        print(f"speaking took {time.perf_counter() - start:.1f} s, compilation included")
        print(f"spoken: {word_errors(sorted(spoken.iterdir()), texts):.1%} word errors")


def measure_piper(voice: str, takes: int) -> None:
    """New sentences, with noise on, from jaxspeech and from Piper's own program."""
    import piper

    texts = (
        Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines() * takes
    )
    ours, theirs = jaxspeech.load(voice), piper.PiperVoice.load(download(voice))
    sides = {
        "jaxspeech": lambda text, seed: jaxspeech.speak(ours, text, seed=seed).audio[0],
        "Piper": lambda text, _: next(iter(theirs.synthesize(text))).audio_float_array,
    }
    for name, say in sides.items():
        with tempfile.TemporaryDirectory() as folder:
            files = [Path(folder, f"{i}.wav") for i in range(len(texts))]
            for seed, (file, text) in enumerate(zip(files, texts, strict=True)):
                write_audio(file, say(text, seed), ours.sample_rate)
            print(f"{name}: {word_errors(files, texts):.1%} word errors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    revoice = commands.add_parser("revoice", help="revoice clips of an LJSpeech-style corpus")
    revoice.add_argument("model")
    revoice.add_argument("corpus", type=Path)
    revoice.add_argument("clips", nargs="+")
    revoice.add_argument("--key", type=float, default=4.0)
    speak = commands.add_parser("speak", help="speak every transcript of a corpus")
    speak.add_argument("model")
    speak.add_argument("corpus", type=Path)
    speak.add_argument("options", nargs=argparse.REMAINDER)
    piper = commands.add_parser("piper", help="a Piper voice beside Piper's own program")
    piper.add_argument("voice")
    piper.add_argument("--takes", type=int, default=3)
    score = commands.add_parser("score", help="score one sound file")
    score.add_argument("file", type=Path)
    score.add_argument("text")
    arguments = parser.parse_args()
    if arguments.command == "score":
        print(f"{word_errors([arguments.file], [arguments.text]):.1%} word errors")
    elif arguments.command == "piper":
        measure_piper(arguments.voice, arguments.takes)
    elif arguments.command == "speak":
        measure_speak(arguments.model, arguments.corpus, arguments.options)
    else:
        measure_revoice(arguments.model, arguments.corpus, arguments.clips, arguments.key)


if __name__ == "__main__":
    main()
