"""Align recordings with their transcripts, and list the pairs that fit worst."""

import statistics
import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxspeech
from jaxspeech.cli import arguments as shared
from jaxspeech.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("corpus", metavar="CORPUS", type=Path, help="a list or an LJSpeech folder")
    parser.add_argument("-o", "--output", type=Path, required=True, help="the folder to write")
    parser.add_argument("--worst", type=shared.count, default=10, help="how many clips to list")
    parser.add_argument("--pictures", type=shared.count, help="draw only this many, the worst")
    parser.add_argument("--overwrite", action="store_true", help="write among existing files")


def run(arguments: Namespace) -> None:
    from jaxspeech.data.transcripts import read_transcribed
    from jaxspeech.models.glow_tts.align_corpus import RANKING, align_corpus
    from jaxspeech.models.glow_tts.model import GlowModel
    from jaxspeech.storage import has_content

    folder = arguments.output
    if folder.is_file() or (has_content(folder) and not arguments.overwrite):
        raise InputError(f"{folder} already has content. Name a new folder, or pass --overwrite.")
    recordings = read_transcribed(arguments.corpus)
    model = jaxspeech.load(arguments.model, arguments.config)
    if not isinstance(model, GlowModel):
        raise InputError(f"A {model.config.family} model cannot align. Give a Glow-TTS model.")
    fits = align_corpus(model, recordings, folder, arguments.pictures)

    spec = model.config.mel
    if (seconds := sum(clip.frames for clip in fits) * spec.hop / spec.sample_rate) < 60:
        print(f"{seconds:.0f} s of speech is too little to judge transcripts reliably.")
    median = statistics.median(fits.values())
    print(f"Worst fits first. The median is {median:.2f}, and a wrong transcript's is near 0:")
    for clip, fit in list(fits.items())[: arguments.worst]:
        print(f"{fit:7.2f}  {clip.name}  {textwrap.shorten(clip.text, 70)!r}")
    print(f"Wrote {len(fits)} clips to {folder}. {RANKING} ranks them all.")
