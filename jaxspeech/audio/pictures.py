"""Drawing mel spectrograms, latents and alignments."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxspeech.audio.mel import MelSpec, band_edges
from jaxspeech.storage import staged

_PANEL_INCHES = 11, 2.6


def draw_mels(path: Path, mels: Mapping[str, np.ndarray], spec: MelSpec) -> None:
    """Saves titled `[frames, bins]` mels one above the other, on the first one's colour scale."""
    figure, panels = _figure(len(mels))
    image = _show_mels(panels, mels, spec)
    figure.colorbar(image, ax=panels, label="log magnitude", pad=0.01)
    _save(figure, path)


def draw_latents(path: Path, latents: Mapping[str, np.ndarray]) -> None:
    """As `draw_mels`, for `[positions, channels]` of unknown meaning."""
    figure, panels = _figure(len(latents))
    bound = np.abs(next(iter(latents.values()))).max()
    for panel, (title, latent) in zip(panels, latents.items(), strict=True):
        panel.imshow(latent.T, origin="lower", aspect="auto", cmap="RdBu", vmin=-bound, vmax=bound)
        panel.set(title=title, ylabel="channel")
    panels[-1].set_xlabel("position")
    _save(figure, path)


def draw_alignment(
    path: Path,
    mels: Mapping[str, np.ndarray],
    spec: MelSpec,
    durations: np.ndarray,
    words: Sequence[tuple[str, slice]],
) -> None:
    """Saves the path that `[tokens]` durations make, with its words, above the titled mels."""
    figure, (top, *panels) = _figure(len(mels) + 1)
    _show_mels(panels, mels, spec)
    edges = np.cumsum([0, *durations]) * spec.hop / spec.sample_rate
    top.stairs(np.arange(len(durations)), edges, baseline=None, linewidth=1.5)
    top.set(title="alignment", ylabel="token", ylim=(-1, 1.45 * len(durations)))
    for word, tokens in words:
        start, stop = edges[tokens.start], edges[tokens.stop]
        top.text(
            (start + stop) / 2,
            tokens.stop + 0.03 * len(durations),
            word[:16],
            rotation=90,
            horizontalalignment="center",
            fontsize=8,
            parse_math=False,
            clip_on=True,
        )
        panels[0].axvline(start, color="white", linewidth=0.6)
    _save(figure, path)


def _figure(rows: int) -> tuple[Any, Any]:
    # Slow to import, and only pictures need it.
    from matplotlib.figure import Figure

    width, height = _PANEL_INCHES
    figure = Figure(figsize=(width, height * rows), layout="constrained")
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
        panel.set_yticks(np.interp(ticks, centres, np.arange(spec.bins)), map(str, ticks))
        panel.set_ylabel("Hz")
    panels[-1].set(xlabel="seconds", xlim=(0, max(map(len, mels.values())) * frame))
    return image


def _save(figure: Any, path: Path) -> None:
    with staged(path) as draft, warnings.catch_warnings():
        # Matplotlib's font lacks many scripts. Their letters show as boxes, which says enough.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(draft)
