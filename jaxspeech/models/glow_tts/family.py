"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.glow_tts.config import GlowConfig
from jaxspeech.models.glow_tts.importer import IMPORTS, import_checkpoint
from jaxspeech.models.glow_tts.model import GlowModel
from jaxspeech.models.glow_tts.task import GlowTask

GLOW_TTS = Family(GlowConfig, GlowModel, GlowTask, import_checkpoint, IMPORTS)
