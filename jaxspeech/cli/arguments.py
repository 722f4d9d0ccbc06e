"""Arguments that several commands take."""

import unicodedata
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxspeech
from jaxspeech.errors import InputError


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe", metavar="CONFIG", help="a YAML file, or a shipped recipe: demo, ..."
    )
    add_overrides(parser)


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        metavar="key=value",
        nargs="*",
        default=[],
        help="settings of the recipe to change, such as data.path=my_recordings",
    )


def add_upstream_config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", help="an upstream checkpoint's config, if it is not beside it")


def add_model(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model folder, run folder or checkpoint")
    add_upstream_config(parser)


def add_vocoder(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--vocoder", metavar="MODEL", help="a HiFi-GAN or WaveNet; else Griffin-Lim"
    )
    parser.add_argument("--vocoder-config", help="as --config, for the vocoder")
    parser.add_argument("--vocoder-speaker", help="a name, for a WaveNet with several")


def load_vocoder(arguments: Namespace) -> Any:
    if arguments.vocoder is None:
        return None
    vocoder, speaker = (
        jaxspeech.load(arguments.vocoder, arguments.vocoder_config),
        arguments.vocoder_speaker,
    )
    if speaker is None:
        return vocoder
    if not hasattr(vocoder, "with_speaker"):
        raise InputError(f"{arguments.vocoder} has no speakers. Leave --vocoder-speaker out.")
    return vocoder.with_speaker(speaker)


def add_speaker(parser: ArgumentParser) -> None:
    parser.add_argument("--speaker", help="a name, a 0-based row, or a mix: alto=0.7,bass=0.3")


def parse_speaker(text: str | None, names: Sequence[str]) -> Any:
    if text is None or text in names:
        return text
    text = unicodedata.normalize("NFC", text)
    if "=" not in text or text in names:
        # Where speakers go by number, reading an unknown number as a row would pick the wrong one.
        is_row = text.isdecimal() and not any(name.isdecimal() for name in names)
        return int(text) if is_row else text
    try:
        pairs = (part.rsplit("=", 1) for part in text.split(","))
        return {parse_speaker(name.strip(), names): float(weight) for name, weight in pairs}
    except ValueError:
        raise InputError(f"Cannot read the mix {text!r}. Write it as alto=0.7,bass=0.3.") from None


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def check_sound_output(output: Path, *sources: Path | None) -> None:
    from jaxspeech.audio.files import check_writable_format

    check_writable_format(output)
    if output.exists() and any(source and output.samefile(source) for source in sources):
        raise InputError(f"{output} is the input. Choose another name for the output.")
