"""Speech synthesis in JAX. Names are imported on first use, so `import jaxspeech` is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxspeech import audio, sampling
    from jaxspeech.models.diffusion.model import DiffusionModel
    from jaxspeech.models.diffusion.module import GaussianDiffusion
    from jaxspeech.models.diffusion.network import DiffNet
    from jaxspeech.models.loading import load

__version__ = "0.1.0"
__all__ = ["DiffNet", "DiffusionModel", "GaussianDiffusion", "audio", "load", "sampling"]

_HOMES = {
    "DiffNet": "models.diffusion.network",
    "DiffusionModel": "models.diffusion.model",
    "GaussianDiffusion": "models.diffusion.module",
    "load": "models.loading",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
