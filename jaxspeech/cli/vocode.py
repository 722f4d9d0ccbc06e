"""Turn a mel, or a recording's mel, into sound."""

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxspeech
from jaxspeech.cli import arguments as shared


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("input", metavar="IN", type=Path, help="a recording, or a mel as .npy")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the sound file to write")
    parser.add_argument("--log", choices=["ln", "log10"], help="a .npy's scale, if not the model's")


def run(arguments: Namespace) -> None:
    from jaxspeech.audio.files import MEL_SUFFIX, read_audio, read_mel, write_audio
    from jaxspeech.audio.mel import mel_spectrogram
    from jaxspeech.buckets import resize, round_up
    from jaxspeech.models.vocoder import check_vocoder, make_audible

    shared.check_sound_output(arguments.output, arguments.input)
    vocoder = jaxspeech.load(arguments.model, arguments.config)
    check_vocoder(vocoder)
    spec, samples = vocoder.mel, None
    if arguments.input.suffix.lower() == MEL_SUFFIX:
        mel = read_mel(arguments.input, spec.bins)
        if arguments.log:
            spec = dataclasses.replace(spec, log10=arguments.log == "log10")
    else:
        recording = read_audio(arguments.input, spec.sample_rate)
        samples = len(recording)
        mel = mel_spectrogram(resize(recording, round_up(samples, spec.hop)), spec)
    audio = make_audible([mel], spec, vocoder)[0][:samples]
    write_audio(arguments.output, audio, spec.sample_rate)
    print(f"Wrote {arguments.output} ({len(audio) / spec.sample_rate:.1f} s)")
