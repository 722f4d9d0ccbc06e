"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.hifigan.config import HifiGanConfig
from jaxspeech.models.hifigan.importer import IMPORTS, import_checkpoint
from jaxspeech.models.hifigan.model import HifiGanModel

HIFIGAN = Family(HifiGanConfig, HifiGanModel, None, import_checkpoint, IMPORTS)
