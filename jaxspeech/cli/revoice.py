"""Say a recording again in a model's voice."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxspeech
from jaxspeech.cli import arguments as shared


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("input", metavar="IN", type=Path, help="the recording")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the sound file to write")
    parser.add_argument("--key", type=float, default=0.0, help="semitones to raise the pitch by")
    shared.add_speaker(parser)
    shared.add_vocoder(parser)
    parser.add_argument("--sampler", help="such as plms, unipc or dpm-solver++")
    parser.add_argument("--steps", type=int, help="how many times to call the network")
    parser.add_argument("--speedup", type=int, help="noise levels per step, in place of --steps")
    parser.add_argument("--k-step", type=int, help="run shallow, this deep, from the input's mel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--units", type=Path, help="a .npy [time, width] from the model's encoder")


def run(arguments: Namespace) -> None:
    from jaxspeech.audio.files import read_array, read_audio, write_audio
    from jaxspeech.models.diffusion.revoice import revoice, sample_rate_of

    shared.check_sound_output(arguments.output, arguments.input)
    model = jaxspeech.load(arguments.model, arguments.config)
    rate = sample_rate_of(model)
    audio = revoice(
        model,
        read_audio(arguments.input, rate),
        vocoder=shared.load_vocoder(arguments),
        key=arguments.key,
        units=arguments.units and read_array(arguments.units),
        speaker=shared.parse_speaker(arguments.speaker, model.config.conditioner.speakers),
        sampler=arguments.sampler,
        steps=arguments.steps,
        speedup=arguments.speedup,
        k_step=arguments.k_step,
        seed=arguments.seed,
    )
    write_audio(arguments.output, audio, rate)
    print(f"Wrote {arguments.output} ({len(audio) / rate:.1f} s)")
