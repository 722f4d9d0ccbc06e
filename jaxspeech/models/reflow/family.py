"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.importer import IMPORTS, import_checkpoint
from jaxspeech.models.reflow.model import ReflowModel
from jaxspeech.models.reflow.speaking_task import SpeakingTask
from jaxspeech.models.reflow.task import ReflowTask


def _task(config: ReflowConfig) -> ReflowTask:
    return SpeakingTask(config, config.speech) if config.speech else ReflowTask(config)


REFLOW = Family(ReflowConfig, ReflowModel, _task, import_checkpoint, IMPORTS)
