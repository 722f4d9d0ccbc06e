"""Speech synthesis in JAX. Names are imported on first use, so `import jaxspeech` is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxspeech import audio, sampling, text
    from jaxspeech.models.denoising.diffnet import DiffNet
    from jaxspeech.models.denoising.dit import DiT, DiTConfig
    from jaxspeech.models.diffusion.model import DiffusionModel
    from jaxspeech.models.diffusion.module import GaussianDiffusion
    from jaxspeech.models.diffusion.revoice import revoice
    from jaxspeech.models.exporting import export
    from jaxspeech.models.glow_tts.model import GlowModel
    from jaxspeech.models.glow_tts.module import GlowTTS
    from jaxspeech.models.hifigan.model import HifiGanModel
    from jaxspeech.models.hifigan.network import HifiGan
    from jaxspeech.models.hubert.model import HubertModel
    from jaxspeech.models.hubert.network import Hubert
    from jaxspeech.models.loading import load
    from jaxspeech.models.reflow.model import ReflowModel
    from jaxspeech.models.reflow.module import RectifiedFlow
    from jaxspeech.models.speaking import speak
    from jaxspeech.models.vits.model import VitsModel
    from jaxspeech.models.vits.module import Vits
    from jaxspeech.models.wavenet.model import WaveNetModel
    from jaxspeech.models.wavenet.module import WaveNet
    from jaxspeech.ops.alignment import generate_path, maximum_path
    from jaxspeech.training.interactive import train

__version__ = "0.4.0"
__all__ = [
    "DiT",
    "DiTConfig",
    "DiffNet",
    "DiffusionModel",
    "GaussianDiffusion",
    "GlowModel",
    "GlowTTS",
    "HifiGan",
    "HifiGanModel",
    "Hubert",
    "HubertModel",
    "RectifiedFlow",
    "ReflowModel",
    "Vits",
    "VitsModel",
    "WaveNet",
    "WaveNetModel",
    "audio",
    "export",
    "generate_path",
    "load",
    "maximum_path",
    "revoice",
    "sampling",
    "speak",
    "text",
    "train",
]

_HOMES = {
    "DiffNet": "models.denoising.diffnet",
    "DiffusionModel": "models.diffusion.model",
    "GaussianDiffusion": "models.diffusion.module",
    "GlowModel": "models.glow_tts.model",
    "GlowTTS": "models.glow_tts.module",
    "HifiGan": "models.hifigan.network",
    "HifiGanModel": "models.hifigan.model",
    "DiT": "models.denoising.dit",
    "DiTConfig": "models.denoising.dit",
    "RectifiedFlow": "models.reflow.module",
    "ReflowModel": "models.reflow.model",
    "Hubert": "models.hubert.network",
    "HubertModel": "models.hubert.model",
    "Vits": "models.vits.module",
    "VitsModel": "models.vits.model",
    "revoice": "models.diffusion.revoice",
    "WaveNet": "models.wavenet.module",
    "WaveNetModel": "models.wavenet.model",
    "export": "models.exporting",
    "generate_path": "ops.alignment",
    "load": "models.loading",
    "maximum_path": "ops.alignment",
    "speak": "models.speaking",
    "train": "training.interactive",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
