"""What a family provides: a config, a friendly model object, a training task and an importer."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.upstream_config import ConfigSource
from jaxspeech.models.base import Model, ModelConfig
from jaxspeech.models.task import Task


@dataclasses.dataclass(frozen=True)
class Family:
    config_type: type[ModelConfig]
    model_type: type[Model[Any]]
    # From a config and, in fine-tuning, the model that it comes from. None if it is only imported.
    task: Callable[[Any, Any], Task] | None
    # Gives None for another family's checkpoint.
    import_checkpoint: Callable[[Checkpoint, ConfigSource], Model[Any] | None]
    imports: str  # The upstream projects, for messages.
