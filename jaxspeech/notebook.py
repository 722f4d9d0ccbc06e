"""HTML for notebooks. Every text passes through `html.escape` here."""

import base64
import html
import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxspeech.audio.files import encode_audio
from jaxspeech.audio.pictures import encode_figure


def code(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def table(title: str, rows: Mapping[str, str]) -> str:
    left = 'style="text-align: left"'
    cells = (
        f"<tr><th {left}>{html.escape(label)}</th><td {left}>{html.escape(text)}</td></tr>"
        for label, text in rows.items()
    )
    return f"<b>{html.escape(title)}</b><table>{''.join(cells)}</table>"


def player(audio: np.ndarray, sample_rate: int) -> str:
    encode_audio(file := io.BytesIO(), audio, sample_rate, "WAV")
    return f'<div><audio controls src="{_address("audio/wav", file.getvalue())}"></audio></div>'


def picture(figure: Any) -> str:
    return f'<img style="max-width: 100%" src="{_address("image/png", encode_figure(figure))}">'


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
