"""Say a recording again in a model's voice."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxspeech
from jaxspeech.cli.arguments import add_upstream_config
from jaxspeech.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, run folder or checkpoint")
    parser.add_argument("input", metavar="IN", type=Path, help="the recording")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the sound file to write")
    parser.add_argument("--key", type=float, default=0.0, help="semitones to raise the pitch by")
    parser.add_argument("--speaker", help="a name, a 0-based row, or a mix: alto=0.7,bass=0.3")
    parser.add_argument("--sampler", help="such as plms, unipc or dpm-solver++")
    parser.add_argument("--steps", type=int, help="how many times to call the network")
    parser.add_argument("--speedup", type=int, help="noise levels per step, in place of --steps")
    parser.add_argument("--k-step", type=int, help="run shallow, this deep, from the input's mel")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--units", type=Path, help="a .npy [time, width] from the model's encoder")
    add_upstream_config(parser)


def run(arguments: Namespace) -> None:
    from jaxspeech.audio.files import check_writable_format, read_audio, write_audio
    from jaxspeech.models.diffusion.revoice import revoice, sample_rate_of

    check_writable_format(arguments.output)
    if arguments.output.exists() and arguments.output.samefile(arguments.input):
        raise InputError(f"{arguments.output} is the input. Choose another name for the output.")
    model = jaxspeech.load(arguments.model, arguments.config)
    rate = sample_rate_of(model)
    audio = revoice(
        model,
        read_audio(arguments.input, rate),
        key=arguments.key,
        units=arguments.units and _read_units(arguments.units),
        speaker=_parse_speaker(arguments.speaker, model.config.conditioner.speakers),
        sampler=arguments.sampler,
        steps=arguments.steps,
        speedup=arguments.speedup,
        k_step=arguments.k_step,
        seed=arguments.seed,
    )
    write_audio(arguments.output, audio, rate)
    print(f"Wrote {arguments.output} ({len(audio) / rate:.1f} s)")


def _read_units(path: Path) -> Any:
    import numpy as np

    try:
        return np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        raise InputError(f"{path} is not a .npy array of numbers. Write it with np.save.") from None


def _parse_speaker(text: str | None, names: Sequence[str]) -> Any:
    import unicodedata

    if text is None or text in names:
        return text
    text = unicodedata.normalize("NFC", text)
    if "=" not in text or text in names:
        # Where speakers go by number, reading an unknown number as a row would pick the wrong one.
        is_row = text.isdecimal() and not any(name.isdecimal() for name in names)
        return int(text) if is_row else text
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {_parse_speaker(name.strip(), names): float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(f"Cannot read the mix {text!r}. Write it as alto=0.7,bass=0.3.") from None
