"""Aligns a whole corpus, and writes each clip's durations, TextGrid and picture."""

import functools
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from jaxspeech import storage
from jaxspeech.audio.pictures import Alignment, encode_figure, mel_figure
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.corpus import Recording
from jaxspeech.data.preparation import prepare_features
from jaxspeech.data.store import Clip
from jaxspeech.models.glow_tts.aligner import LONGEST_CLIP, align, as_known_speaker
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.task import GlowTask
from jaxspeech.models.glow_tts.transcript_fit import transcript_fits
from jaxspeech.progress import Progress
from jaxspeech.text import arpabet
from jaxspeech.text.textgrid import format_textgrid
from jaxspeech.text.tokenizer import BLANK, Tokens

RANKING = "fit.jsonl"

_PLAN = BatchPlan(size=4, buckets=3, most_frames=LONGEST_CLIP)


def align_corpus(
    model: GlowModel, recordings: Sequence[Recording], folder: Path, pictures: int | None = None
) -> dict[Clip, float]:
    """Returns each clip's fit, worst first. Given `pictures`, it draws only that many."""
    task, spec = GlowTask(model.config, model.attachments), model.config.mel
    recordings = [as_known_speaker(recording, model.config.speakers) for recording in recordings]
    stems = _output_stems(recordings, folder)
    with tempfile.TemporaryDirectory() as scratch:
        store = prepare_features(Path(scratch), recordings, task.extract, task.feature_settings)
        clips = task.usable(store, _PLAN)
        batches = task.batches(store, clips, _PLAN)
        progress = functools.partial(Progress, total=len(clips), unit="clip")
        aligned = dict(progress(align(model, batches), "aligning"))
        fits = transcript_fits(batches, aligned, model.config.text)
        fits = dict(sorted(fits.items(), key=lambda item: item[1]))

        for rank, clip in enumerate(progress(fits, "writing")):
            durations = aligned[clip]
            stem, tokens = stems[clip.name], task.tokens(clip.text)
            with storage.staged(Path(f"{stem}.durations.npy")) as draft:
                np.save(draft, durations)
            storage.write_text(Path(f"{stem}.TextGrid"), _textgrid(model.config, tokens, durations))
            if pictures is None or rank < pictures:
                mels = {clip.name: store.read(clip)["mel"]}
                alignment = Alignment.of_frames(durations, spec, tokens.words)
                figure = mel_figure(mels, spec, alignment=alignment)
                storage.write_bytes(Path(f"{stem}.png"), encode_figure(figure))

    lines = ({"clip": clip.name, "fit": fit, "text": clip.text} for clip, fit in fits.items())
    storage.write_text(
        folder / RANKING, "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines)
    )
    return fits


def _output_stems(recordings: Sequence[Recording], folder: Path) -> dict[str, Path]:
    """A path without suffix for each clip: within `folder`, and like no other's."""
    paths = [os.path.abspath(recording.path) for recording in recordings]  # noqa: PTH100
    root = os.path.commonpath([Path(path).parent for path in paths])
    relative = [PurePosixPath(Path(path).relative_to(root)) for path in paths]
    stems = [path.with_suffix("") for path in relative]
    chosen = stems if len(set(stems)) == len(stems) else relative
    return {each.name: folder / path for each, path in zip(recordings, chosen, strict=True)}


def _textgrid(config: GlowConfig, tokens: Tokens, durations: np.ndarray) -> str:
    spec, labels = config.mel, config.text.labels
    # A centred frame starts half a hop before its own sample.
    edges = (np.cumsum([0, *durations]) - spec.centred / 2).clip(0) * spec.hop / spec.sample_rate
    times = edges.round(6).tolist()
    symbols = [
        (start, end, label.removeprefix(arpabet.MARK) or label)
        for start, end, id in zip(times, times[1:], tokens.ids, strict=False)
        if (label := labels[id]) not in (BLANK, " ")
    ]
    words = [(times[span.start], times[span.stop], word) for word, span in tokens.words]
    return format_textgrid({"words": words, "symbols": symbols}, times[-1])
