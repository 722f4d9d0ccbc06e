"""Drawing mel spectrograms."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from jaxspeech.audio.mel import MelSpec, band_edges
from jaxspeech.storage import staged


def draw_mels(path: Path, mels: Mapping[str, np.ndarray], spec: MelSpec) -> None:
    """Saves titled `[frames, bins]` mels one above the other, on the first one's colour scale."""
    # Slow to import, and only pictures need it.
    from matplotlib.figure import Figure

    centres = band_edges(spec)[1:-1]
    ticks = [hz for hz in (250, 500, 1000, 2000, 4000, 8000) if centres[0] <= hz <= centres[-1]]
    first = next(iter(mels.values()))
    figure = Figure(figsize=(11, 2.6 * len(mels)), layout="constrained")
    panels = figure.subplots(len(mels), sharex=True, squeeze=False)[:, 0]
    for panel, (title, mel) in zip(panels, mels.items(), strict=True):
        image = panel.imshow(
            mel.T,
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=first.min(),
            vmax=first.max(),
            extent=(0, len(mel) * spec.hop / spec.sample_rate, -0.5, spec.bins - 0.5),
        )
        panel.set_title(title, parse_math=False)
        panel.set_yticks(np.interp(ticks, centres, np.arange(spec.bins)), map(str, ticks))
        panel.set_ylabel("Hz")
    panels[-1].set_xlabel("seconds")
    figure.colorbar(image, ax=panels, label="ln magnitude", pad=0.01)
    with staged(path) as draft:
        figure.savefig(draft)
