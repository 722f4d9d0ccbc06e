"""Say a recording again in a model's voice."""

import functools
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jaxspeech
from jaxspeech.cli import arguments as shared
from jaxspeech.errors import InputError

_PASSED_ON = "key", "sampler", "steps", "speedup", "k_step", "seed"


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("input", metavar="IN", type=Path, help="a recording, or a folder of them")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a sound file, or a new folder"
    )
    parser.add_argument("--key", type=float, default=0.0, help="semitones to raise the pitch by")
    shared.add_speaker(parser)
    shared.add_vocoder(parser)
    parser.add_argument("--sampler", help="such as plms, unipc or dpm-solver++")
    parser.add_argument("--steps", type=int, help="how many times to call the network")
    parser.add_argument("--speedup", type=int, help="noise levels per step, in place of --steps")
    parser.add_argument("--k-step", type=int, help="run shallow, this deep, from the input's mel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--start-from", type=Path, help="run shallow from this recording's mel")
    parser.add_argument("--encoder", metavar="MODEL", help="a ContentVec or HuBERT, for the units")
    parser.add_argument("--units", type=Path, help="a .npy [time, width], in place of an encoder")


def run(arguments: Namespace) -> None:
    from jaxspeech.audio.files import read_array, read_audio, write_audio
    from jaxspeech.models.diffusion.named_models import find_encoder, find_vocoder
    from jaxspeech.models.diffusion.revoice import revoice, sample_rate_of

    jobs, model = _jobs(arguments), jaxspeech.load(arguments.model, arguments.config)
    rate, config, encoder = sample_rate_of(model), model.config, None
    if arguments.encoder:
        encoder = jaxspeech.load(arguments.encoder)
    elif not arguments.units:
        encoder = find_encoder(config, arguments.model)
    convert: Callable[..., Any] = functools.partial(
        revoice,
        model,
        vocoder=shared.load_vocoder(arguments) or find_vocoder(config, arguments.model),
        encoder=encoder,
        units=arguments.units and read_array(arguments.units),
        start_from=arguments.start_from and read_audio(arguments.start_from, rate),
        speaker=shared.parse_speaker(arguments.speaker, config.conditioner.speakers),
        **{name: vars(arguments)[name] for name in _PASSED_ON},
    )
    unreadable = []
    for target, source in jobs.items():
        try:
            recording = read_audio(source, rate)
        except InputError as error:
            unreadable.append(error)
            continue
        write_audio(target, convert(audio=recording), rate)
        print(f"Wrote {target} ({len(recording) / rate:.1f} s)")
    if unreadable:
        raise InputError(" ".join(map(str, unreadable)))


def _jobs(arguments: Namespace) -> dict[Path, Path]:
    """The recording for each file to write."""
    from jaxspeech.data.corpus import audio_files
    from jaxspeech.storage import has_content

    source, target = arguments.input, arguments.output
    if not source.is_dir():
        shared.check_sound_output(target, source, arguments.start_from)
        return {target: source}
    if arguments.units or arguments.start_from:
        raise InputError("--units and --start-from belong to one recording, not to a folder.")
    if has_content(target):
        raise InputError(f"{target} already has content. Name a new folder.")
    if not (paths := sorted(audio_files(source).values())):
        raise InputError(f"{source} holds no recordings. Put WAV, FLAC, OGG or MP3 files in it.")
    jobs = {target / path.relative_to(source).with_suffix(".wav"): path for path in paths}
    if len(jobs) == len(paths):
        return jobs
    return {target / f"{path.relative_to(source)}.wav": path for path in paths}
