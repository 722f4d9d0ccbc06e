"""The model families by name."""

from typing import Any

from jaxspeech.errors import ConfigError, suggest
from jaxspeech.models.base import Model, ModelConfig
from jaxspeech.models.diffusion.family import DIFFUSION
from jaxspeech.models.family import Family
from jaxspeech.models.glow_tts.family import GLOW_TTS
from jaxspeech.models.hifigan.family import HIFIGAN
from jaxspeech.models.hubert.family import HUBERT
from jaxspeech.models.reflow.family import REFLOW
from jaxspeech.models.task import Task
from jaxspeech.models.vits.family import VITS
from jaxspeech.models.wavenet.family import WAVENET

FAMILIES: dict[str, Family] = {
    "diffusion": DIFFUSION,
    "glow-tts": GLOW_TTS,
    "hifigan": HIFIGAN,
    "hubert": HUBERT,
    "reflow": REFLOW,
    "vits": VITS,
    "wavenet": WAVENET,
}


def parse_model_config(values: Any, source: object, section: str) -> ModelConfig:
    """Checks plain values against the config of the family that they name."""
    if not isinstance(values, dict):
        raise ConfigError(f"{source}: {section} must be a section of keys and values.")
    name = values.get("family")
    if not isinstance(name, str) or name not in FAMILIES:
        problem = "missing" if name is None else repr(name)
        raise ConfigError(
            f"{source}: {section}.family is {problem}. {suggest(str(name), FAMILIES)}"
        )
    return FAMILIES[name].config_type.parse(values, source, section)


def task_for(config: ModelConfig, source: Model[Any] | None = None) -> Task:
    if (task := FAMILIES[config.family].task) is None:
        raise ConfigError(f"jaxspeech cannot train a {config.family} model. Import a trained one.")
    return task(config, source)
