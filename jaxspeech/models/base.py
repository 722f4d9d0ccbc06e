"""What a family provides: a config, a friendly model object, a training task and an importer."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import flax.linen as nn
import jax
import numpy as np
from jax import Array

from jaxspeech.audio.mel import MelSpec
from jaxspeech.data.store import Features
from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.models import folder
from jaxspeech.ops.precision import Precision
from jaxspeech.settings import Settings
from jaxspeech.storage import StrPath

Params = dict[str, Any]
ConfigSource = StrPath | Mapping[str, Any] | None
"""An upstream config: its path, its values, or None for the file beside the checkpoint."""


class ModelConfig(Settings):
    family: str
    precision: Precision = "float32"


Config = TypeVar("Config", bound=ModelConfig)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(abc.ABC, Generic[Config]):
    """A config and its parameters, with a `generate` that checks, pads, shards and trims."""

    config: Config
    params: Params

    @classmethod
    @abc.abstractmethod
    def init_params(cls, config: Config, key: Array) -> Params:
        """Untrained parameters. Pure, so it can be jitted or evaluated for its shapes."""

    @property
    @abc.abstractmethod
    def module(self) -> nn.Module:
        """The pure Linen module that `params` belongs to."""

    @abc.abstractmethod
    def facts(self) -> dict[str, str]:
        """What `describe` says about this family's model, by label."""

    @classmethod
    def param_shapes(cls, config: Config) -> Params:
        return jax.eval_shape(functools.partial(cls.init_params, config), jax.random.key(0))

    def with_precision(self, precision: Precision) -> Self:
        """The same weights, computing in another precision."""
        values = self.config.to_dict() | {"precision": precision}
        return dataclasses.replace(self, config=self.config.parse(values, "with_precision"))

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Writes a model folder, whole or not at all."""
        folder.write(Path(path), self.config.to_dict(), self.params, overwrite=overwrite)

    def describe(self) -> str:
        count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.params))
        facts = {"family": self.config.family, "parameters": f"{count:,}"} | self.facts()
        facts["precision"] = self.config.precision
        return "\n".join(f"{label:<11} {fact}" for label, fact in facts.items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.describe()}"


@dataclasses.dataclass(frozen=True)
class Preview:
    """What a validation lets the user hear and see."""

    audio: np.ndarray  # [samples]
    mels: dict[str, np.ndarray]  # [frames, bins], by title
    spec: MelSpec


class Task(Protocol):
    """All that the trainer knows of a family. Made from a model config."""

    @property
    def config(self) -> ModelConfig: ...

    @property
    def feature_settings(self) -> dict[str, Any]:
        """Everything that `extract` depends on. Stored features are rebuilt when it changes."""

    def extract(self, path: Path) -> Features:
        """One recording's features."""

    def with_speakers(self, speakers: tuple[str, ...]) -> "Task":
        """The task for a corpus with these speakers, in the order of their rows."""

    def loss(self, params: Params, batch: Mapping[str, Array], keys: Array) -> Array:
        """The mean loss on a batch of features `[batch, frames, ...]`, `lengths` and `speaker`."""

    def preview(self, params: Params, clip: Features, speaker: int) -> Preview: ...


@dataclasses.dataclass(frozen=True)
class Family:
    config_type: type[ModelConfig]
    model_type: type[Model[Any]]
    task: Callable[[Any], Task]
    # Gives None for another family's checkpoint.
    import_checkpoint: Callable[[Checkpoint, ConfigSource], Model[Any] | None]
    imports: str  # The upstream projects, for messages.
