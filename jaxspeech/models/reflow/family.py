"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.exporter import PROJECTS, to_upstream
from jaxspeech.models.reflow.importer import IMPORTS, import_checkpoint
from jaxspeech.models.reflow.model import ReflowModel
from jaxspeech.models.reflow.speaking_task import SpeakingTask
from jaxspeech.models.reflow.speech import DURATIONS
from jaxspeech.models.reflow.task import ReflowTask


def _task(config: ReflowConfig, source: ReflowModel | None) -> ReflowTask:
    if not config.speech:
        return ReflowTask(config)
    inherits = source and config.speech.durations == DURATIONS
    return SpeakingTask(config, config.speech, source.speech.glow if source and inherits else None)


REFLOW = Family(ReflowConfig, ReflowModel, _task, import_checkpoint, IMPORTS, to_upstream, PROJECTS)
