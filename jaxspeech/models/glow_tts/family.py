"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.exporter import PROJECTS, to_upstream
from jaxspeech.models.glow_tts.importer import IMPORTS, import_checkpoint
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.task import GlowTask


def _task(config: GlowConfig, source: GlowModel | None) -> GlowTask:
    if source and source.config.text.dictionary == config.text.dictionary:
        return GlowTask(config, source.attachments)
    return GlowTask(config)


GLOW_TTS = Family(GlowConfig, GlowModel, _task, import_checkpoint, IMPORTS, to_upstream, PROJECTS)
