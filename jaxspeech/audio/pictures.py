"""Matplotlib figures of mel spectrograms, pitch, alignments and latents."""

import functools
import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxspeech.audio.mel import MelSpec, band_edges

_PANEL_INCHES = 11, 2.6

Words = Sequence[tuple[str, slice]]
"""Each word, and where it stands among the tokens."""


class Alignment(NamedTuple):
    seconds: np.ndarray  # [tokens]: how long each one lasts
    words: Words = ()

    @classmethod
    def of_frames(cls, durations: np.ndarray, spec: MelSpec, words: Words) -> "Alignment":
        return cls(durations * spec.hop / spec.sample_rate, words)


def mel_figure(
    mels: Mapping[str, np.ndarray],
    spec: MelSpec,
    f0: np.ndarray | None = None,
    alignment: Alignment | None = None,
) -> Any:
    """Titled `[frames, bins]` mels one above the other, on the first one's colour scale.

    The first is drawn with its `[frames]` pitch, which is 0 where unvoiced, and its alignment.
    """
    figure, panels = _figure(len(mels) + bool(alignment))
    first, below = panels[-len(mels)], panels[-len(mels) :]
    figure.colorbar(_show_mels(below, mels, spec), ax=below, label="log magnitude", pad=0.01)
    if f0 is not None:
        times = (np.arange(len(f0)) + 0.5) * spec.hop / spec.sample_rate
        first.plot(times, np.where(f0 > 0, _row_of(f0, spec), np.nan), color="cyan", label="pitch")
        first.legend(loc="upper right")
    if alignment:
        _show_alignment(panels[0], first, alignment)
    return figure


def latent_figure(latents: Mapping[str, np.ndarray]) -> Any:
    """As `mel_figure`, for `[positions, channels]` of unknown meaning."""
    figure, panels = _figure(len(latents))
    bound = np.abs(next(iter(latents.values()))).max()
    for panel, (title, latent) in zip(panels, latents.items(), strict=True):
        image = panel.imshow(
            latent.T, origin="lower", aspect="auto", cmap="RdBu", vmin=-bound, vmax=bound
        )
        panel.set(title=title, ylabel="channel")
        panel.locator_params(integer=True)
    panels[-1].set_xlabel("position")
    figure.colorbar(image, ax=panels, pad=0.01)
    return figure


def encode_figure(figure: Any) -> bytes:
    """As a PNG."""
    with warnings.catch_warnings():
        # Matplotlib's font lacks many scripts. Their letters show as boxes, which says enough.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file := io.BytesIO(), format="png")
    return file.getvalue()


def _show_alignment(panel: Any, of_mel: Any, alignment: Alignment) -> None:
    count, edges = len(alignment.seconds), np.cumsum([0, *alignment.seconds])
    panel.stairs(np.arange(count), edges, baseline=None, linewidth=1.5)
    panel.set(title="alignment", ylabel="token", ylim=(-1, 1.45 * count))
    for word, tokens in alignment.words:
        start, stop = edges[tokens.start], edges[tokens.stop]
        panel.text(
            (start + stop) / 2,
            tokens.stop + 0.03 * count,
            word[:16],
            rotation=90,
            horizontalalignment="center",
            fontsize=8,
            parse_math=False,
            clip_on=True,
        )
        of_mel.axvline(start, color="white", linewidth=0.6)


def _row_of(hz: Any, spec: MelSpec) -> np.ndarray:
    return np.interp(hz, band_edges(spec)[1:-1], np.arange(spec.bins))


@functools.cache
def _figure_type() -> Any:
    from matplotlib.figure import Figure  # Slow to import, and only pictures need it.

    # A plain figure shows itself in a notebook only once pyplot is in use.
    return type("Figure", (Figure,), {"_repr_png_": encode_figure})


def _figure(rows: int) -> tuple[Any, Any]:
    width, height = _PANEL_INCHES
    figure = _figure_type()(figsize=(width, height * rows), layout="constrained")
    return figure, figure.subplots(rows, sharex=True, squeeze=False)[:, 0]


def _show_mels(panels: Sequence[Any], mels: Mapping[str, np.ndarray], spec: MelSpec) -> Any:
    centres, frame = band_edges(spec)[1:-1], spec.hop / spec.sample_rate
    ticks = [hz for hz in (250, 500, 1000, 2000, 4000, 8000) if centres[0] <= hz <= centres[-1]]
    first = next(iter(mels.values()))
    for panel, (title, mel) in zip(panels, mels.items(), strict=True):
        image = panel.imshow(
            mel.T,
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=first.min(),
            vmax=first.max(),
            extent=(0, len(mel) * frame, -0.5, spec.bins - 0.5),
        )
        panel.set_title(title, parse_math=False)
        panel.set_yticks(_row_of(ticks, spec), map(str, ticks))
        panel.set_ylabel("Hz")
    panels[-1].set(xlabel="seconds", xlim=(0, max(map(len, mels.values())) * frame))
    return image
