"""What a family provides: a config, a model object, a training task, an importer and exporters."""

import dataclasses
from collections.abc import Callable
from typing import Any

from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.onnx_graphs import Graph
from jaxspeech.interop.upstream_config import ConfigSource
from jaxspeech.models.base import Model, ModelConfig
from jaxspeech.models.export_form import Exported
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
    # For one of `projects`, or by default for the one that suits the model.
    to_upstream: Callable[[Any, str | None], Exported] | None = None
    projects: tuple[str, ...] = ()
    # By the end of each one's name, given whether their mel is to be log10.
    to_graphs: Callable[[Any, bool | None], dict[str, Graph]] | None = None
