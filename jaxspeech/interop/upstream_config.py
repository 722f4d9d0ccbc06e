"""The config file that another project saved beside its checkpoint."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from jaxspeech.errors import ConfigError
from jaxspeech.settings import read_mapping
from jaxspeech.storage import StrPath

ConfigSource = StrPath | Mapping[str, Any] | None
"""An upstream config: its path, its values, or None for the file beside the checkpoint."""


@dataclasses.dataclass(frozen=True)
class UpstreamConfig:
    values: Mapping[str, Any]
    source: object  # Its path, or other words for messages.

    @classmethod
    def beside(cls, checkpoint: Path, name: str, given: ConfigSource) -> Self:
        """The config that was given, else the file of that name beside the checkpoint."""
        if isinstance(given, Mapping):
            return cls(given, "the given config")
        path = checkpoint.with_name(name) if given is None else Path(given).expanduser()
        if given is None and not path.is_file():
            raise missing_config(checkpoint, name)
        return cls(read_mapping(path), path)

    def get(self, dotted: str, default: Any = None) -> Any:
        """A value by its dotted key."""
        value: Any = self.values
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        return default if value is None else value

    def require(self, dotted: str) -> Any:
        if (value := self.get(dotted)) is None:
            raise ConfigError(f"{self.source} has no {dotted}. Give this checkpoint's own config.")
        return value

    def number(self, dotted: str, default: float | None = None) -> Any:
        """A value to calculate with. Without a default, it is required."""
        value = self.require(dotted) if default is None else self.get(dotted, default)
        if not (isinstance(value, int | float) and abs(value) < 1e9):
            raise ConfigError(f"{self.source}: {dotted} must be a number, not {value!r:.60}.")
        return value

    def check(self, dotted: str, found: object, checkpoint: Path) -> None:
        """Refuses a setting that contradicts what the tensors show."""
        if (stated := self.get(dotted)) is not None and stated != found:
            raise ConfigError(
                f"{self.source} says {dotted} is {stated!r}, but the tensors in {checkpoint} have "
                f"{found}. Give this checkpoint's own config, or correct the setting."
            )

    def upper_edge(self, fmax: str, sample_rate: str) -> Any:
        """A mel band's top by its key, where null stands for half the sample rate."""
        rate = self.require(sample_rate)
        return self.get(fmax, rate / 2 if isinstance(rate, int | float) else None)


def missing_config(checkpoint: Path, name: str) -> ConfigError:
    return ConfigError(
        f"There is no {name} beside {checkpoint}. Put the one that it was trained with there, "
        "or name it with --config (config= in Python)."
    )
