"""The model families by name."""

from typing import Any

from jaxspeech.errors import ConfigError, suggest
from jaxspeech.models.base import Family, ModelConfig
from jaxspeech.models.diffusion.family import DIFFUSION

FAMILIES: dict[str, Family] = {
    "diffusion": DIFFUSION,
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
