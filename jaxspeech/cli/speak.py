"""Read text aloud."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxspeech
from jaxspeech.cli import arguments as shared
from jaxspeech.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "text", metavar="TEXT", nargs="?", help="by default, or as -: standard input"
    )
    parser.add_argument("-f", "--file", type=Path, help="a UTF-8 file to read, in place of TEXT")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        help="the sound file to write, or a new folder for one file per line",
    )
    shared.add_speaker(parser)
    shared.add_vocoder(parser)
    parser.add_argument("--noise-scale", type=float, help="how much the speech varies")
    parser.add_argument("--length-scale", type=float, help="above 1 is slower")
    parser.add_argument("--noise-w", type=float, help="how much a Piper voice's durations vary")
    parser.add_argument("--prompt", type=Path, help="a flow's voice: a few seconds of speech")
    parser.add_argument("--steps", type=int, help="of a flow's solver")
    parser.add_argument("--guidance", type=float, help="above 1, a flow follows the text closer")
    parser.add_argument("--sampler", help="a flow's solver: euler, midpoint or rk4")
    parser.add_argument("--seed", type=int, default=0)


def run(arguments: Namespace) -> None:
    from jaxspeech import storage
    from jaxspeech.audio.files import write_audio
    from jaxspeech.models.speaking import check_speaks, speak_each

    output, text = arguments.output, _read_text(arguments)
    is_folder = output.is_dir() or not output.suffix
    if not is_folder:
        shared.check_sound_output(output, arguments.file, arguments.prompt)
    elif storage.has_content(output):
        raise InputError(f"{output} already has content. Name a new folder, or a .wav file.")
    if not text.strip():
        raise InputError("The text is empty. Give some words to speak.")
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}

    model = jaxspeech.load(arguments.model, arguments.config)
    check_speaks(model)
    sounds = speak_each(
        model,
        list(lines.values()) if is_folder else [text],
        vocoder=shared.load_vocoder(arguments),
        speaker=shared.parse_speaker(arguments.speaker, model.speakers),
        noise_scale=arguments.noise_scale,
        length_scale=arguments.length_scale,
        noise_w=arguments.noise_w,
        prompt=arguments.prompt,
        steps=arguments.steps,
        guidance=arguments.guidance,
        sampler=arguments.sampler,
        seed=arguments.seed,
    )
    rate = model.sample_rate
    paths = [output / f"{number:04d}.wav" for number in lines] if is_folder else [output]
    for path, sound in zip(paths, sounds, strict=True):
        write_audio(path, sound, rate)
    count = f"{len(paths)} files, " if len(paths) > 1 else ""
    print(f"Wrote {output} ({count}{sum(map(len, sounds)) / rate:.1f} s)")


def _read_text(arguments: Namespace) -> str:
    from jaxspeech.storage import decode_text, read_text

    if arguments.file:
        if arguments.text is not None:
            raise InputError("Give either TEXT or --file, not both.")
        return read_text(arguments.file)
    if arguments.text not in (None, "-"):
        return arguments.text
    if arguments.text is None and sys.stdin.isatty():
        raise InputError("There is nothing to speak. Give TEXT, --file or standard input.")
    return decode_text(sys.stdin.buffer.read(), "Standard input")
