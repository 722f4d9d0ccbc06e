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
    parser.add_argument("--f0", type=Path, help="for an NSF-HiFiGAN: a .npy of Hz for each frame")
    shared.add_speaker(parser)
    parser.add_argument("--temperature", type=float, help="of a WaveNet's draws; 0 is no noise")
    parser.add_argument("--fold", type=int, help="segments for a WaveNet to make side by side")
    parser.add_argument("--seed", type=int, default=0)


def run(arguments: Namespace) -> None:
    from jaxspeech.audio.files import MEL_SUFFIX, read_array, read_audio, read_mel, write_audio
    from jaxspeech.models.inputs import options_of
    from jaxspeech.models.vocoder import check_vocoder

    shared.check_sound_output(arguments.output, arguments.input)
    vocoder = jaxspeech.load(arguments.model, arguments.config)
    check_vocoder(vocoder)
    spec, config = vocoder.mel, vocoder.config
    given = {name: vars(arguments)[name] for name in ("temperature", "fold", "seed")}
    given["speaker"] = shared.parse_speaker(arguments.speaker, getattr(config, "speakers", ()))
    given["f0"] = arguments.f0 and read_array(arguments.f0).reshape(1, -1)
    options = options_of(vocoder.generate, config.family, given)
    if arguments.input.suffix.lower() == MEL_SUFFIX:
        if arguments.log:
            options["spec"] = dataclasses.replace(spec.natural, log10=arguments.log == "log10")
        audio = vocoder.generate(read_mel(arguments.input, spec.bins)[None], **options).audio[0]
    else:
        analysis = vocoder.analyse(read_audio(arguments.input, spec.sample_rate))
        if analysis.f0 is not None:
            options.setdefault("f0", analysis.f0[None])
        audio = analysis.as_recorded(vocoder.generate(analysis.mel[None], **options).audio[0])
    write_audio(arguments.output, audio, spec.sample_rate)
    print(f"Wrote {arguments.output} ({len(audio) / spec.sample_rate:.1f} s)")
